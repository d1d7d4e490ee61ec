#include "transport/shm/exports.hpp"

#include "util/random.hpp"

namespace farwire::shm {

Exports::Exports(core::Device& device, SharedMemory presence)
    : device_(device),
      presence_(std::move(presence)),
      allows_map_(device.settings().shm_tier == ShmTier::automatic ||
                  device.settings().shm_tier == ShmTier::map) {}

Result<Exports> Exports::create(core::Device& device, memory::PageSharing* sharing) {
  auto presence = SharedMemory::create("farwire-presence", sizeof(Presence));
  if (!presence) return pass_on(presence);
  Exports exports(device, std::move(*presence));
  exports.presence().nonce = random_bits();
  exports.sharing_ = sharing;
  return exports;
}

void Exports::add(const core::RegionRecord& region, std::span<const host::MemoryArea> areas,
                  const std::optional<memory::SharedRange>& shared) {
  if (!allows_map_ || (!shared && sharing_ == nullptr)) return;
  std::optional<memory::SharedRange> window = shared;
  std::optional<memory::PageSharing::Lease> lease;
  if (sharing_ != nullptr) {
    {
      const WorkerLock lock(device_.worker());
      if (leases_.size() <= region.index) leases_.resize(region.index + 1);
    }
    lease = sharing_->acquire(region.range_of(region.iova, region.length), areas);
    const auto& moved = lease->window;
    if (moved && (!shared || moved->range.size() > shared->range.size())) window = moved;
  }
  const WorkerLock lock(device_.worker());
  if (lease) leases_[region.index] = lease->id;
  if (!window) return;
  presence().windows[region.index] = {
      window->range.begin,
      {number_for(*window), window->writable ? 1U : 0U, window->offset, window->range.size()}};
}

uint32_t Exports::number_for(const memory::SharedRange& source) {
  if (sharing_ != nullptr && source.fd == sharing_->arena()) return FileRange::arena;
  auto known = std::ranges::find_if(files_, [&](const auto& entry) {
    return entry.second.source.fd == source.fd && entry.second.source.segment == source.segment;
  });
  if (known == files_.end()) known = files_.emplace(++last_file_, File{source}).first;
  ++known->second.regions;
  return known->first;
}

std::optional<uint32_t> Exports::remove(const core::RegionRecord& region) noexcept {
  std::optional<memory::PageSharing::LeaseId> lease;
  std::optional<uint32_t> unused;
  {
    const WorkerLock lock(device_.worker());
    if (region.index < leases_.size()) lease.swap(leases_[region.index]);
    WindowRecord& window = presence().windows[region.index];
    const auto known = files_.find(window.pages.file);
    if (window.pages.size != 0) window = {};
    if (known != files_.end() && --known->second.regions == 0) unused = files_.extract(known).key();
  }
  if (lease) sharing_->release(*lease);
  return unused;
}

const memory::SharedRange* Exports::source_of(uint32_t file) const {
  const auto known = files_.find(file);
  return known != files_.end() ? &known->second.source : nullptr;
}

}  // namespace farwire::shm
