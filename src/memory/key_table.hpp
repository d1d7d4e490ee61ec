#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <vector>

#include "host/memory_map.hpp"
#include "util/bytes.hpp"
#include "util/error.hpp"
#include "util/index_pool.hpp"
#include "util/mapping.hpp"

namespace farwire::memory {

inline constexpr unsigned key_index_bits = 20;
// Of regions and windows together.
inline constexpr uint32_t max_keys = 1U << key_index_bits;

// A region or a window.
class KeyHolder {};

// A protection domain's number within its process. Never 0.
enum class DomainId : uint32_t {};
// Tells a QP from every other that its process has had. Never 0.
enum class QpSerial : uint64_t {};

// What an operation needs of a region, and of the QP if it is remote.
enum class Right : uint32_t {
  local_read = 0,
  local_write = IBV_ACCESS_LOCAL_WRITE,
  remote_write = IBV_ACCESS_REMOTE_WRITE,
  remote_read = IBV_ACCESS_REMOTE_READ,
  remote_atomic = IBV_ACCESS_REMOTE_ATOMIC,
};

constexpr bool grants(uint32_t access_flags, Right right) {
  return (access_flags & static_cast<uint32_t>(right)) == static_cast<uint32_t>(right);
}

// How far a region's memory can be trusted.
enum class Condition : uint8_t {
  intact,   // Nothing happens to it unannounced.
  fragile,  // It may fault, so only the kernel touches it.
  changed,  // Some of its pages have gone or are going, and only its owner knows which.
};

// Who would make a copy.
enum class Mover : uint8_t { processor, kernel };

// Whether senders have been told of a receive in a region, and complete their Sends on that word.
enum class Credit : uint8_t { none, given, withdrawn };

// What a key stands for: a region or a window. Peers on this host read it too. The plain fields are
// written before `key`, and stay as they are until no operation that saw the key is left.
struct alignas(cache_line) RegionRecord {
  std::atomic<uint32_t> key;
  // The same as `domain` for an intact region, and otherwise 0. So the data path and peers turn the
  // other kinds away with a comparison that they make anyway.
  std::atomic<DomainId> direct_domain;
  uint32_t access;
  uint32_t index;
  uint64_t serial;  // Unlike a key, it is never used twice.
  uint64_t iova;
  uint64_t address;
  uint64_t length;
  DomainId domain;
  bool is_window;
  std::atomic<Condition> condition;
  mutable std::atomic<Credit> credit;
  QpSerial only_qp;  // The QP that a window of type 2 is bound through, or 0.

  bool is_on_demand() const { return (access & IBV_ACCESS_ON_DEMAND) != 0; }
  bool is_intact() const { return condition.load() == Condition::intact; }
  uint64_t address_of(uint64_t iova_inside) const { return address + (iova_inside - iova); }
  host::AddressRange range_of(uint64_t iova_inside, uint64_t size) const {
    return {address_of(iova_inside), address_of(iova_inside) + size};
  }
  bool covers(uint64_t begin, uint64_t size) const {
    const uint64_t offset = begin - iova;
    return offset <= length && size <= length - offset;
  }
  bool admits(QpSerial qp) const { return only_qp == QpSerial{} || only_qp == qp; }
  bool allows(uint64_t begin, uint64_t size, Right right) const {
    return covers(begin, size) && grants(access, right);
  }
};
static_assert(sizeof(RegionRecord) == cache_line);

enum class KeyFault : uint8_t { unknown, domain, wraps, bounds, rights };

// Checks keys against a table, which is this process's or a peer's.
class KeyView {
 public:
  static constexpr unsigned tag_bits = 32 - key_index_bits;
  static constexpr size_t table_size = sizeof(RegionRecord) * max_keys + cache_line;

  KeyView(const RegionRecord* records, uint32_t secret)
      : records_(records), secret_(secret % max_keys) {}

  // The region, if `key` is live in `domain`, covers the range and grants `right`, and `mover` may
  // touch its memory with no further check. Hold an AccessGuard, or for a peer's key a lane.
  const RegionRecord* find(uint32_t key, DomainId domain, uint64_t iova, uint64_t length,
                           Right right, Mover mover = Mover::processor) const {
    const RegionRecord& region = records_[index_of(key)];
    // Sequentially consistent: a peer marks its copy as in flight and then looks here, while the
    // owner revokes the key and then looks for marks.
    if (region.key.load() != key) return nullptr;
    const bool is_reachable =
        region.direct_domain.load() == domain ||
        (mover == Mover::kernel && region.domain == domain && !region.is_window &&
         !region.is_on_demand() && region.condition.load() != Condition::changed);
    return is_reachable && region.allows(iova, length, right) ? &region : nullptr;
  }

  // The record of a live key of any kind, or null. Only the table's own process may act on it.
  const RegionRecord* look_up(uint32_t key) const {
    const RegionRecord& record = records_[index_of(key)];
    return record.key.load() == key ? &record : nullptr;
  }
  // The region of a local segment, in whatever condition.
  const RegionRecord* find_local(const ibv_sge& segment, DomainId domain, Right right) const {
    const RegionRecord* region = look_up(segment.lkey);
    const bool fits = region != nullptr && !region->is_window && region->domain == domain &&
                      region->allows(segment.addr, segment.length, right);
    return fits ? region : nullptr;
  }

  // Why a peer may not have a range through this key.
  KeyFault why_not(uint32_t key, DomainId domain, QpSerial qp, uint64_t iova, uint64_t length,
                   Right right) const;

  // The memory behind a local segment that find() accepts, or null.
  std::byte* resolve(const ibv_sge& segment, DomainId domain, Right right,
                     Mover mover = Mover::processor) const {
    const RegionRecord* region =
        find(segment.lkey, domain, segment.addr, segment.length, right, mover);
    return region != nullptr ? as_pointer(region->address_of(segment.addr)) : nullptr;
  }

  // Whether a receive's segment will take what arrives, for as long as withdrawals() stays the
  // same.
  bool vouch_for(const ibv_sge& segment, DomainId domain) const {
    const RegionRecord* region =
        find(segment.lkey, domain, segment.addr, segment.length, Right::local_write);
    return region != nullptr && (region->credit.load() == Credit::given || give_credit(*region));
  }
  // Counts the times that a region which was vouched for has gone or changed.
  uint32_t withdrawals() const { return withdrawal_count().load(); }

  const RegionRecord& at(uint32_t index) const { return records_[index % max_keys]; }
  uint32_t index_of(uint32_t key) const { return key >> tag_bits ^ secret_; }
  uint32_t secret() const { return secret_; }

 protected:
  std::atomic<uint32_t>& withdrawal_count() const {
    return *reinterpret_cast<std::atomic<uint32_t>*>(
        const_cast<RegionRecord*>(records_ + max_keys));
  }

 private:
  [[gnu::cold]] static bool give_credit(const RegionRecord& region);

  const RegionRecord* records_;
  uint32_t secret_;  // Hides the index in a key, so that keys cannot be counted off.
};

// This process's keys. Changes need the worker's lock; find() needs none.
class KeyTable : public KeyView {
 public:
  KeyTable(SharedMemory memory, uint32_t secret)
      : KeyView(memory.mapping.as<RegionRecord>(), secret), memory_(std::move(memory)) {}

  // A record to fill in. No key leads to it until publish(), which returns one.
  Result<RegionRecord*> reserve(KeyHolder* holder = nullptr);
  uint32_t publish(RegionRecord& record);
  // For a record whose key was revoked and is out of use, and which has changed since.
  void publish_again(RegionRecord& record, uint32_t key);
  static void revoke(RegionRecord& record);
  void release(const RegionRecord& record) {
    holders_[record.index] = nullptr;
    indexes_.give_back(record.index);
  }
  // Before a region's key is revoked: senders stop counting on its receives.
  void withdraw_credit(RegionRecord& record);
  // It needs no lock.
  void set_condition(RegionRecord& record, Condition condition);

  KeyHolder* holder_of(const RegionRecord& record) const { return holders_[record.index]; }

  // A random key that leads to the same record as `key`. It needs no lock.
  static uint32_t successor_of(uint32_t key);

  int fd() const { return memory_.file.get(); }

 private:
  SharedMemory memory_;
  IndexPool indexes_{max_keys};
  std::vector<KeyHolder*> holders_;  // By index.
  uint64_t last_serial_ = 0;
};

}  // namespace farwire::memory
