#include "core/qp/work_request.hpp"

#include "memory/region_access.hpp"

namespace farwire::core {

bool Buffers::are_open_to(Mover mover, Right right) const {
  return std::ranges::all_of(
      segments_, [&](const ibv_sge& segment) { return resolve(segment, right, mover) != nullptr; });
}

bool Buffers::have_their_pages() const {
  return keys_ == nullptr || std::ranges::all_of(segments_, [&](const ibv_sge& segment) {
           const RegionRecord* region = keys_->find_local(segment, domain_, Right::local_read);
           return region == nullptr || region->is_on_demand() ||
                  memory::has_its_pages(*region, region->range_of(segment.addr, segment.length));
         });
}

std::vector<host::AddressRange> Buffers::ranges() const {
  std::vector<host::AddressRange> found;
  if (keys_ == nullptr) return found;
  for (const ibv_sge& segment : segments_) {
    const RegionRecord* region = keys_->find_local(segment, domain_, Right::local_read);
    if (region != nullptr && !region->is_on_demand()) {
      found.push_back(region->range_of(segment.addr, segment.length));
    }
  }
  return found;
}

[[gnu::noinline]] bool Buffers::allow_any_kind(Buffers buffers, Right right) {
  return buffers.keys_ != nullptr &&
         std::ranges::all_of(buffers.segments_, [&](const ibv_sge& segment) {
           return buffers.keys_->find_local(segment, buffers.domain_, right) != nullptr;
         });
}

[[gnu::noinline]] bool Buffers::copy_with_care(Buffers buffers, uint32_t offset,
                                               std::span<std::byte> other, Right right) {
  for (const ibv_sge* segment = buffers.segments_.data(); !other.empty(); ++segment) {
    if (offset >= segment->length) {
      offset -= segment->length;
      continue;
    }
    const RegionRecord* region = buffers.keys_->find_local(*segment, buffers.domain_, right);
    if (region == nullptr) return false;
    std::byte* start = as_pointer(region->address_of(segment->addr) + offset);
    const size_t size = std::min<size_t>(other.size(), segment->length - offset);
    const bool is_copied = right == Right::local_write
                               ? memory::copy_to_region(*region, start, other.data(), size)
                               : memory::copy_from_region(*region, other.data(), start, size);
    if (!is_copied) return false;
    other = other.subspan(size);
    offset = 0;
  }
  return true;
}

}  // namespace farwire::core
