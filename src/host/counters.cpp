#include "host/counters.hpp"

namespace farwire::host {

Result<PublishedCounters> PublishedCounters::create(uint32_t block_count) {
  auto memory = SharedMemory::create(
      CounterFile::name, sizeof(CounterFile) + size_t{block_count} * sizeof(CounterBlock));
  if (!memory) return pass_on(memory);
  memory->mapping.as<CounterFile>()->version = CounterFile::current_version;
  return PublishedCounters(std::move(*memory));
}

CounterBlock& PublishedCounters::block(uint32_t index) {
  const std::atomic_ref used(memory_.mapping.as<CounterFile>()->blocks_used);
  uint32_t seen = used.load(std::memory_order_relaxed);
  while (seen <= index && !used.compare_exchange_weak(seen, index + 1, std::memory_order_relaxed)) {
  }
  return reinterpret_cast<CounterBlock*>(memory_.mapping.data() + sizeof(CounterFile))[index];
}

}  // namespace farwire::host
