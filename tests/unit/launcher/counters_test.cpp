#include "host/counter_reader.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <optional>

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
  auto counters = PublishedCounters::create(1000).value();
  counters.block(999).count(Path::copy, Operation::write, 100);
  counters.block(0).count(Path::copy, Operation::write, 23);
  counters.block(300).count(Trouble::rnr);

  const ProcessCounters seen = own_counters().value();
  Tally<uint64_t> expected{};
  expected.traffic[size_t(Path::copy)][size_t(Operation::write)] = {2, 123};
  expected.troubles[size_t(Trouble::rnr)] = 1;
  EXPECT_THAT(seen.name, testing::StartsWith(is_under_qemu_user() ? "qemu" : "unit-host"));
  EXPECT_EQ(memcmp(&seen.totals.value(), &expected, sizeof expected), 0);
}

TEST(Counters, TheyVanishWithTheirOwner) {
  {
    const auto counters = PublishedCounters::create(1).value();
    EXPECT_TRUE(own_counters());
  }
  EXPECT_FALSE(own_counters());
}

TEST(Counters, AnotherLayoutIsReportedAndNotMisread) {
  EXPECT_THAT(complaint_about({.version = 99}), HasSubstr("layout 99"));
}

TEST(Counters, AFileWithFewerBlocksThanItClaimsIsReported) {
  EXPECT_THAT(complaint_about({CounterFile::current_version, UINT32_MAX}), HasSubstr("cut short"));
}

}  // namespace
}  // namespace farwire::host
