#pragma once

#include "core/qp/connection.hpp"
#include "worker/gathering.hpp"

namespace farwire::core {

// A connection whose requests leave by a system call, under the worker's lock. The posts of a burst
// stay in the send queue until they can share one.
class GatheringConnection : public Connection, Gathering::Member {
 public:
  GatheringConnection(QueuePair& qp, const Transport* transport);
  ~GatheringConnection() override;

 protected:
  // Starts as many requests as it can, as transmit() does. A batch must not wait for another turn.
  virtual void start_requests(bool is_batch) REQUIRES(worker_lock) = 0;
  // Sends what any connection of the wire has started and not yet sent.
  virtual void flush() REQUIRES(worker_lock) {}
  // Whether earlier requests wait for the network, which then takes the new ones too.
  virtual bool is_backed_up() const = 0;

 private:
  void transmit() final;
  void quiesce() final REQUIRES(worker_lock);
  void release(bool is_last) final REQUIRES(worker_lock);
  bool is_held();

  Gathering& gathering_;
  uint32_t judged_;  // The position in the send queue after the last post.
  bool is_posting_ = false;
  bool is_released_ = false;
};

}  // namespace farwire::core
