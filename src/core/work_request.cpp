#include "core/work_request.hpp"

#include "core/on_demand.hpp"
#include "host/memory_map.hpp"

namespace farwire::core {

bool Buffers::is_on_demand() const {
  return keys_ != nullptr && std::ranges::any_of(segments_, [&](const ibv_sge& segment) {
           const RegionRecord* region = keys_->find_local(segment, domain_, Right::local_read);
           return region != nullptr && region->is_on_demand();
         });
}

bool Buffers::are_mapped() const {
  return keys_ == nullptr || std::ranges::all_of(segments_, [&](const ibv_sge& segment) {
           const uintptr_t start = as_address(resolve(segment, Right::local_read));
           return start == 0 || host::is_mapped({start, start + segment.length});
         });
}

[[gnu::noinline]] bool Buffers::allow_any_kind(Buffers buffers, Right right) {
  return buffers.keys_ != nullptr &&
         std::ranges::all_of(buffers.segments_, [&](const ibv_sge& segment) {
           return buffers.keys_->find_local(segment, buffers.domain_, right) != nullptr;
         });
}

[[gnu::noinline]] bool Buffers::copy_with_care(Buffers buffers, uint32_t offset,
                                               std::span<std::byte> other, Right right) {
  // Without such a region, the call that copy_on_demand() makes may be forbidden.
  if (!buffers.is_on_demand()) return false;
  for (const ibv_sge* segment = buffers.segments_.data(); !other.empty(); ++segment) {
    if (offset >= segment->length) {
      offset -= segment->length;
      continue;
    }
    const RegionRecord* region = buffers.keys_->find_local(*segment, buffers.domain_, right);
    if (region == nullptr) return false;
    std::byte* memory = as_pointer(region->address_of(segment->addr) + offset);
    const size_t size = std::min<size_t>(other.size(), segment->length - offset);
    const bool is_copied = right == Right::local_write ? copy_on_demand(memory, other.data(), size)
                                                       : copy_on_demand(other.data(), memory, size);
    if (!is_copied) return false;
    other = other.subspan(size);
    offset = 0;
  }
  return true;
}

}  // namespace farwire::core
