#pragma once

#include <list>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "cm/connector.hpp"
#include "core/device/context.hpp"

namespace farwire::cm {

class Identifier;

// What the rdma_cm identifiers of a process share. It lasts as long as the process.
//
// An id may not know its device until a request arrives. So all of rdma_cm runs on the worker of
// the first device, and "the lock" in this folder is that worker's.
class Manager final : Task {
 public:
  // The default PD is the `pd` of every id on the device, until it is given another.
  struct OpenDevice {
    core::Context& context;
    core::ProtectionDomain& default_domain;
  };

  // It is given a context of each device.
  static Result<std::unique_ptr<Manager>> create(std::span<core::Context* const> contexts,
                                                 std::unique_ptr<Connector> connector)
      EXCLUDES(worker_lock);
  ~Manager() override;

  const std::vector<OpenDevice>& devices() const { return devices_; }
  const OpenDevice& device_with(const host::IpAddress& ip) const {
    return devices_[network().port_for(ip).device_index()];
  }
  core::Device& first_device() const { return devices_.front().context.device(); }
  Worker& worker() const { return first_device().worker(); }
  core::HostNetwork& network() const { return first_device().network(); }

  Connector& connector() const { return *connector_; }
  Identifier& add(std::unique_ptr<Identifier> id) REQUIRES(worker_lock);
  void erase(const Identifier& id) REQUIRES(worker_lock);

  // As rdma_disconnect on the id that has connected this QP, if there is one. Under any lock.
  void disconnect_soon(uint32_t qp_number);

 private:
  Manager(Worker& worker, std::unique_ptr<Connector> connector);
  void run(Instant now) override REQUIRES(worker_lock);

  std::vector<OpenDevice> devices_;
  std::list<core::Use<core::ProtectionDomain>> domain_uses_;
  std::unique_ptr<Connector> connector_;
  std::unordered_map<const Identifier*, std::unique_ptr<Identifier>> identifiers_;
  Mutex disconnects_lock_;
  std::vector<uint32_t> disconnects_ GUARDED_BY(disconnects_lock_);
};

// Holds the lock of a device's worker, for a caller that has the manager's. They may be one.
class DeviceLock {
 public:
  DeviceLock(const Manager& manager, const core::Device& device) REQUIRES(worker_lock) {
    if (&device.worker() != &manager.worker()) lock_.emplace(device.worker());
  }

 private:
  std::optional<WorkerLock> lock_;
};

}  // namespace farwire::cm
