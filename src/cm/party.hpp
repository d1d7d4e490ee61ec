#pragma once

#include <list>
#include <memory>
#include <optional>
#include <tuple>

#include "cm/exchange.hpp"
#include "cm/remote_carrier.hpp"
#include "core/progress.hpp"

namespace farwire::cm {

class IbConnector;

// One side of an exchange, with its carrier and its timer. The connector knows it while it lives.
class Party : protected Exchange::Owner, protected core::Task {
 public:
  // What the copies of a request have in common: their carrier, sender and transaction.
  using RequestKey = std::tuple<const Carrier*, wire::CommunicationId, uint64_t>;

  ~Party() override;

  wire::CommunicationId id() const { return exchange_.id(); }
  Exchange::State state() const { return exchange_.state(); }
  bool is_remote() const { return is_remote_; }
  const Carrier* carrier() const { return carrier_.get(); }
  RemoteCarrier* remote_carrier() const {
    return is_remote_ ? static_cast<RemoteCarrier*>(carrier_.get()) : nullptr;
  }
  // Only the passive side has one.
  const std::optional<RequestKey>& request_key() const { return request_key_; }

  // None of these destroys a party.
  void on_message(const wire::CmMessage& message);
  void on_peer_lost();
  virtual void on_port_unreachable() { on_peer_lost(); }
  // The process is about to end.
  virtual void on_exit() {}

 protected:
  Party(IbConnector& connector, bool is_remote);
  // Takes the place of another.
  explicit Party(const Party* predecessor);

  void answer_for(const wire::CmMessage& request);
  void send(const wire::CmMessage& message) final { carrier_->send(message); }

  IbConnector& connector_;
  Exchange exchange_;
  std::shared_ptr<Carrier> carrier_;

 private:
  bool is_remote_;
  std::optional<RequestKey> request_key_;
};

// Sees an exchange with another host to its end after its id has been destroyed.
class Remnant final : public Party {
 public:
  using List = std::list<Remnant>;

  // The oldest makes room if the list is at its limit. Each leaves the list when it is settled.
  static void append(List& list, size_t limit, const Party& predecessor);
  Remnant(List& list, const Party& predecessor) : Party(&predecessor), list_(list) {}

 private:
  void on_reply(const wire::ConnectReply& /*reply*/) override {}
  void on_reply(const wire::ServiceReply& /*reply*/) override {}
  void on_established() override {}
  void on_rejected(const wire::Reject& /*reject*/) override {}
  void on_unanswered(wire::Subject /*subject*/) override {}
  void on_disconnected(bool /*timed_out*/) override {}
  void on_time_wait_over() override {}
  void run(Instant now) override;

  List& list_;
  List::iterator place_;
};

}  // namespace farwire::cm
