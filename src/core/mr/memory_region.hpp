#pragma once

#include <optional>

#include "core/device/context.hpp"
#include "memory/backing.hpp"

namespace farwire::core {

class MemoryRegion final : public ibv_mr, public Resource, public memory::KeyHolder {
 public:
  // Peers and local requests know the first byte as `iova`, or as 0 if `access` says zero-based.
  static Result<MemoryRegion*> create(ProtectionDomain& domain, void* address, size_t size,
                                      uint64_t iova, unsigned access);
  ~MemoryRegion() override;

  // ibv_rereg_mr(3). The keys stay the same. After a failure the region is as it was, unless
  // is_live() says that it can only be deregistered.
  Result<> change(int flags, ProtectionDomain* domain, void* address, size_t size, unsigned access);
  // What an adapter would pin.
  uint64_t pinned_bytes() const { return record_->is_on_demand() ? 0 : record_->length; }
  bool is_live() const { return key_ != 0 && record_->key == key_; }
  const RegionRecord& record() const { return *record_; }

 private:
  struct Shape {
    ProtectionDomain* domain;
    uint64_t address;
    uint64_t size;
    uint64_t iova;
    unsigned access;
  };
  using Areas = std::vector<host::MemoryArea>;

  explicit MemoryRegion(ProtectionDomain& domain);
  static Result<Areas> examine(const Shape& shape);
  void take_shape(const Shape& shape);
  // These two can take long, and run without the worker's lock.
  void attach(const Areas& areas, bool is_fragile);
  void detach();
  void stop() override REQUIRES(worker_lock);
  void wait_until_idle() override;

  std::optional<Use<ProtectionDomain>> domain_;
  RegionRecord* record_ = nullptr;
  uint32_t key_ = 0;
  std::optional<memory::Backing> backing_;
};

}  // namespace farwire::core
