#include "host/counters.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "host/text_file.hpp"
#include "util/findings.hpp"

namespace farwire::host {
namespace {

constexpr size_t counter_file_size(size_t block_count) {
  return sizeof(CounterFile) + block_count * sizeof(CounterBlock);
}

Result<SharedMemory> create_kept_file(const std::string& folder, size_t size) {
  const std::string action = fmt::format("cannot keep counters in '{}'", folder);
  std::error_code ignored;  // Making the file then fails, and says why.
  std::filesystem::create_directories(folder, ignored);
  // Hosts that share the folder can have the same process ids.
  std::string path = fmt::format("{}/{}-XXXXXX{}", folder, getpid(), CounterFile::kept_suffix);
  auto file = Descriptor::from(
      mkostemps(path.data(), static_cast<int>(CounterFile::kept_suffix.size()), O_CLOEXEC),
      action.c_str());
  if (!file) return pass_on(file);
  note_counter_file(std::filesystem::absolute(path, ignored));
  return set_file_size(*file, size)
      .and_then([&] { return Mapping::shared(file->get(), 0, size, Mapping::Access::read_write); })
      .map([&](Mapping mapping) {
        return SharedMemory{std::move(*file), std::move(mapping)};
      });
}

}  // namespace

Result<PublishedCounters> PublishedCounters::create(std::string_view device_name,
                                                    uint32_t block_count, const std::string& folder,
                                                    std::string_view node) {
  const size_t size = counter_file_size(block_count);
  auto memory = folder.empty() ? SharedMemory::create(CounterFile::name, size)
                               : create_kept_file(folder, size);
  if (!memory) return pass_on(memory);
  PublishedCounters counters(std::move(*memory), !folder.empty());
  if (auto reserved = counters.reserve(1); !reserved) return pass_on(reserved);
  CounterFile& header = *counters.memory_.mapping.as<CounterFile>();
  if (counters.is_kept_) {
    header.pid = getpid();
    read_text_file("/proc/self/comm")
        .value_or("")
        .copy(header.process_name.data(), header.process_name.size() - 1);
  }
  device_name.copy(header.device_name.data(), header.device_name.size() - 1);
  node.copy(header.node.data(), header.node.size() - 1);
  header.version = CounterFile::current_version;
  return counters;
}

Result<> PublishedCounters::reserve(size_t block_count) const {
  if (!is_kept_) return {};
  const size_t size = std::min(counter_file_size(block_count), memory_.mapping.size());
  if (fallocate(memory_.file.get(), 0, 0, static_cast<off_t>(size)) == 0 || errno == EOPNOTSUPP)
    return {};
  return fail_errno("cannot extend the file of counters");
}

void PublishedCounters::retire(uint32_t index) {
  const std::atomic_ref moves(header().moves);
  ++moves;
  const auto move = [](Counter& sum, Counter& part) {
    sum.add(part.value());
    part.clear();
  };
  block(0).pair_with(block(index), move);
  block(0).served.pair_with(block(index).served, move);
  block(index).label = {};
  ++moves;
}

CounterBlock& PublishedCounters::block(uint32_t index) {
  const std::atomic_ref used(memory_.mapping.as<CounterFile>()->blocks_used);
  uint32_t seen = used.load(std::memory_order_relaxed);
  while (seen <= index && !used.compare_exchange_weak(seen, index + 1, std::memory_order_relaxed)) {
  }
  return reinterpret_cast<CounterBlock*>(memory_.mapping.data() + sizeof(CounterFile))[index];
}

}  // namespace farwire::host
