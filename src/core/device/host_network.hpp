#pragma once

#include <memory>
#include <vector>

#include "core/device/port.hpp"
#include "host/network_monitor.hpp"
#include "worker/worker.hpp"

namespace farwire::core {

// The host's interfaces as they are now, and the ports of this process that follow them. Any thread
// may use it, also under a worker's lock.
class HostNetwork {
 public:
  static Result<std::shared_ptr<HostNetwork>> read(const Settings& settings);
  // From then on, changes are noticed without a call.
  Result<> watch_by(Worker& worker);

  // Before the workers start.
  void add(Port& port) { ports_.push_back(&port); }
  // The task is scheduled after each change.
  void subscribe(Task& task);
  void unsubscribe(Task& task);

  // Takes in the changes that the worker has not got to yet.
  void refresh();
  // For the handlers of fork. A refresh allocates, and a sanitizer's allocator has no such handler.
  Mutex& mutex() { return refresh_lock_; }
  std::shared_ptr<const host::Network> current() const;
  // Whether the address is this host's. It may be one that has only just come.
  bool owns(const host::IpAddress& ip);
  bool owns_lid(uint16_t lid) const;
  // The port that a loopback address names, else the first with this address, else the first on the
  // interface that has it, else the first.
  Port& port_for(const host::IpAddress& ip) const;

 private:
  HostNetwork(Settings settings, host::NetworkMonitor monitor, host::Network network);

  const Settings settings_;
  const host::NetworkMonitor monitor_;
  std::vector<Port*> ports_;
  Mutex refresh_lock_;  // Held while the kernel is asked, so readers have another.
  std::vector<Task*> subscribers_ GUARDED_BY(refresh_lock_);
  bool is_stale_ GUARDED_BY(refresh_lock_) = false;
  mutable Mutex lock_;
  std::shared_ptr<const host::Network> network_ GUARDED_BY(lock_);
};

}  // namespace farwire::core
