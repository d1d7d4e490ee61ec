#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/index_pool.hpp"
#include "base/mapping.hpp"
#include "core/limits.hpp"

namespace farwire::core {

// A protection domain's number within its process. Never 0.
enum class DomainId : uint32_t {};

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

// What a key stands for. Peers on this host read it too. The other fields are written before
// `key`, and stay as they are until no operation that saw the key is left.
struct alignas(cache_line) RegionRecord {
  std::atomic<uint32_t> key;
  DomainId domain;
  uint32_t access;
  uint32_t index;
  uint64_t serial;  // Unlike a key, it is never used twice.
  uint64_t iova;
  uint64_t address;
  uint64_t length;

  uint64_t address_of(uint64_t iova_inside) const { return address + (iova_inside - iova); }
};

// Checks keys against a table, which is this process's or a peer's.
class KeyView {
 public:
  static constexpr unsigned tag_bits = 32 - limits::region_bits;
  static constexpr size_t table_size = sizeof(RegionRecord) * limits::regions;

  KeyView(const RegionRecord* records, uint32_t secret)
      : records_(records), secret_(secret % limits::regions) {}

  // The region, if `key` is live in `domain`, covers the range and grants `right`.
  const RegionRecord* find(uint32_t key, DomainId domain, uint64_t iova, uint64_t length,
                           Right right) const {
    const RegionRecord& region = records_[key >> tag_bits ^ secret_];
    // Sequentially consistent: a peer marks its copy as in flight and then looks here, while the
    // owner revokes the key and then looks for marks.
    if (region.key.load() != key || region.domain != domain) return nullptr;
    const uint64_t offset = iova - region.iova;
    if (offset > region.length || length > region.length - offset) return nullptr;
    return grants(region.access, right) ? &region : nullptr;
  }

  // The memory behind a local segment, or null.
  std::byte* resolve(const ibv_sge& segment, DomainId domain, Right right) const {
    const RegionRecord* region = find(segment.lkey, domain, segment.addr, segment.length, right);
    return region != nullptr ? as_pointer(region->address_of(segment.addr)) : nullptr;
  }

  const RegionRecord& at(uint32_t index) const { return records_[index % limits::regions]; }
  uint32_t secret() const { return secret_; }

 private:
  const RegionRecord* records_;
  uint32_t secret_;  // Hides the index in a key, so that keys cannot be counted off.
};

// This process's keys. Changes need the engine lock; find() needs none.
class KeyTable : public KeyView {
 public:
  KeyTable(SharedMemory memory, uint32_t secret)
      : KeyView(memory.mapping.as<RegionRecord>(), secret), memory_(std::move(memory)) {}

  // A record to fill in. No key leads to it until publish(), which returns one.
  Result<RegionRecord*> reserve();
  uint32_t publish(RegionRecord& region);
  static void revoke(RegionRecord& region);
  void release(const RegionRecord& region) { indexes_.give_back(region.index); }

  int fd() const { return memory_.file.get(); }

 private:
  SharedMemory memory_;
  IndexPool indexes_{limits::regions};
  uint64_t last_serial_ = 0;
};

}  // namespace farwire::core
