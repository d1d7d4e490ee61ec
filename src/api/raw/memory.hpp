#pragma once

#include <map>
#include <set>

#include "api/provider/device.hpp"
#include "farwire/raw.hpp"

namespace farwire::detail {

// What a RawMemory holds: a registration, or a window on one.
class RawGrant : public std::enable_shared_from_this<RawGrant> {
 public:
  RawGrant(RawLink& link, std::span<std::byte> memory, RawAccess access);
  RawGrant(RawGrant& whole, std::span<std::byte> part, RawAccess access);
  ~RawGrant();
  RawGrant(const RawGrant&) = delete;
  RawGrant& operator=(const RawGrant&) = delete;

  bool is_inherited() const;
  bool is_window() const { return whole_ != nullptr; }
  void free_window() { window_.reset(); }
  std::span<const std::byte> bytes() const { return bytes_; }
  bool allows(unsigned access) const { return (access_ & access) == access; }
  uint32_t local_key() const { return region_->lkey; }
  RawPlace place() const { return {reinterpret_cast<uintptr_t>(bytes_.data()), remote_key_}; }

 private:
  struct FreeWindow {
    void operator()(ibv_mw* window) const { ibv_dealloc_mw(window); }
  };

  std::shared_ptr<RawLink> link_;
  std::span<const std::byte> bytes_;
  unsigned access_;
  uint32_t remote_key_ = 0;
  Registration region_;
  std::shared_ptr<RawGrant> whole_;
  std::unique_ptr<ibv_mw, FreeWindow> window_;
};

// The registrations and windows of a raw link.
class RawGrants {
 public:
  void remember(RawGrant& grant);
  void forget(RawGrant& grant);
  // The oldest that holds the range.
  RawGrant& registration_of(std::span<const std::byte> range, unsigned access = 0) const;
  void free_windows() const;

 private:
  struct Known {
    RawGrant* registration;
    uint64_t serial;
  };

  std::multimap<const std::byte*, Known> registrations_;
  uint64_t registered_ = 0;
  size_t longest_registration_ = 0;
  std::set<RawGrant*> windows_;
};

}  // namespace farwire::detail
