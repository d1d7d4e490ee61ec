#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "util/time.hpp"
#include "wire/cm_message.hpp"

namespace farwire::cm {

// The state machine of the InfiniBand CM for one connection or one service lookup: InfiniBand
// Architecture Specification, volume 1, 12.9. It has no socket, clock or lock. After each input,
// read deadline().
class Exchange {
 public:
  enum class State : uint8_t {
    idle,
    request_sent,
    request_received,
    reply_sent,
    reply_received,
    established,
    disconnect_sent,
    time_wait,
    closed,
  };

  // Over a lossy carrier, messages are repeated until they are answered or patience runs out.
  enum class Delivery : uint8_t { reliable, lossy };

  static constexpr Duration first_retry = 20ms;
  static constexpr Duration longest_retry = 640ms;
  // How long silence is borne while connecting, and so how long an answer is kept for repeating.
  static constexpr Duration connect_patience = 10s;
  // A peer at a breakpoint must not keep the other side from finishing its disconnect.
  static constexpr Duration disconnect_patience = 5s;
  // About what Linux waits on RoCE before it reports TIMEWAIT_EXIT.
  static constexpr Duration time_wait_length = 2s;

  // It may call back into the exchange, but not destroy it.
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual void send(const wire::CmMessage& message) = 0;
    virtual void on_reply(const wire::ConnectReply& reply) = 0;
    virtual void on_reply(const wire::ServiceReply& reply) = 0;
    virtual void on_established() = 0;
    virtual void on_rejected(const wire::Reject& reject) = 0;
    virtual void on_unanswered(wire::Subject subject) = 0;
    virtual void on_disconnected(bool timed_out) = 0;
    virtual void on_time_wait_over() = 0;
  };

  // `transaction` tells this exchange's request from that of an earlier holder of the id.
  Exchange(Owner& owner, wire::CommunicationId id, uint64_t transaction, Delivery delivery)
      : owner_(&owner), id_(id), delivery_(delivery), transaction_(transaction) {}
  // Carries on for another owner.
  Exchange(Owner& owner, const Exchange& other) : Exchange(other) { owner_ = &owner; }

  State state() const { return state_; }
  wire::CommunicationId id() const { return id_; }
  bool is_lookup() const { return is_lookup_; }
  Instant deadline() const { return std::min(retry_at_, state_ends_at_); }
  // Whether it can be forgotten with no harm to the peer.
  bool is_settled() const {
    return state_ == State::idle || (state_ == State::closed && deadline() == never);
  }

  // What this side does. Each needs the state that the specification gives it.
  void request(Instant now, const wire::CmMessage::Body& request);
  void reply(Instant now, const wire::CmMessage::Body& reply);
  void reject(Instant now, std::span<const std::byte> private_data);
  void confirm();
  void assume_confirmed();
  void disconnect(Instant now);
  // The program has lost interest, in whatever state.
  void abandon(Instant now);

  // Any message is safe in any state.
  void on_message(Instant now, const wire::CmMessage& message);
  // The peer's process has gone. An attempt to connect ends as if rejected for `reason`.
  void on_peer_lost(Instant now, wire::RejectReason reason = wire::RejectReason::consumer);
  // An early call does nothing.
  void on_deadline(Instant now);

 private:
  Exchange(const Exchange&) = default;

  void on_request(Instant now, const wire::CmMessage& message, uint64_t service_id,
                  uint32_t qp_number);
  void on_reply(const wire::CmMessage& message, const wire::ConnectReply& reply);
  void on_receipt(Instant now, const wire::CmMessage& message, const wire::Receipt& receipt);
  void on_rejection(Instant now, const wire::Reject& rejection);
  void on_disconnect_request(Instant now, const wire::CmMessage& message);
  void give_up(Instant now);

  void answer(const wire::CmMessage& message, const wire::CmMessage::Body& body);
  void send_and_keep(const wire::CmMessage::Body& body);
  void ask(Instant now, State state, const wire::CmMessage::Body& body);
  void start_repeating(Instant now);
  void close_with(Instant now, const wire::CmMessage::Body& body);
  void close(Instant now);
  void enter(State state, Instant ends_at = never);
  void finish(Instant now, bool timed_out);
  bool is_lossy() const { return delivery_ == Delivery::lossy; }
  bool is_connecting() const {
    return state_ >= State::request_sent && state_ <= State::reply_received;
  }

  Owner* owner_;
  wire::CommunicationId id_;
  wire::CommunicationId peer_id_{};
  Delivery delivery_;
  State state_ = State::idle;
  bool is_lookup_ = false;
  bool is_passive_ = false;
  uint64_t transaction_;
  uint64_t service_id_ = 0;
  uint32_t peer_qp_ = 0;
  Instant state_ends_at_ = never;
  // What was sent on entering this state, if it may have to be sent again.
  std::optional<wire::CmMessage> kept_;
  Instant retry_at_ = never;
  Duration retry_interval_{};
};

// The answer to a request for a service that nobody offers.
wire::CmMessage no_such_service(const wire::CmMessage& request);
// The answer to a message that belongs to no exchange and starts none, if it deserves one.
std::optional<wire::CmMessage> answer_to_stray(const wire::CmMessage& message);

}  // namespace farwire::cm
