#include "transport/shm/exports.hpp"

#include "base/random.hpp"

namespace farwire::shm {

Result<Exports> Exports::create(ShmTier tier) {
  auto presence = SharedMemory::create("farwire-presence", sizeof(Presence));
  if (!presence) return pass_on(presence);
  presence->mapping.as<Presence>()->nonce = random_bits();
  if (tier == ShmTier::copy || tier == ShmTier::ring) return Exports(std::move(*presence), nullptr);

  using Policy = PageSharing::Policy;
  auto sharing = PageSharing::create(tier == ShmTier::map ? Policy::always : Policy::when_safe);
  if (!sharing) return pass_on(sharing);
  return Exports(std::move(*presence), std::move(*sharing));
}

void Exports::add(const core::RegionRecord& region, std::span<const host::MemoryArea> areas,
                  unsigned engine_threads) {
  if (!sharing_) return;
  if (leases_.size() <= region.index) leases_.resize(region.index + 1);
  const auto [lease, window] =
      sharing_->acquire({region.address, region.address + region.length}, areas, engine_threads);
  leases_[region.index] = lease;
  if (!window || (!window->writable && core::grants(region.access, core::Right::local_write))) {
    return;
  }

  uint32_t file = FileRange::arena;
  if (window->fd != sharing_->arena()) {
    File& known = files_[window->fd];
    if (known.regions++ == 0) known.number = ++last_file_;
    file = known.number;
  }
  presence().windows[region.index] = {
      window->range.begin,
      {file, window->writable ? 1U : 0U, window->offset, window->range.size()}};
}

std::optional<uint32_t> Exports::remove(const core::RegionRecord& region) noexcept {
  if (region.index >= leases_.size()) return std::nullopt;
  const auto lease = std::exchange(leases_[region.index], std::nullopt);
  if (!lease) return std::nullopt;
  const uint32_t file = std::exchange(presence().windows[region.index], {}).pages.file;
  const auto known = file == FileRange::arena ? files_.end() : files_.find(descriptor_of(file));
  sharing_->release(*lease);
  if (known == files_.end() || --known->second.regions != 0) return std::nullopt;
  files_.erase(known);
  return file;
}

int Exports::descriptor_of(uint32_t file) const {
  for (const auto& [fd, known] : files_) {
    if (known.number == file) return fd;
  }
  return -1;
}

}  // namespace farwire::shm
