#include "core/key_table.hpp"

#include "base/random.hpp"

namespace farwire::core {
namespace {

constexpr uint32_t tag_mask = (1U << KeyView::tag_bits) - 1;

}  // namespace

Result<RegionRecord*> KeyTable::reserve() {
  const auto index = indexes_.take();
  if (!index)
    return fail(ENOMEM, "the process has {} regions, which is the limit", limits::regions);
  RegionRecord& region = memory_.mapping.as<RegionRecord>()[*index];
  // A key that leads to another record, for one that has never been used.
  if (region.serial == 0) region.key = ~((*index ^ secret()) << tag_bits);
  region.index = *index;
  region.serial = ++last_serial_;
  return &region;
}

uint32_t KeyTable::publish(RegionRecord& region) {
  const uint32_t previous_tag = ~region.key & tag_mask;
  uint32_t tag = 0;
  // Programs take 0, 0xff and all ones for keys that cannot be valid.
  while (tag == previous_tag || (tag & 0xff) == 0 || (tag & 0xff) == 0xff) {
    tag = random_bits() & tag_mask;
  }
  const uint32_t key = (region.index ^ secret()) << tag_bits | tag;
  region.key.store(key);
  return key;
}

void KeyTable::revoke(RegionRecord& region) {
  // The inverse leads to another record, so it matches nothing here, and it keeps the old tag.
  region.key.store(~region.key);
}

}  // namespace farwire::core
