#pragma once

#include "core/context.hpp"

namespace farwire::core {

class MemoryRegion final : public ibv_mr, public Resource {
 public:
  // Peers and local requests know the first byte as `iova`, or as 0 if `access` says zero-based.
  static Result<MemoryRegion*> create(ProtectionDomain& domain, void* address, size_t size,
                                      uint64_t iova, unsigned access);
  ~MemoryRegion() override;

 private:
  explicit MemoryRegion(ProtectionDomain& domain);
  void stop() override;
  void wait_until_idle() override;

  Use<ProtectionDomain> domain_;
  RegionRecord* record_ = nullptr;
};

}  // namespace farwire::core
