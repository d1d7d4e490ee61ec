#pragma once

#include "bare_qp.hpp"
#include "transport/roce/endpoint.hpp"

namespace farwire::roce::simulated {

using farwire::simulated::BareQp;
using farwire::simulated::Bytes;
using farwire::simulated::Extent;
using farwire::simulated::QpOptions;
using farwire::simulated::Request;
using farwire::simulated::sim_time;

// What the QPs of one process share, in place of a RoceTransport. All hosts have one worker.
class Host final : Dispatcher::Sockets {
 public:
  explicit Host(uint32_t max_window) : window(std::make_shared<PeerWindow>(max_window)) {}

  // Ends the batch of packets that its stations have taken, and runs all timers that are due.
  void step();
  Instant deadline() const { return device_->worker().next_due(); }

 private:
  void flush() override { ++system_calls; }
  void read_what_waits() override {}
  std::string obstacle() override { return {}; }

  std::shared_ptr<core::Device> device_ = BareQp::shared_device();

 public:
  size_t system_calls = 0;
  std::shared_ptr<PeerWindow> window;
  Dispatcher dispatcher{device_->worker(), *this};
};

// A QP with a RoCEv2 endpoint, which has an outbox in place of a socket.
class Station final : public BareQp, PacketSink {
 public:
  Station(const QpOptions& options, Host& host) : BareQp(options), host_(host) {}
  ~Station() override { destroy_objects(); }

  // Takes the QP to RTS.
  void connect(const Station& peer);

  // The network's side.
  void take(const wire::Packet& packet, bool congestion_experienced = false);
  // Whole UDP payloads, with zeros for their ICRCs.
  std::vector<Bytes> take_outbox() { return std::exchange(outbox_, {}); }

  Session& session() const { return endpoint().session(); }

 private:
  std::span<std::byte> add(const Route& route, const wire::Headers& headers,
                           size_t payload_size) override;
  void take_back() override { outbox_.pop_back(); }
  Endpoint& endpoint() const { return static_cast<Endpoint&>(qp().connection()); }

  Host& host_;
  std::vector<Bytes> outbox_;
};

}  // namespace farwire::roce::simulated
