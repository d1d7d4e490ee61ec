#pragma once

#include <list>
#include <memory>
#include <optional>
#include <tuple>

#include "cm/ib/exchange.hpp"
#include "cm/ib/remote_carrier.hpp"
#include "worker/worker.hpp"

namespace farwire::cm {

class IbConnector;

// One side of an exchange, with its carrier and its timer. The connector knows it while it lives.
class ExchangeDriver : protected Exchange::Owner, protected Task {
 public:
  // What the copies of a request have in common: their carrier, sender and transaction.
  using RequestKey = std::tuple<const Carrier*, wire::CommunicationId, uint64_t>;

  ~ExchangeDriver() override;

  wire::CommunicationId id() const { return exchange_.id(); }
  Exchange::State state() const { return exchange_.state(); }
  bool is_remote() const { return is_remote_; }
  const Carrier* carrier() const { return carrier_.get(); }
  RemoteCarrier* remote_carrier() const {
    return is_remote_ ? static_cast<RemoteCarrier*>(carrier_.get()) : nullptr;
  }
  // Only the passive side has one.
  const std::optional<RequestKey>& request_key() const { return request_key_; }

  // None of these destroys a driver.
  void on_message(const wire::CmMessage& message) REQUIRES(worker_lock);
  void on_peer_lost() REQUIRES(worker_lock);
  virtual void on_port_unreachable() REQUIRES(worker_lock) { on_peer_lost(); }
  // The process is about to end.
  virtual void on_exit() REQUIRES(worker_lock) {}

 protected:
  ExchangeDriver(IbConnector& connector, bool is_remote);
  // Takes the place of another.
  explicit ExchangeDriver(const ExchangeDriver* predecessor);

  void answer_for(const wire::CmMessage& request);
  void send(const wire::CmMessage& message) final;

  IbConnector& connector_;
  Exchange exchange_;
  std::shared_ptr<Carrier> carrier_;
  host::IpAddress own_address_;  // It tells which port the exchange uses.

 private:
  bool is_remote_;
  std::optional<RequestKey> request_key_;
};

// Sees an exchange with another host to its end after its id has been destroyed.
class TimeWait final : public ExchangeDriver {
 public:
  using List = std::list<TimeWait>;

  // The oldest makes room if the list is at its limit. Each leaves the list when it is settled.
  static void append(List& list, size_t limit, const ExchangeDriver& predecessor);
  TimeWait(List& list, const ExchangeDriver& predecessor)
      : ExchangeDriver(&predecessor), list_(list) {}

 private:
  void on_reply(const wire::ConnectReply& /*reply*/) override {}
  void on_reply(const wire::ServiceReply& /*reply*/) override {}
  void on_established() override {}
  void on_rejected(const wire::Reject& /*reject*/) override {}
  void on_unanswered(wire::Subject /*subject*/) override {}
  void on_disconnected(bool /*timed_out*/) override {}
  void on_time_wait_over() override {}
  void run(Instant now) override REQUIRES(worker_lock);

  List& list_;
  List::iterator place_;
};

}  // namespace farwire::cm
