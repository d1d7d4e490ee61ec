#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/roce/flow.hpp"
#include "transport/roce/udp/udp_port.hpp"

namespace farwire::roce {

class Endpoint;

// A flow, and the QPs that wait for room in its window, in turn.
struct PeerWindow {
  explicit PeerWindow(uint32_t max_window) : flow(max_window) {}

  Flow flow;
  uint8_t outlet = 0;
  std::deque<Endpoint*> waiting;
};

// Gives a device's endpoints their turns: after a batch of packets, and as their windows open. It
// does no I/O, so the simulator runs it as it is.
class Dispatcher final : Task {
 public:
  class Sockets {
   public:
    virtual ~Sockets() = default;
    // Sends the packets that endpoints have added.
    virtual void flush() REQUIRES(worker_lock) = 0;
    // With no QP's lock held.
    virtual void read_what_waits() REQUIRES(worker_lock) = 0;
    // Why packets may not arrive though the port is bound, or "".
    virtual std::string obstacle() = 0;
  };

  Dispatcher(Worker& worker, Sockets& sockets) : Task(worker), worker_(worker), sockets_(sockets) {}

  // The time of the batch, which begins if there is none.
  Instant begin_batch();
  bool has_batch() const { return batch_time_.has_value(); }
  // False for a packet that is not the endpoint's to take.
  bool deliver(Endpoint& endpoint, const Received& received) REQUIRES(worker_lock);
  // The caller flushes after it.
  void end_batch() REQUIRES(worker_lock);

  // For endpoints.
  Sockets& sockets() const { return sockets_; }
  void note_waiters(const std::shared_ptr<PeerWindow>& peer);
  void serve_waiters_soon() { schedule_now(); }
  void forget(Endpoint& endpoint);

 private:
  void run(Instant now) override REQUIRES(worker_lock);
  void serve_waiters(Instant now) REQUIRES(worker_lock);

  Worker& worker_;
  Sockets& sockets_;
  std::vector<std::shared_ptr<PeerWindow>> crowded_;  // Those with QPs that wait for the window.
  std::vector<Endpoint*> batch_;
  std::optional<Instant> batch_time_;
};

}  // namespace farwire::roce
