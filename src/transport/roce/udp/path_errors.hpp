#pragma once

#include <array>
#include <cstddef>

#include "transport/roce/udp/udp_port.hpp"
#include "worker/worker.hpp"

namespace farwire::roce {

// Tells the handler why packets of one sending socket did not arrive.
class PathErrors final : Watcher, Task {
 public:
  // `sink` is flushed after each run of reports.
  PathErrors(Worker& worker, UdpPort::Handler& handler, UdpPort& sink)
      : Task(worker), worker_(worker), handler_(handler), sink_(sink) {}
  ~PathErrors() override { worker_.unwatch(socket_); }

  Result<> watch(int socket) REQUIRES(worker_lock);
  // While errors wake nobody, they are read only after look_soon().
  Result<> set_waking(bool waking) REQUIRES(worker_lock);
  void look_soon() { schedule_now(); }
  // Keeps the kernel's refusal to send for later, when the handler is not in the middle of a call.
  void note_refusal(const PathError& error);

 private:
  void on_readable() override REQUIRES(worker_lock);
  void run(Instant /*now*/) override REQUIRES(worker_lock) { on_readable(); }
  bool read_error_queue() REQUIRES(worker_lock);

  Worker& worker_;
  UdpPort::Handler& handler_;
  UdpPort& sink_;
  int socket_ = -1;
  bool is_waking_ = false;
  // One that does not fit comes again when its packet is sent again.
  std::array<PathError, 32> refusals_{};
  size_t refusal_count_ = 0;
};

}  // namespace farwire::roce
