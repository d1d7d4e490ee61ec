#pragma once

#include <optional>
#include <span>

#include "base/time.hpp"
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

  // It may call back into the exchange, but not destroy it.
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual void send(const wire::CmMessage& message) = 0;
    virtual void on_reply(const wire::ConnectReply& reply) = 0;
    virtual void on_reply(const wire::ServiceReply& reply) = 0;
    virtual void on_established() = 0;
    virtual void on_rejected(const wire::Reject& reject) = 0;
    virtual void on_disconnected(bool timed_out) = 0;
    virtual void on_time_wait_over() = 0;
  };

  Exchange(Owner& owner, wire::CommunicationId id) : owner_(owner), id_(id) {}

  State state() const { return state_; }
  wire::CommunicationId id() const { return id_; }
  wire::CommunicationId peer_id() const { return peer_id_; }
  bool is_lookup() const { return is_lookup_; }
  Instant deadline() const { return deadline_; }

  // What this side does. Each needs the state that the specification gives it.
  void request(const wire::CmMessage::Body& request);
  void reply(const wire::CmMessage::Body& reply);
  void reject(std::span<const std::byte> private_data);
  void confirm();
  void assume_confirmed();
  void disconnect(Instant now);
  // The program has lost interest, in whatever state.
  void abandon(Instant now);

  // Any message is safe in any state.
  void on_message(Instant now, const wire::CmMessage& message);
  // The peer's process has gone.
  void on_peer_lost(Instant now);
  void on_deadline(Instant now);

 private:
  void send(const wire::CmMessage::Body& body);
  void enter(State state, Instant deadline = never);
  void finish(Instant now, bool timed_out);
  bool is_connecting() const {
    return state_ >= State::request_sent && state_ <= State::reply_received;
  }

  Owner& owner_;
  wire::CommunicationId id_;
  wire::CommunicationId peer_id_{};
  State state_ = State::idle;
  bool is_lookup_ = false;
  uint64_t transaction_ = 0;
  uint64_t service_id_ = 0;
  uint32_t peer_qp_ = 0;
  Instant deadline_ = never;
};

// The answer to a request for a service that nobody offers.
wire::CmMessage no_such_service(const wire::CmMessage& request);

}  // namespace farwire::cm
