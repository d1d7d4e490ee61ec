#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <memory>
#include <optional>

#include "core/qp/responder.hpp"
#include "host/counters.hpp"
#include "memory/mapped_access.hpp"
#include "transport/shm/layout.hpp"
#include "transport/shm/notice.hpp"
#include "util/bytes.hpp"
#include "util/mutex.hpp"

namespace farwire::shm {

// Our mapping of the window onto one region of a peer, kept by a QP for its next operation.
struct View {
  uint64_t serial = 0;  // The region's.
  uint64_t begin = 0;   // The peer's addresses. The range is empty if nothing is mapped.
  uint64_t end = 0;
  std::byte* memory = nullptr;
  std::shared_ptr<std::byte> mapping;

  bool covers(uint64_t address, size_t size) const {
    return address >= begin && address + size <= end;
  }
  std::byte* at(uint64_t address) const { return memory + (address - begin); }

  static const View none;
};
inline const View View::none;

// Reaches into a peer's regions, on the `map` and `copy` tiers. Any thread may use it. The caller
// holds a lane, and has checked the key since.
class PeerMemory {
 public:
  enum class Moved {
    yes,
    not_this_way,  // Use the ring. Some bytes may have moved already.
    fault,         // One of the two ranges is missing or protected.
    cancelled,     // By the owner. Start again with another hold.
  };

  enum class Direction { to_peer, from_peer };

  struct Means {
    Descriptor arena;  // If the peer moves pages.
    bool may_map;
    bool may_copy;
    bool is_this_process;
    uint64_t nonce_address;
  };

  PeerMemory(const host::LocalSocket& socket, Mapping presence, Mapping keys, uint32_t key_secret,
             Means means);

  Presence& presence() const { return *presence_.as<Presence>(); }
  const core::KeyView& keys() const { return keys_; }
  bool is_this_process() const { return is_this_process_; }
  // Whether the owner can cancel our accesses to its mapped pages.
  bool restarts() const { return restarts_; }
  bool maps() const { return maps_.load(std::memory_order_relaxed); }
  bool copies() const { return copies_.load(std::memory_order_relaxed); }

  void look_at(const core::RegionRecord& region, View& view) {
    if (view.serial != region.serial) [[unlikely]] {
      find_view(region, view);
    }
  }

  // The tier that would move most of the range, unless it has to go by ring.
  std::optional<host::Path> tier_for(const View& view, uint64_t address, size_t size) const {
    if (view.covers(address, size)) return host::Path::map;
    if (!copies()) return std::nullopt;
    return mapped_part(view, address, size).size == 0 ? host::Path::copy : host::Path::map;
  }

  // The last byte lands last.
  Moved write(memory::Lane& lane, const View& view, uint64_t address, const std::byte* from,
              size_t size) {
    if (!view.covers(address, size)) [[unlikely]] {
      return move(lane, Direction::to_peer, view, address, const_cast<std::byte*>(from), size);
    }
    return copy_mapped(lane, view.at(address), from, size);
  }
  Moved read(memory::Lane& lane, const View& view, uint64_t address, std::byte* to, size_t size) {
    if (!view.covers(address, size)) [[unlikely]] {
      return move(lane, Direction::from_peer, view, address, to, size);
    }
    return copy_mapped(lane, to, view.at(address), size);
  }
  // The same by one cross-memory call.
  Moved copy(memory::Lane& lane, Direction direction, uint64_t address, std::byte* local,
             size_t size);

  // On a mapped word. Gives its old value, or nothing if the owner has cancelled it.
  std::optional<uint64_t> atomic(memory::Lane& lane, core::Opcode opcode, std::byte* word,
                                 core::AtomicOperands operands) const;

  // The peer's answers about files and segments of its program's.
  void on_file(const FileRange& pages, int fd);
  void on_segment(const FileRange& pages, int id);
  void on_file_gone(uint32_t file);

 private:
  struct Part {
    size_t offset;
    size_t size;
  };
  struct Known {
    std::shared_ptr<std::byte> mapping;  // Null while we wait for the file, or if mmap failed.
    uint32_t region_index;               // The last region that was seen to use it.
    uint64_t region_serial;
  };

  Moved copy_mapped(memory::Lane& lane, std::byte* to, const std::byte* from, size_t size) const {
    if (restarts_) [[likely]] {
      return memory::copy_unless_cancelled(lane, to, from, size) ? Moved::yes : Moved::cancelled;
    }
    copy_payload_in_order(to, from, size);
    return Moved::yes;
  }
  static Part mapped_part(const View& view, uint64_t address, size_t size);
  Moved move(memory::Lane& lane, Direction direction, const View& view, uint64_t address,
             std::byte* local, size_t size);
  void find_view(const core::RegionRecord& region, View& view);
  void drop_unused_mappings();

  Mapping presence_;
  Mapping key_table_;
  core::KeyView keys_;
  std::atomic<bool> maps_;
  std::atomic<bool> copies_;

  const host::LocalSocket& socket_;
  Descriptor arena_;
  bool may_map_;
  bool is_this_process_;
  bool restarts_ = !is_this_process_ && memory::can_restart_accesses();
  Mutex lock_;
  std::map<FileRange, Known> known_;
  size_t known_after_sweep_ = 0;
};

}  // namespace farwire::shm
