#pragma once

#include <optional>

#include "transport/roce/receiver.hpp"
#include "transport/roce/requester.hpp"

namespace farwire::roce {

// The protocol of one connected QP, with no I/O: the socket driver, the simulator and the fuzzer
// all drive this. Calls come with the worker's lock and the QP's lock held.
class Session {
 public:
  Session(core::QueuePair& qp, PacketSink& sink, const Route& route, Flow& flow);

  // Follows the QP's state. Call it after each change.
  void on_modified();
  // A packet from the peer's address. False if it cannot be for this kind of QP.
  bool on_packet(Instant now, const wire::Packet& packet, bool congestion_experienced);

  // Null unless the QP is in RTS or SQD.
  Requester* requester() { return requester_ && channel_.qp.can_send() ? &*requester_ : nullptr; }
  Receiver& receiver() { return receiver_; }
  const Route& route() const { return channel_.route; }

 private:
  void notify_of_congestion(Instant now);

  Channel channel_;
  Flow& flow_;
  Receiver receiver_;
  std::optional<Requester> requester_;
  std::optional<wire::Psn> psn_after_error_;
  Instant next_notification_{};
};

}  // namespace farwire::roce
