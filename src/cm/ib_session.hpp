#pragma once

#include <memory>
#include <optional>

#include "base/backoff.hpp"
#include "cm/exchange.hpp"
#include "cm/ib_connector.hpp"

namespace farwire::cm {

// Drives one Exchange: translates between its messages and rdma_cm's terms, and gives it a carrier
// and the time.
class IbSession final : public Session, Exchange::Owner, core::Task {
 public:
  explicit IbSession(IbConnector& connector);
  ~IbSession() override;

  Result<> connect(const Path& path, const Terms& ours);
  void take_request(std::shared_ptr<Carrier> carrier, const wire::CmMessage& request,
                    const Path& path);
  void on_message(const wire::CmMessage& message);
  void on_peer_lost();

  wire::CommunicationId id() const { return exchange_.id(); }
  wire::CommunicationId peer_id() const { return exchange_.peer_id(); }
  const Carrier* carrier() const { return carrier_.get(); }

  void observe(Observer& observer) override { observer_ = &observer; }
  Result<> can_accept(size_t private_size) const override;
  bool can_disconnect() const override;
  void accept(const Terms& ours) override;
  Result<> reject(std::span<const std::byte> private_data) override;
  Result<> confirm() override;
  Result<> assume_confirmed() override;
  void disconnect() override;

 private:
  void send(const wire::CmMessage& message) override { carrier_->send(message); }
  void on_reply(const wire::ConnectReply& reply) override;
  void on_reply(const wire::ServiceReply& reply) override;
  void on_established() override;
  void on_rejected(const wire::Reject& reject) override;
  void on_disconnected(bool timed_out) override;
  void on_time_wait_over() override;
  void run(Instant now) override;

  Result<> send_request();
  bool try_again_soon();

  IbConnector& connector_;
  Exchange exchange_;
  Observer* observer_ = nullptr;
  std::shared_ptr<Carrier> carrier_;
  Path path_{};
  // Ours, until somebody is known to be listening.
  std::unique_ptr<wire::CmMessage::Body> request_;
  Backoff no_listener_;
};

struct IncomingRequest {
  Path path;
  Terms terms;  // Its private data points into the message.
};

// Empty unless the message is a request in rdma_cm's form.
std::optional<IncomingRequest> read_request(const wire::CmMessage& message);

}  // namespace farwire::cm
