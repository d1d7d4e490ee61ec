#pragma once

#include <memory>

#include "core/qp/gathering_connection.hpp"
#include "transport/iwarp/inbox.hpp"
#include "transport/iwarp/session.hpp"
#include "transport/iwarp/stream.hpp"
#include "util/backoff.hpp"

namespace farwire::iwarp {

// Drives the session of one QP with its stream, the clock and the locks. Everything here runs under
// the worker's lock.
class Endpoint final : public core::GatheringConnection {
 public:
  Endpoint(core::QueuePair& qp, IwarpTransport& transport, std::shared_ptr<Stream> stream);
  ~Endpoint() override;

  // For the stream. These three take the QP's lock themselves.
  void on_turn() REQUIRES(worker_lock);
  // Says whether anything came.
  bool on_readable() REQUIRES(worker_lock);
  void on_closed(bool abruptly);
  bool is_live() const { return qp().can_receive(); }

 private:
  void start_requests(bool /*is_batch*/) override REQUIRES(worker_lock) { pump(); }
  bool is_backed_up() const override { return stream_->is_open() && stream_->is_blocked(); }
  void on_receive_posted() override;
  void on_modified() override;

  void pump() REQUIRES(worker_lock);
  void take_input() REQUIRES(worker_lock);
  void wait_for_receive();
  void on_timer(Instant now) REQUIRES(worker_lock);
  void settle();

  IwarpTransport& transport_;
  std::shared_ptr<Stream> stream_;
  Session session_;
  Inbox inbox_;
  Timer<Endpoint, &Endpoint::on_timer> timer_;
  bool is_in_session_ = false;  // A change of the QP's state is settled afterwards.

  Backoff receive_wait_;
  Instant last_look_{};
  Duration waited_for_receive_{};

  // Linux's siw overlooks bytes that arrive just after its MPA reply, until more come. So an
  // initiator that hears nothing sends a few empty Writes.
  int nudges_left_;
  Instant nudge_at_ = never;

  Instant complains_at_ = never;
  bool has_complained_ = false;
};

}  // namespace farwire::iwarp
