#pragma once

#include <atomic>
#include <memory>

#include "util/descriptor.hpp"
#include "worker/worker.hpp"

namespace farwire::cm {

// Gives the worker's thread a moment, as the process exits, to disconnect from other hosts.
//
// exit() may come from a signal handler that has interrupted malloc or this library. So the exiting
// thread only signals an eventfd and waits, for a bounded time.
class ExitDisconnect final : Watcher, Task {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual void disconnect_hosts() REQUIRES(worker_lock) = 0;
    virtual bool is_disconnecting() const REQUIRES(worker_lock) = 0;
  };

  ExitDisconnect(Worker& worker, Owner& owner) : Task(worker), worker_(worker), owner_(owner) {}
  ~ExitDisconnect() override { worker_.unwatch(signal_.get()); }

  Result<> arm() REQUIRES(worker_lock);
  // It does nothing unless armed, and nothing the second time.
  void run_and_wait() EXCLUDES(worker_lock);

 private:
  void on_readable() override REQUIRES(worker_lock);
  void run(Instant now) override REQUIRES(worker_lock);

  Worker& worker_;
  Owner& owner_;
  Descriptor signal_;
  std::atomic<bool> is_armed_{false};
  std::atomic<bool> is_over_{false};
};

}  // namespace farwire::cm
