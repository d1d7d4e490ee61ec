#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "core/device/device.hpp"
#include "transport/roce/endpoint.hpp"
#include "transport/roce/management_qp.hpp"
#include "worker/poll_policy.hpp"

namespace farwire::roce {

// Reaches any IP address, by RoCEv2 on a UDP socket. It joins the port on first need.
// Other users of this host are reached through a LocalPort.
class RoceTransport final : public core::Transport,
                            core::DatagramService,
                            Source,
                            Dispatcher::Sockets,
                            LocalPort::Handler {
 public:
  // Adds itself to the device.
  explicit RoceTransport(core::Device& device);
  ~RoceTransport() override { device_.network().unsubscribe(late_join_); }

  core::ManagementPort& management_port() { return management_; }

  // Once the device has joined one.
  void follow_fabric() REQUIRES(worker_lock);

  // For QP 1.
  Result<> join() REQUIRES(worker_lock);
  std::string obstacle() override;
  UdpPort& port() { return *port_; }

 private:
  Result<> start(host::Slot& slot) override REQUIRES(worker_lock);
  bool is_linked_to(host::SlotNumber slot) override REQUIRES(worker_lock) {
    return local_->is_linked_to(slot);
  }
  bool reaches(const core::Destination& destination) const override;
  Result<std::unique_ptr<core::Connection>> connect(core::QueuePair& qp,
                                                    const core::Destination& destination) override
      REQUIRES(worker_lock);
  Result<> expect_datagrams() override REQUIRES(worker_lock);
  Sent send_datagram(core::QueuePair& qp, core::SendRequest& request,
                     bool has_worker_lock) override;
  Result<> join_group(const host::IpAddress& group, unsigned interface_index) override;
  void leave_group(const host::IpAddress& group) noexcept override;
  Sent send_to_group(core::QueuePair& qp, core::SendRequest& request) override
      REQUIRES(worker_lock);
  bool poll() override REQUIRES(worker_lock);
  // No request completes before its packets have been taken in.
  void drain() override REQUIRES(worker_lock) {}
  void announce(Attention attention) override REQUIRES(worker_lock);

  void flush() override REQUIRES(worker_lock);
  void read_what_waits() override REQUIRES(worker_lock);

  void on_packet(const Received& received) override REQUIRES(worker_lock);
  void end_of_batch() override REQUIRES(worker_lock);
  void on_dropped(host::Drop cause) override { device_.counters().count(cause); }
  void on_path_error(const PathError& error) override REQUIRES(worker_lock);
  void on_link_lost(const LocalLink& link) override REQUIRES(worker_lock);

  Result<Route> route_to(const core::Destination& destination) const;
  std::shared_ptr<PeerWindow> peer_at(const host::IpAddress& address, const core::QueuePair& qp,
                                      size_t buffer_bytes);
  uint8_t least_used_outlet(const host::IpAddress& address) const;
  bool is_only_wire() const { return !device_.settings().has_shared_memory(); }
  bool may_use_udp() const { return device_.settings().has_roce(); }
  bool carries_datagrams() const;
  void join_for_datagrams(Instant now) REQUIRES(worker_lock);
  std::shared_ptr<LocalLink> datagram_link_to(host::SlotNumber slot) REQUIRES(worker_lock);
  void flush_ports();
  void warn_of_datagrams(const SystemError& error);
  Sent send_along(PacketSink& sink, const Route& route, core::QueuePair& qp,
                  core::SendRequest& request) REQUIRES(worker_lock);
  Endpoint* endpoint_of(core::QueuePair* qp) const;
  void cross_fabric(const Received& received) REQUIRES(worker_lock);
  void arrive(const Received& received) REQUIRES(worker_lock);
  bool take_packet(const Received& received) REQUIRES(worker_lock);
  bool take_datagram(std::span<core::QueuePair* const> qps, const Received& received);
  bool has_sent(const PathError& error) const REQUIRES(worker_lock);
  void choose_waking() REQUIRES(worker_lock);

  core::Device& device_;
  UdpPortJoiner joiner_;
  std::unique_ptr<UdpPort> port_;
  std::optional<LocalPort> local_;
  // Until when each slot is taken to be our own user's, which spares datagrams a call.
  std::map<host::SlotNumber, Instant> own_user_until_;
  bool is_link_down_ = false;
  bool expects_datagrams_ = false;
  std::set<host::IpAddress> unjoined_groups_;  // Until the host has a network.
  Timer<RoceTransport, &RoceTransport::join_for_datagrams> late_join_{device_.worker(), *this};
  std::optional<std::string> steering_fault_;
  std::map<std::pair<host::IpAddress, host::SlotNumber>, std::weak_ptr<PeerWindow>> peers_;
  Dispatcher dispatcher_{device_.worker(), *this};
  Instant last_batch_;
  wire::Psn datagram_psn_;
  bool warned_of_datagrams_ = false;
  SocketPolling polling_;
  ManagementQp management_;
};

}  // namespace farwire::roce
