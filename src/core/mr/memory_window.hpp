#pragma once

#include <optional>

#include "core/mr/memory_region.hpp"

namespace farwire::core {

class QueuePair;

// Only this process's responders act on a window's key, always under the worker's lock. So once a
// bind or an invalidation has had that lock, nothing more lands through the old key.
class MemoryWindow final : public ibv_mw, public Resource, public memory::KeyHolder {
 public:
  static Result<MemoryWindow*> create(ProtectionDomain& domain, ibv_mw_type type);
  ~MemoryWindow() override;

  // It needs no lock. A window of type 2 takes the low 8 bits of its key from `wanted_key`.
  LocalRequest request_to_bind(const ibv_mw_bind_info& where, uint32_t wanted_key) const;

  // With the worker's lock held. After false, nothing has changed.
  static bool execute(const QueuePair& qp, const LocalRequest& request);
  static bool invalidate_for_peer(const QueuePair& qp, uint32_t key);
  // With the worker's lock held, for a bound window that `qp` may use.
  static const RegionRecord& region_behind(const QueuePair& qp, const RegionRecord& window);

 private:
  MemoryWindow(ProtectionDomain& domain, ibv_mw_type window_type);
  static MemoryWindow* holder_of(const QueuePair& qp, const RegionRecord* record);
  bool bind(const QueuePair& qp, uint32_t key, const LocalRequest::Binding& binding);
  bool invalidate();
  void unbind();
  void stop() override REQUIRES(worker_lock);

  Use<ProtectionDomain> domain_;
  std::optional<Use<MemoryRegion>> region_;
  RegionRecord* record_ = nullptr;
  uint32_t first_key_ = 0;  // The program may write to `rkey`.
};

}  // namespace farwire::core
