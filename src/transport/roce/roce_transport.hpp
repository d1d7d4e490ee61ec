#pragma once

#include <map>
#include <memory>
#include <vector>

#include "core/device.hpp"
#include "core/lookout.hpp"
#include "transport/roce/endpoint.hpp"
#include "transport/roce/management_qp.hpp"

namespace farwire::roce {

// Reaches any IP address, by RoCEv2 on a UDP socket. It joins the port on first need.
class RoceTransport final : public core::Transport, core::Source, core::Task, UdpPort::Handler {
 public:
  // Adds itself to the device. It must last as long as the process.
  explicit RoceTransport(core::Device& device);

  core::ManagementPort& management_port() { return management_; }

  // For endpoints and QP 1, which hold the engine lock.
  Result<> join();
  UdpPort& port() { return *port_; }
  void flush();
  // With no QP's lock held.
  void read_what_waits();
  void note_waiters(const std::shared_ptr<Neighbour>& peer);
  void serve_waiters_soon() { schedule_now(); }
  void forget(Endpoint& endpoint);

 private:
  Result<> start(const host::Slot& /*slot*/) override { return {}; }
  bool reaches(const core::Destination& destination) const override;
  Result<std::unique_ptr<core::Connection>> connect(core::QueuePair& qp,
                                                    const core::Destination& destination) override;
  void expect_datagrams() override;
  Sent send_datagram(core::QueuePair& qp, core::SendRequest& request, bool engine_locked) override;
  Result<> join_group(const host::IpAddress& group, unsigned interface_index) override;
  void leave_group(const host::IpAddress& group) noexcept override;
  Sent send_to_group(core::QueuePair& qp, core::SendRequest& request) override;
  bool poll() override;
  // No request completes before its packets have been taken in.
  void drain() override {}
  void announce(core::Attention attention) override;
  void on_thread_start() override {}
  void run(Instant now) override;

  void on_packet(const Received& received) override;
  void end_of_batch() override;
  void on_dropped(host::Drop cause) override { device_.counters().count(cause); }
  void on_path_error(const PathError& error) override;

  Result<Route> route_to(const core::Destination& destination) const;
  std::shared_ptr<Neighbour> peer_at(const host::IpAddress& address, const core::QueuePair& qp);
  bool is_only_wire() const { return device_.settings().wire == Wire::roce; }
  bool carries_datagrams() const {
    return is_only_wire() || !device_.identity().gids[0].ip.is_loopback();
  }
  void warn_of_datagrams(const Error& error);
  Sent send_along(const Route& route, core::QueuePair& qp, core::SendRequest& request);
  Endpoint* endpoint_of(core::QueuePair* qp) const;
  bool take_packet(const Received& received);
  bool take_datagram(std::span<core::QueuePair* const> qps, const Received& received);
  bool has_sent(const PathError& error) const;
  void serve_waiters(Instant now);
  void choose_waking();

  core::Device& device_;
  std::unique_ptr<UdpPort> port_;
  std::map<std::pair<host::IpAddress, host::SlotNumber>, std::weak_ptr<Neighbour>> peers_;
  std::vector<std::shared_ptr<Neighbour>> crowded_;  // Those with QPs that wait for the window.
  std::vector<Endpoint*> batch_;
  std::optional<Instant> batch_time_;
  Instant last_batch_;
  wire::Psn datagram_psn_;
  bool warned_of_datagrams_ = false;
  core::Lookout lookout_;
  ManagementQp management_;
};

}  // namespace farwire::roce
