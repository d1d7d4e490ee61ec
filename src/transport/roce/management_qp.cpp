#include "transport/roce/management_qp.hpp"

#include "transport/roce/roce_transport.hpp"
#include "util/random.hpp"

namespace farwire::roce {
namespace {

constexpr size_t most_queued = 1024;

}  // namespace

Result<host::SlotNumber> ManagementQp::open(ManagementPort::Receiver& receiver) {
  manager_ = &receiver;
  return transport_.join().and_then([&]() REQUIRES(worker_lock) { return device_.slot(); });
}

Result<std::unique_ptr<core::ManagementPort::Claim>> ManagementQp::claim_service(
    uint64_t service_id, const host::IpAddress& address) {
  return transport_.port().claim_service(service_id, address);
}

std::string ManagementQp::obstacle() { return transport_.obstacle(); }

void ManagementQp::send(const Peer& peer, std::span<const std::byte> mad) {
  const wire::Psn psn(static_cast<uint32_t>(random_bits()));
  sent_.note_sent(Clock::now(), peer.remote, psn);
  const wire::Headers headers{.service = wire::Service::ud,
                              .verb = wire::Verb::send,
                              .destination_qp = wire::management_qp,
                              .psn = psn,
                              .queue_key = wire::management_key,
                              .source_qp = wire::management_qp};
  const Route route{peer.local, peer.remote, peer.scope, 0, default_hop_limit};
  std::ranges::copy(mad, transport_.port().add(route, headers, mad.size()).begin());
  transport_.port().flush();
}

bool ManagementQp::take(const Received& received) {
  const wire::Packet& packet = received.packet;
  if (packet.headers.service != wire::Service::ud ||
      packet.headers.queue_key != wire::management_key ||
      packet.payload.size() != wire::CmMessage::size || manager_ == nullptr ||
      arrived_.size() >= most_queued) {
    return false;
  }
  const Route& route = received.route;
  sent_.note_heard(route.source);
  Mad& mad = arrived_.emplace_back();
  mad.peer = {route.destination, route.source, route.source.is_link_local() ? route.scope : 0};
  std::ranges::copy(packet.payload, mad.bytes.begin());
  schedule_now();
  return true;
}

void ManagementQp::on_port_unreachable(const host::IpAddress& remote) {
  if (manager_ == nullptr || closed_ports_.size() >= most_queued) return;
  closed_ports_.push_back(remote);
  schedule_now();
}

void ManagementQp::run(Instant /*now*/) {
  for (; !arrived_.empty(); arrived_.pop_front()) {
    manager_->on_mad(arrived_.front().peer, arrived_.front().bytes);
  }
  for (const auto& remote : std::exchange(closed_ports_, {})) manager_->on_port_unreachable(remote);
}

}  // namespace farwire::roce
