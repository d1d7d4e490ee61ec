#include "transport/roce/roce_transport.hpp"

#include "base/log.hpp"
#include "base/random.hpp"
#include "transport/roce/datagrams.hpp"

namespace farwire::roce {
namespace {

// The peer's buffer is probably like ours. The kernel charges a packet for more than its bytes.
uint32_t window_for(size_t buffer_bytes, uint32_t mtu) {
  constexpr size_t overhead = 1280;
  constexpr size_t most = 1024;
  return static_cast<uint32_t>(std::min(buffer_bytes / (mtu + overhead), most));
}

bool completes_a_receive(const wire::Headers& headers) {
  return headers.last && (headers.verb == wire::Verb::send || headers.has_immediate);
}

bool is_one_sided(const wire::Headers& headers) {
  return (headers.verb == wire::Verb::write && !headers.has_immediate && headers.last) ||
         headers.verb == wire::Verb::read || headers.verb == wire::Verb::compare_swap ||
         headers.verb == wire::Verb::fetch_add;
}

}  // namespace

RoceTransport::RoceTransport(core::Device& device)
    : Task(device.progress()), device_(device), management_(device, *this) {
  device.add(*this);
  device.progress().add(*this);
}

Result<> RoceTransport::join() {
  if (port_) return {};
  auto slot = device_.slot();
  if (!slot) return pass_on(slot);
  auto port = UdpPort::join(device_.progress(), device_.settings().udp_port, *slot, *this,
                            device_.observer());
  if (!port) return pass_on(port);
  port_ = std::move(*port);
  if (!is_only_wire()) port_->keep_multicast_from_this_host();
  return {};
}

// Connections

bool RoceTransport::reaches(const core::Destination& destination) const {
  return !destination.gid.is_wildcard() && !destination.gid.is_multicast();
}

Result<Route> RoceTransport::route_to(const core::Destination& destination) const {
  const host::PortIdentity::Gid& source = device_.identity().gids[destination.source_gid_index];
  const host::IpAddress& address = destination.gid;
  Route route{source.ip, address, address.is_link_local() ? source.interface_index : 0,
              destination.traffic_class,
              destination.hop_limit > 1 ? destination.hop_limit : default_hop_limit};
  if (destination.local) {
    route.source = address;
  } else if (source.ip.is_ipv4() != address.is_ipv4()) {
    return fail(EINVAL, "GID {} is {}, which cannot reach {}", destination.source_gid_index,
                source.ip.text(), address.text());
  }
  return route;
}

Result<std::unique_ptr<core::Connection>> RoceTransport::connect(
    core::QueuePair& qp, const core::Destination& destination) {
  auto route = route_to(destination);
  if (!route) return pass_on(route);
  if (auto joined = join(); !joined) {
    if (joined.error().code != EADDRINUSE) return pass_on(joined);
    return core::make_dead_end(qp, joined.error().cause);
  }
  return std::make_unique<Endpoint>(qp, *this, *route, peer_at(destination.gid, qp));
}

std::shared_ptr<Neighbour> RoceTransport::peer_at(const host::IpAddress& address,
                                                  const core::QueuePair& qp) {
  const std::pair key(address, host::slot_of(qp.attributes().dest_qp_num));
  if (auto known = peers_[key].lock()) return known;
  std::erase_if(peers_, [](const auto& entry) { return entry.second.expired(); });
  auto peer = std::make_shared<Neighbour>(
      window_for(port_->receive_buffer_bytes(), core::bytes_of(qp.attributes().path_mtu)));
  peers_[key] = peer;
  return peer;
}

Endpoint* RoceTransport::endpoint_of(core::QueuePair* qp) const {
  return qp != nullptr ? static_cast<Endpoint*>(qp->connection_by(*this)) : nullptr;
}

void RoceTransport::forget(Endpoint& endpoint) {
  std::erase(batch_, &endpoint);
  if (!crowded_.empty()) serve_waiters_soon();
}

void RoceTransport::note_waiters(const std::shared_ptr<Neighbour>& peer) {
  if (std::find(crowded_.begin(), crowded_.end(), peer) == crowded_.end()) crowded_.push_back(peer);
  if (peer->flow.allowance() != 0 && !batch_time_) serve_waiters_soon();
}

void RoceTransport::serve_waiters(Instant now) {
  constexpr int turns_per_round = 4;
  bool has_more = false;
  for (size_t index = 0; index < crowded_.size(); ++index) {
    Neighbour& peer = *crowded_[index];
    const auto can_serve = [&] { return !peer.waiting.empty() && peer.flow.allowance() != 0; };
    for (int turn = 0; turn < turns_per_round && can_serve(); ++turn) {
      Endpoint* next = peer.waiting.front();
      peer.waiting.pop_front();
      next->take_turn(now);
    }
    has_more |= can_serve();
  }
  std::erase_if(crowded_, [](const auto& peer) { return peer->waiting.empty(); });
  if (has_more) serve_waiters_soon();
}

// Datagrams

void RoceTransport::expect_datagrams() {
  if (!carries_datagrams()) return;
  if (const auto joined = join(); !joined) warn_of_datagrams(joined.error());
}

void RoceTransport::warn_of_datagrams(const Error& error) {
  if (std::exchange(warned_of_datagrams_, true)) return;
  warn("datagrams cannot travel by RoCEv2: {}", error.cause);
}

core::Transport::Sent RoceTransport::send_datagram(core::QueuePair& qp, core::SendRequest& request,
                                                   bool engine_locked) {
  // Against the order of the locks, so it must not wait.
  std::unique_lock borrowed(device_.engine_lock(), std::defer_lock);
  if (!engine_locked) {
    if (!device_.engine_lock().try_lock_without_waiting()) return Sent::not_yet;
    borrowed = std::unique_lock(device_.engine_lock(), std::adopt_lock);
  }
  const auto route = route_to(request.datagram.destination);
  return route && port_ ? send_along(*route, qp, request) : Sent::lost;
}

core::Transport::Sent RoceTransport::send_along(const Route& route, core::QueuePair& qp,
                                                core::SendRequest& request) {
  request.path = host::Path::roce;
  datagram_psn_ = datagram_psn_ + 1;
  if (!add_datagram(*port_, route, qp, request, datagram_psn_)) return Sent::bad_buffer;
  flush();
  return Sent::yes;
}

bool RoceTransport::take_datagram(std::span<core::QueuePair* const> qps, const Received& received) {
  // The port would not take it. Delivered, it would overrun the receive and break the QP.
  if (received.packet.payload.size() > device_.identity().mtu) return false;
  for (core::QueuePair* qp : qps) {
    const Lock lock(qp->lock());
    deliver_datagram(*qp, received);
  }
  return true;
}

// Beside shared memory, a failure here leaves the group working within the host.
Result<> RoceTransport::join_group(const host::IpAddress& group, unsigned interface_index) {
  if (!carries_datagrams()) return {};
  auto joined =
      check_group_route(group, interface_index).and_then([&] { return join(); }).and_then([&] {
        return port_->join_group(group, interface_index);
      });
  if (joined || is_only_wire() || joined.error().code == EMFILE) return joined;
  warn_of_datagrams(joined.error());
  return {};
}

void RoceTransport::leave_group(const host::IpAddress& group) noexcept {
  if (port_) port_->leave_group(group);
}

core::Transport::Sent RoceTransport::send_to_group(core::QueuePair& qp,
                                                   core::SendRequest& request) {
  if (!port_ || !carries_datagrams()) return Sent::lost;
  const auto route = route_to_group(device_.identity(), request.datagram.destination);
  if (route) return send_along(*route, qp, request);
  warn_of_datagrams(route.error());
  return Sent::lost;
}

void RoceTransport::run(Instant now) {
  serve_waiters(now);
  port_->flush();
}

// Arrivals

void RoceTransport::on_packet(const Received& received) {
  if (!batch_time_) batch_time_ = Clock::now();
  if (!take_packet(received)) on_dropped(host::Drop::stray);
}

bool RoceTransport::take_packet(const Received& received) {
  const wire::Headers& headers = received.packet.headers;
  constexpr uint16_t full_member = 0x8000;
  if ((headers.partition_key | full_member) != host::PortIdentity::pkey) return false;
  if (headers.destination_qp == wire::management_qp) return management_.take(received);

  core::QueuePair* qp = device_.find_qp(headers.destination_qp);
  if (headers.service == wire::Service::ud) {
    if (qp != nullptr) return take_datagram({&qp, 1}, received);
    const host::IpAddress& group = received.route.destination;
    return group.is_multicast() && take_datagram(device_.groups().members(group), received);
  }
  if (completes_a_receive(headers)) device_.progress().set_owes_answers(true);
  Endpoint* endpoint = endpoint_of(qp);
  if (endpoint == nullptr || !endpoint->on_packet(*batch_time_, received)) return false;
  if (!endpoint->is_in_batch) batch_.push_back(endpoint);
  endpoint->is_in_batch = true;
  if (is_one_sided(headers)) lookout_.note_one_sided(*batch_time_);
  return true;
}

void RoceTransport::end_of_batch() {
  if (!batch_time_) return;
  const Instant now = *batch_time_;
  // A program that has seen a Write in its memory may have posted its reply already, on any QP.
  // The ACKs go first, so that the peer's Write completes before that reply arrives.
  for (Endpoint* endpoint : batch_) endpoint->answer(now);
  for (Endpoint* endpoint : batch_) {
    endpoint->is_in_batch = false;
    endpoint->send_more(now);
  }
  batch_.clear();
  if (!crowded_.empty()) serve_waiters(now);
  port_->flush();
  device_.progress().set_owes_answers(false);
  batch_time_.reset();
  last_batch_ = now;
  lookout_.end_of_batch(now);
  choose_waking();
}

bool RoceTransport::has_sent(const PathError& error) const {
  const Instant now = Clock::now();
  if (error.destination_qp == wire::management_qp) return management_.has_sent(now, error);
  return std::ranges::any_of(device_.qps(), [&](core::QueuePair* qp) {
    Endpoint* endpoint = endpoint_of(qp);
    return endpoint != nullptr && endpoint->has_sent(now, error);
  });
}

void RoceTransport::on_path_error(const PathError& error) {
  if (error.quote && !has_sent(error)) return;
  for (core::QueuePair* qp : device_.qps()) {
    if (Endpoint* endpoint = endpoint_of(qp)) endpoint->on_path_error(error);
  }
  if (error.code == ECONNREFUSED) management_.on_port_unreachable(error.destination);
}

// Who watches the socket

void RoceTransport::flush() {
  port_->flush();
  lookout_.note_traffic();
  choose_waking();
}

void RoceTransport::read_what_waits() {
  constexpr int most_batches = 16;
  for (int count = 0; count < most_batches && port_->poll();) ++count;
}

void RoceTransport::announce(core::Attention attention) {
  lookout_.announce(attention);
  if (port_) choose_waking();
}

void RoceTransport::choose_waking() {
  if (const auto wakes = lookout_.wakes()) port_->set_waking(*wakes);
}

bool RoceTransport::poll() {
  if (!lookout_.begin_poll()) return false;
  if (port_->poll()) {
    device_.progress().note_work_since(last_batch_);
    return true;
  }
  lookout_.note_empty_poll();
  choose_waking();
  return false;
}

}  // namespace farwire::roce
