#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "api/provider/device.hpp"
#include "farwire/memory.hpp"

namespace farwire::detail {

// Zeroed pages. Shared ones lie on a memfd, which the engine's local peers map in any program.
class Pages {
 public:
  enum class Kind { shared, ordinary };

  Pages(size_t size, Kind kind);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  std::byte* data() const { return bytes_.data(); }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  Ancestry ancestry_;
  std::span<std::byte> bytes_;
  bool is_shared_ = false;
};

std::span<const std::byte> probe_page();

// The memory of a Region. It is registered with a device when that first needs it.
class Block {
 public:
  explicit Block(size_t size);
  explicit Block(std::span<std::byte> existing);
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  std::span<std::byte> bytes() const { return bytes_; }
  Place share(const Device& device, Access access);

  // A registration for local use of a range that lies within some block, or null. Keep it while it
  // is in use: one that no peer needs is given back when it has been idle.
  static std::shared_ptr<ibv_mr> local_registration(const Device& device,
                                                    std::span<const std::byte> range);

 private:
  friend class SharedBlocks;

  struct Grant {
    const Device* device;
    unsigned access;
    std::shared_ptr<ibv_mr> region;
    bool was_used = true;  // Since the last sweep.
  };

  static void sweep();

  void enter();
  std::span<const std::byte> extent() const { return pages_ ? pages_->bytes() : bytes_; }

  Ancestry ancestry_;
  std::optional<Pages> pages_;
  std::span<std::byte> bytes_;
  std::vector<Grant> grants_;  // Under the lock of the list of all blocks.
};

// The blocks that peers may reach through a device. While it exists none is destroyed, and no other
// thread has one of these.
class SharedBlocks {
 public:
  explicit SharedBlocks(const Device& device);
  // Throws unless the key allows it.
  std::byte* find(uint32_t key, uint64_t address, size_t size, bool writes) const;

 private:
  const Device& device_;
  std::lock_guard<std::mutex> lock_;
};

}  // namespace farwire::detail
