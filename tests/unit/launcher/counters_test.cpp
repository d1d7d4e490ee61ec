#include "host/counter_reader.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <optional>

#include "util/bytes.hpp"

#include "emulator.hpp"

namespace farwire::host {
namespace {

using testing::HasSubstr;

std::optional<ProcessCounters> own_counters() {
  for (ProcessCounters& process : read_published_counters()) {
    if (process.pid == getpid()) return std::move(process);
  }
  return std::nullopt;
}

std::string complaint_about(const CounterFile& header) {
  const auto memory = SharedMemory::create(CounterFile::name, sizeof header).value();
  *memory.mapping.as<CounterFile>() = header;
  return own_counters().value().totals.error().cause;
}

TEST(Counters, AReaderSeesTheSumOfAllBlocks) {
  auto counters = PublishedCounters::create("farwire3", 1000).value();
  counters.block(999).count(Path::copy, Operation::write, 100);
  counters.block(0).count(Path::copy, Operation::write, 23);
  counters.block(300).count(Trouble::rnr);

  const ProcessCounters seen = own_counters().value();
  Tally<uint64_t> expected{};
  expected.traffic[size_t(Path::copy)][size_t(Operation::write)] = {2, 123};
  expected.troubles[size_t(Trouble::rnr)] = 1;
  EXPECT_THAT(seen.name, testing::StartsWith(is_under_qemu_user() ? "qemu" : "unit-host"));
  EXPECT_EQ(seen.device, "farwire3");
  EXPECT_EQ(memcmp(&seen.totals.value(), &expected, sizeof expected), 0);
}

TEST(Counters, TheyVanishWithTheirOwner) {
  {
    const auto counters = PublishedCounters::create("farwire0", 1).value();
    EXPECT_TRUE(own_counters());
  }
  EXPECT_FALSE(own_counters());
}

// By offsets, so that no change of the structures can change it.
TEST(Counters, AKeptFileOfLayout4IsReadWhole) {
  constexpr size_t header = 64;
  constexpr size_t block = 576;
  std::array<std::byte, header + 2 * block> file{};
  store(&file[0], uint32_t{4});
  store(&file[4], uint32_t{2});
  store(&file[8], int32_t{4242});
  std::memcpy(&file[12], "rping", 6);
  store(&file[32], uint64_t{3});
  store(&file[40], uint64_t{8192});
  store(&file[header], uint64_t{7});                // Sends by the map tier.
  store(&file[header + block + 8], uint64_t{900});  // Their bytes.
  store(&file[header + block + 400], uint64_t{5});  // Failed requests.
  store(&file[header + block + 512], uint32_t{0x4001});

  std::string folder = testing::TempDir() + "counters-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  std::ofstream(folder + "/1.farwire-counters")
      .write(reinterpret_cast<const char*>(file.data()), file.size());
  const auto read = read_kept_counters(folder).value();
  std::filesystem::remove_all(folder);

  ASSERT_EQ(read.size(), 1U);
  const ProcessCounters& kept = read.front();
  EXPECT_EQ(kept.pid, 4242);
  EXPECT_EQ(kept.name, "rping");
  EXPECT_EQ(kept.device, "");
  EXPECT_EQ(kept.regions, 3U);
  EXPECT_EQ(kept.registered_bytes, 8192U);
  EXPECT_EQ(kept.totals->traffic[0][0].operations, 7U);
  EXPECT_EQ(kept.totals->traffic[0][0].bytes, 900U);
  EXPECT_EQ(kept.totals->troubles[0], 5U);
  ASSERT_EQ(kept.qps.size(), 1U);
  EXPECT_EQ(kept.qps[0].label.number, 0x4001U);
}

TEST(Counters, AnotherLayoutIsReportedAndNotMisread) {
  EXPECT_THAT(complaint_about({.version = 99}), HasSubstr("layout 99"));
}

TEST(Counters, AFileWithFewerBlocksThanItClaimsIsReported) {
  EXPECT_THAT(complaint_about({CounterFile::current_version, UINT32_MAX}), HasSubstr("cut short"));
}

}  // namespace
}  // namespace farwire::host
