#pragma once

#include <memory>

#include "cm/ib/exchange_driver.hpp"
#include "cm/ib/ib_connector.hpp"
#include "util/backoff.hpp"

namespace farwire::cm {

// The driver of an id: it translates between an exchange's messages and rdma_cm's terms.
class IbSession final : public Session, public ExchangeDriver {
 public:
  IbSession(IbConnector& connector, bool is_remote) : ExchangeDriver(connector, is_remote) {}
  ~IbSession() override;

  Result<> connect(const Path& path, const Terms& ours) REQUIRES(worker_lock);
  void take_request(std::shared_ptr<Carrier> carrier, const wire::CmMessage& request,
                    const Path& path) REQUIRES(worker_lock);
  void on_port_unreachable() override REQUIRES(worker_lock);
  void on_exit() override REQUIRES(worker_lock);

  void observe(Observer& observer) override { observer_ = &observer; }
  ibv_mtu path_mtu() const override { return path_.mtu; }
  Result<> can_accept(size_t private_size) const override;
  bool can_disconnect() const override;
  void accept(const Terms& ours) override;
  Result<> reject(std::span<const std::byte> private_data) override;
  Result<> confirm() override;
  Result<> assume_confirmed() override;
  void disconnect() override REQUIRES(worker_lock);

 private:
  void on_reply(const wire::ConnectReply& reply) override REQUIRES(worker_lock);
  void on_reply(const wire::ServiceReply& reply) override REQUIRES(worker_lock);
  void on_established() override REQUIRES(worker_lock);
  void on_rejected(const wire::Reject& reject) override REQUIRES(worker_lock);
  void on_unanswered(wire::Subject subject) override REQUIRES(worker_lock);
  void on_disconnected(bool timed_out) override REQUIRES(worker_lock);
  void on_time_wait_over() override REQUIRES(worker_lock);
  void run(Instant now) override REQUIRES(worker_lock);

  Result<> send_request() REQUIRES(worker_lock);
  bool try_again_soon();
  bool try_smaller_mtu();

  Observer* observer_ = nullptr;
  Path path_{};
  // Ours, until somebody is known to be listening.
  std::unique_ptr<wire::CmMessage::Body> request_;
  Backoff no_listener_;
  // The threads of an exiting program must not be woken by a disconnect that it did not ask for.
  bool is_muted_ = false;
};

}  // namespace farwire::cm
