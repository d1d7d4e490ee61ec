#include "memory/key_table.hpp"

#include "util/random.hpp"

namespace farwire::memory {
namespace {

constexpr uint32_t tag_mask = (1U << KeyView::tag_bits) - 1;

}  // namespace

KeyFault KeyView::why_not(uint32_t key, DomainId domain, QpSerial qp, uint64_t iova,
                          uint64_t length, Right right) const {
  const RegionRecord* record = look_up(key);
  const bool is_unbound = record != nullptr && record->is_window && record->length == 0;
  if (record == nullptr || record->serial == 0 || is_unbound) return KeyFault::unknown;
  if (record->domain != domain || !record->admits(qp)) return KeyFault::domain;
  if (iova + (length - 1) < iova) return KeyFault::wraps;
  return grants(record->access, right) ? KeyFault::bounds : KeyFault::rights;
}

Result<RegionRecord*> KeyTable::reserve(KeyHolder* holder) {
  const auto index = indexes_.take();
  if (!index) {
    return fail(ENOMEM, "the process has {} regions and windows, which is the limit", max_keys);
  }
  if (*index >= holders_.size()) holders_.resize(*index + 1);
  holders_[*index] = holder;
  RegionRecord& record = memory_.mapping.as<RegionRecord>()[*index];
  // A key that leads to another record, for one that has never been used.
  if (record.serial == 0) record.key = ~((*index ^ secret()) << tag_bits);
  record.index = *index;
  record.serial = ++last_serial_;
  record.direct_domain = DomainId{};
  record.is_window = false;
  record.only_qp = {};
  return &record;
}

uint32_t KeyTable::successor_of(uint32_t key) {
  uint32_t tag = 0;
  // Programs take 0, 0xff and all ones for keys that cannot be valid.
  while (tag == (key & tag_mask) || (tag & 0xff) == 0 || (tag & 0xff) == 0xff) {
    tag = random_bits() & tag_mask;
  }
  return (key & ~tag_mask) | tag;
}

uint32_t KeyTable::publish(RegionRecord& record) {
  const uint32_t key = successor_of(~record.key);
  publish_again(record, key);
  return key;
}

void KeyTable::publish_again(RegionRecord& record, uint32_t key) {
  record.credit = Credit::none;
  record.serial = ++last_serial_;
  record.key.store(key);
}

// It marks and then looks, as set_condition() does the other way round.
bool KeyView::give_credit(const RegionRecord& region) {
  Credit before = Credit::none;
  region.credit.compare_exchange_strong(before, Credit::given);
  return before != Credit::withdrawn && region.is_intact();
}

void KeyTable::withdraw_credit(RegionRecord& record) {
  if (record.credit.exchange(Credit::withdrawn) == Credit::given) ++withdrawal_count();
}

void KeyTable::set_condition(RegionRecord& record, Condition condition) {
  record.direct_domain = condition == Condition::intact ? record.domain : DomainId{};
  if (record.condition.exchange(condition) != condition && record.credit == Credit::given) {
    ++withdrawal_count();
  }
}

void KeyTable::revoke(RegionRecord& record) {
  // The inverse leads to another record, so it matches nothing here, and it keeps the old tag.
  record.key.store(~record.key);
}

}  // namespace farwire::memory
