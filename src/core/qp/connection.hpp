#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "host/counters.hpp"
#include "worker/worker.hpp"

namespace farwire::core {

class QueuePair;
class Transport;
struct SendRequest;

// The part of a QP that belongs to its transport, from RTR until the QP is reset or destroyed. It
// takes requests from the QP's send queue and gives arrivals to the QP's responder.
//
// The thread that posts a request starts it, holding only the QP's lock. Whatever cannot finish
// there, errors included, is taken up again under the worker's lock, by that thread or by a task.
// Calls come with the QP's lock held, unless they say otherwise.
class Connection : Task {
 public:
  // `transport` is null for a connection that is the core's own.
  Connection(QueuePair& qp, const Transport* transport);

  const Transport* transport() const { return transport_; }

  // The short way for the commonest requests, tried when the send queue is empty: either finishes
  // the request and says by which path, or leaves it to be queued as usual.
  virtual std::optional<host::Path> send_at_once(std::span<const std::byte> /*payload*/,
                                                 bool /*solicited*/) {
    return std::nullopt;
  }
  virtual std::optional<host::Path> write_at_once(std::span<const std::byte> /*payload*/,
                                                  uint64_t /*iova*/, uint32_t /*key*/) {
    return std::nullopt;
  }

  void on_send_posted() {
    if (!held_up_) try_to_transmit();
  }
  // With the worker's lock held too: requests that waited behind a bind or an invalidation have
  // entered the send queue, which was empty.
  void on_sends_released() REQUIRES(worker_lock) {
    held_up_ = true;
    resume();
  }
  // The receive is the last of the QP's queue.
  virtual void on_receive_posted() {}
  // The QP's state or attributes have changed.
  virtual void on_modified() {}
  // The QP is about to stop: take in what peers were told had arrived, and let nothing more land.
  // With the worker's lock held and the QP's lock free.
  virtual void quiesce() REQUIRES(worker_lock) {}

  // What it knows of why the oldest request fails. Empty if no more than the core does.
  virtual std::string why_failed(const SendRequest& /*request*/, ibv_wc_status /*status*/) {
    return {};
  }
  // The path MTU of the peer's QP, on a wire that can see it and carries any.
  virtual std::optional<ibv_mtu> peer_mtu() { return std::nullopt; }

  // Forgets a wait, for a send queue that has been flushed.
  void restart() { held_up_ = false; }
  // With the worker's lock held too: calls transmit() if it was held up.
  void resume() REQUIRES(worker_lock);

 protected:
  // Starts as many requests as it can. If some remain, it calls one of the four below.
  virtual void transmit() = 0;
  void retry_at(Instant due);
  void await_resume() { held_up_ = true; }
  // For a transmit() that does not have the worker's lock, and needs it.
  void await_worker_lock();
  // Fails the oldest request, and with it the send queue.
  void fail(ibv_wc_status status);
  // The same for a failure that the send queue has been told of. Says whether there is one.
  bool take_up_failure();

  bool has_failed() const;
  // Whether this call of transmit() holds the worker's lock.
  bool has_worker_lock() const { return resumed_; }
  QueuePair& qp() const { return qp_; }

 private:
  // The requests have been accepted, so it is their completions that report a lack of memory.
  void try_to_transmit() try { transmit(); } catch (const std::bad_alloc&) {
    fail(IBV_WC_GENERAL_ERR);
  }
  void run(Instant now) override REQUIRES(worker_lock);

  QueuePair& qp_;
  const Transport* transport_;
  bool held_up_ = false;
  bool resumed_ = false;
};

// For an RC or UC QP whose peer nothing reaches. `cause` says why.
std::unique_ptr<Connection> make_dead_end(QueuePair& qp, std::string cause);

}  // namespace farwire::core
