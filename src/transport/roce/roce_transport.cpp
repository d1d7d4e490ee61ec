#include "transport/roce/roce_transport.hpp"

#include "core/device/fabric_port.hpp"
#include "host/udp_obstacles.hpp"
#include "transport/roce/datagrams.hpp"
#include "util/log.hpp"
#include "util/random.hpp"
#include "worker/wait.hpp"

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
    : device_(device),
      joiner_(device.worker(), device.settings().udp_port, *this, device.observer()),
      management_(device, *this) {
  device.add_transport(*this);
  device.add_datagram_service(*this);
  device.network().subscribe(late_join_);
  device.worker().add(*this);
}

Result<> RoceTransport::start(host::Slot& slot) {
  if (local_) return {};
  return local_
      .emplace(device_.worker(), std::move(slot.packet_listener),
               static_cast<LocalPort::Handler&>(*this), device_.settings())
      .start();
}

std::string RoceTransport::obstacle() {
  if (!steering_fault_) steering_fault_ = host::steering_fault();
  if (!steering_fault_->empty()) return *steering_fault_;
  return host::adapter_in_the_way(device_.port().identity()->interface_name,
                                  device_.settings().udp_port);
}

Result<> RoceTransport::join() {
  if (port_) return {};
  if (!may_use_udp())
    return fail(EOPNOTSUPP, "in a fabric that needs UDP, which --wire shm forbids");
  auto slot = device_.slot();
  if (!slot) return pass_on(slot);
  auto port = joiner_.try_join(*slot);
  if (!port) return pass_on(port);
  port_ = std::move(*port);
  port_->set_link_down(is_link_down_);
  if (!is_only_wire()) port_->keep_multicast_from_this_host();
  return {};
}

// Connections

bool RoceTransport::reaches(const core::Destination& destination) const {
  return !destination.gid.is_wildcard() && !destination.gid.is_multicast() &&
         (destination.local || may_use_udp());
}

Result<Route> RoceTransport::route_to(const core::Destination& destination) const {
  const auto identity = device_.port().identity();
  const host::PortIdentity::Gid& source = identity->gids[destination.source_gid_index];
  const host::IpAddress& address = destination.gid;
  Route route{source.ip, address, address.is_link_local() ? source.interface_index : 0,
              destination.traffic_class,
              destination.hop_limit > 1 ? destination.hop_limit : default_hop_limit};
  if (destination.local) {
    route.source = address;
  } else if (source.is_empty() || source.ip.is_ipv4() != address.is_ipv4()) {
    return fail(EINVAL, "GID {} is {}, which cannot reach {}", destination.source_gid_index,
                source.ip.text(), address.text());
  }
  return route;
}

Result<std::unique_ptr<core::Connection>> RoceTransport::connect(
    core::QueuePair& qp, const core::Destination& destination) {
  auto route = route_to(destination);
  if (!route) return pass_on(route);
  const host::SlotNumber slot = host::slot_of(qp.attributes().dest_qp_num);
  if (auto link = destination.local ? local_->link_to(slot) : nullptr) {
    return std::make_unique<Endpoint>(
        qp, *this, dispatcher_,
        Endpoint::Way{*link, *route, peer_at(destination.gid, qp, LocalPort::buffer_bytes), link});
  }
  if (!may_use_udp()) return core::make_dead_end(qp, "no process of this user has that QP");
  if (destination.local && !is_only_wire()) {
    return fail(EACCES, "it belongs to another user, whose process uses shared memory alone");
  }
  if (auto joined = join(); !joined) {
    if (joined.error().code != EADDRINUSE) return pass_on(joined);
    return core::make_dead_end(qp, joined.error().cause);
  }
  auto peer = peer_at(destination.gid, qp, port_->receive_buffer_bytes());
  route->outlet = peer->outlet;
  port_->open_outlet(*route);
  return std::make_unique<Endpoint>(qp, *this, dispatcher_,
                                    Endpoint::Way{*port_, *route, std::move(peer)});
}

// ECMP and receive-side scaling tell flows apart by their source ports. Peers at different
// addresses can share one.
uint8_t RoceTransport::least_used_outlet(const host::IpAddress& address) const {
  std::array<uint32_t, UdpPort::outlet_count> users{};
  for (auto at = peers_.lower_bound({address, {}});
       at != peers_.end() && at->first.first == address; ++at) {
    if (const auto peer = at->second.lock()) ++users[peer->outlet];
  }
  return static_cast<uint8_t>(std::ranges::min_element(users) - users.begin());
}

std::shared_ptr<PeerWindow> RoceTransport::peer_at(const host::IpAddress& address,
                                                   const core::QueuePair& qp, size_t buffer_bytes) {
  const std::pair key(address, host::slot_of(qp.attributes().dest_qp_num));
  if (auto known = peers_[key].lock()) return known;
  std::erase_if(peers_, [](const auto& entry) { return entry.second.expired(); });
  auto peer = std::make_shared<PeerWindow>(
      window_for(buffer_bytes, core::bytes_of(qp.attributes().path_mtu)));
  peer->outlet = least_used_outlet(address);
  peers_[key] = peer;
  return peer;
}

Endpoint* RoceTransport::endpoint_of(core::QueuePair* qp) const {
  return qp != nullptr ? static_cast<Endpoint*>(qp->connection_by(*this)) : nullptr;
}

// Datagrams

// Beside shared memory, the port stays unbound while nothing can come from another host.
bool RoceTransport::carries_datagrams() const {
  if (is_only_wire()) return true;
  if (!device_.settings().interfaces.empty()) {
    return !device_.port().identity()->address.ip.is_loopback();
  }
  return !device_.network().current()->has_only_loopback();
}

Result<> RoceTransport::expect_datagrams() {
  expects_datagrams_ = true;
  const auto joined = carries_datagrams() && may_use_udp() ? join() : Result<>();
  if (is_not_yet(joined)) return joined;
  if (!joined) warn_of_datagrams(joined.error());
  return {};
}

// After a change of the network.
void RoceTransport::join_for_datagrams(Instant now) {
  bool is_done = !expects_datagrams_ || expect_datagrams();
  for (const auto& group : std::exchange(unjoined_groups_, {})) {
    const unsigned interface = device_.port().identity()->interface_index;
    if (!is_not_yet(join_group(group, interface))) continue;
    unjoined_groups_.insert(group);
    is_done = false;
  }
  if (!is_done) late_join_.schedule(now + 2ms);
}

void RoceTransport::warn_of_datagrams(const SystemError& error) {
  if (std::exchange(warned_of_datagrams_, true)) return;
  warn("datagrams cannot travel by RoCEv2: {}", error.cause);
}

core::DatagramService::Sent RoceTransport::send_datagram(core::QueuePair& qp,
                                                         core::SendRequest& request,
                                                         bool has_worker_lock) {
  const core::Destination& destination = request.datagram.destination;
  if (!reaches(destination)) return Sent::out_of_reach;
  if (!has_worker_lock) return Sent::not_yet;
  assume_worker_lock();
  const auto route = route_to(destination);
  if (!route) return Sent::lost;
  if (destination.local) {
    const auto link = datagram_link_to(host::slot_of(request.datagram.qp_number));
    if (link && link->is_congested(Clock::now())) return Sent::not_yet;
    if (link) return send_along(*link, *route, qp, request);
    if (!is_only_wire()) return Sent::out_of_reach;
  }
  return port_ ? send_along(*port_, *route, qp, request) : Sent::lost;
}

std::shared_ptr<LocalLink> RoceTransport::datagram_link_to(host::SlotNumber slot) {
  const Instant now = Clock::now();
  Instant& own_until = own_user_until_[slot];
  if (now < own_until) return nullptr;
  auto link = local_->link_to(slot);
  if (!link && device_.settings().wire == Wire::roce)
    own_until = now + device_.worker().policy().trust_in_a_slots_user();
  return link;
}

core::DatagramService::Sent RoceTransport::send_along(PacketSink& sink, const Route& route,
                                                      core::QueuePair& qp,
                                                      core::SendRequest& request) {
  request.path = host::Path::roce;
  datagram_psn_ = datagram_psn_ + 1;
  if (!add_datagram(sink, route, qp, request, datagram_psn_)) return Sent::bad_buffer;
  flush();
  return Sent::yes;
}

bool RoceTransport::take_datagram(std::span<core::QueuePair* const> qps, const Received& received) {
  // The port would not take it. Delivered, it would overrun the receive and break the QP.
  if (received.packet.payload.size() > device_.port().mtu_bytes()) return false;
  for (core::QueuePair* qp : qps) {
    const Lock lock(qp->lock());
    deliver_datagram(*qp, received);
  }
  return true;
}

// Beside shared memory, a failure here leaves the group working within the host.
Result<> RoceTransport::join_group(const host::IpAddress& group, unsigned interface_index) {
  if (!carries_datagrams()) {
    unjoined_groups_.insert(group);
    return {};
  }
  auto joined = check_group_route(group, interface_index)
                    .and_then([&]() REQUIRES(worker_lock) { return join(); })
                    .and_then([&]() REQUIRES(worker_lock) {
                      return port_->join_group(group, interface_index);
                    });
  if (joined || is_not_yet(joined) || is_only_wire() || joined.error().code == EMFILE)
    return joined;
  warn_of_datagrams(joined.error());
  return {};
}

void RoceTransport::leave_group(const host::IpAddress& group) noexcept {
  unjoined_groups_.erase(group);
  if (port_) port_->leave_group(group);
}

core::DatagramService::Sent RoceTransport::send_to_group(core::QueuePair& qp,
                                                         core::SendRequest& request) {
  if (!port_ || !carries_datagrams()) return Sent::lost;
  const auto route = route_to_group(*device_.port().identity(), request.datagram.destination);
  if (route) return send_along(*port_, *route, qp, request);
  warn_of_datagrams(route.error());
  return Sent::lost;
}

// Arrivals

void RoceTransport::follow_fabric() {
  core::FabricPort& fabric = *device_.fabric();
  const auto follow = [this, &fabric] {
    is_link_down_ = fabric.plan().is_down(fabric.end());
    if (port_) port_->set_link_down(is_link_down_);
  };
  fabric.subscribe(follow);
  follow();
}

void RoceTransport::on_packet(const Received& received) {
  if (device_.fabric() != nullptr) [[unlikely]] {
    return cross_fabric(received);
  }
  arrive(received);
}

// The connector sees to the CM's messages, since it knows their ports.
[[gnu::noinline]] void RoceTransport::cross_fabric(const Received& received) {
  core::FabricPort& fabric = *device_.fabric();
  const wire::Headers& headers = received.packet.headers;
  // The UDP port applies --fault to its own packets.
  core::Observer* observer = received.local_sender ? device_.observer() : nullptr;
  if (headers.destination_qp == wire::management_qp ||
      (fabric.plan().is_empty() && observer == nullptr)) {
    return arrive(received);
  }
  const core::QueuePair* qp = device_.find_qp(headers.destination_qp);
  const bool is_connected = headers.service != wire::Service::ud && qp != nullptr;
  const uint32_t sender = is_connected ? qp->attributes().dest_qp_num : headers.source_qp;
  auto fate =
      fabric.fate_of(fabric.member_at(received.route.source, host::slot_of(sender)), fabric.end());
  if (observer != nullptr) {
    const auto injected = observer->fate_of_packet(received.size);
    fate.copies *= injected.flipped_bit ? 0 : injected.copies;
    fate.delay += injected.delay;
  }
  std::function<void()> deliver = [&]() REQUIRES(worker_lock) { arrive(received); };
  if (fate.delay != Duration{}) {
    const auto payload = received.packet.payload;
    deliver = [this, received, kept = std::vector(payload.begin(), payload.end())]()
                  REQUIRES(worker_lock) {
                    Received late = received;
                    late.packet.payload = kept;
                    arrive(late);
                    end_of_batch();
                  };
  }
  if (!fabric.carry(fate, deliver)) on_dropped(host::Drop::injected);
}

void RoceTransport::arrive(const Received& received) {
  dispatcher_.begin_batch();
  if (!take_packet(received)) on_dropped(host::Drop::stray);
}

bool RoceTransport::take_packet(const Received& received) {
  const wire::Headers& headers = received.packet.headers;
  constexpr uint16_t full_member = 0x8000;
  if ((headers.partition_key | full_member) != host::PortIdentity::pkey) return false;
  if (headers.destination_qp == wire::management_qp) {
    return !received.local_sender && management_.take(received);
  }

  core::QueuePair* qp = device_.find_qp(headers.destination_qp);
  if (headers.service == wire::Service::ud) {
    // Another user writes the addresses itself, and must not pass for another host.
    core::HostNetwork& network = device_.network();
    if (received.local_sender &&
        !(network.owns(received.route.source) && network.owns(received.route.destination))) {
      return false;
    }
    if (qp != nullptr) return take_datagram({&qp, 1}, received);
    const host::IpAddress& group = received.route.destination;
    return group.is_multicast() && take_datagram(device_.groups().members(group), received);
  }
  if (completes_a_receive(headers)) device_.worker().set_owes_answers(true);
  Endpoint* endpoint = endpoint_of(qp);
  if (endpoint == nullptr || !dispatcher_.deliver(*endpoint, received)) return false;
  if (is_one_sided(headers)) polling_.note_one_sided(dispatcher_.begin_batch());
  return true;
}

void RoceTransport::end_of_batch() {
  if (!dispatcher_.has_batch()) return;
  const Instant now = dispatcher_.begin_batch();
  dispatcher_.end_batch();
  flush_ports();
  device_.worker().set_owes_answers(false);
  last_batch_ = now;
  polling_.end_of_batch(now);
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

void RoceTransport::on_link_lost(const LocalLink& link) {
  for (core::QueuePair* qp : device_.qps()) {
    if (Endpoint* endpoint = endpoint_of(qp)) endpoint->on_link_lost(link);
  }
}

// Who watches the socket

void RoceTransport::flush_ports() {
  if (port_) port_->flush();
  local_->flush();
}

void RoceTransport::flush() {
  flush_ports();
  polling_.note_traffic();
  choose_waking();
}

void RoceTransport::read_what_waits() {
  constexpr int most_batches = 16;
  for (int count = 0; count < most_batches && port_ && port_->poll();) ++count;
}

void RoceTransport::announce(Attention attention) {
  polling_.announce(attention, device_.worker().is_contested());
  choose_waking();
}

void RoceTransport::choose_waking() {
  if (const auto wakes = polling_.wakes(); wakes && port_) port_->set_waking(*wakes);
}

bool RoceTransport::poll() {
  if (!polling_.begin_poll() || !port_) return false;
  if (port_->poll()) {
    device_.worker().note_work_since(last_batch_);
    return true;
  }
  polling_.note_empty_poll();
  choose_waking();
  return false;
}

}  // namespace farwire::roce
