#include "cm/ib_connector.hpp"

#include "base/log.hpp"
#include "base/random.hpp"
#include "cm/ib_request.hpp"
#include "cm/ib_session.hpp"
#include "cm/local_carrier.hpp"
#include "core/attributes.hpp"

namespace farwire::cm {
namespace {

using State = Exchange::State;

constexpr size_t most_lingering = 1024;
constexpr unsigned id_bits_within_slot = host::qp_bits_within_slot + 8;
// About a second, after which Linux asks again.
constexpr uint8_t full_backlog_timeout = 18;

}  // namespace

IbConnector::IbConnector(core::Device& device, core::ManagementPort* network) : device_(device) {
  if (network != nullptr) {
    remote_hosts_.emplace(device, *network, static_cast<RemoteHosts::Receiver&>(*this));
  }
}

Result<Route> IbConnector::route(const host::SocketAddress& local,
                                 const host::SocketAddress& remote) {
  if (!remote_hosts_) {
    return fail(EHOSTUNREACH, "{}", device_.why_unreachable({.gid = remote.ip, .global = true}));
  }
  return remote_hosts_->route(
      {local.ip, remote.ip, remote.scope != 0 ? remote.scope : local.scope});
}

Result<std::unique_ptr<Port>> IbConnector::bind(const host::SocketAddress& address,
                                                const PortUse& use) {
  auto port = std::make_unique<IbPort>(
      *this, ports_,
      host::Binding{static_cast<uint16_t>(use.space), address.ip, address.port, use.ipv6_only});
  if (auto taken = port->take(use); !taken) return pass_on(taken);
  return port;
}

Result<> IbConnector::open_network() {
  if (auto opened = remote_hosts_->open(); !opened || farewell_) return opened;
  auto farewell = Farewell::create(device_.progress(), *this);
  if (!farewell) return pass_on(farewell);
  farewell_ = std::move(*farewell);
  return {};
}

Result<std::unique_ptr<Listener>> IbConnector::listen(const host::Binding& binding,
                                                      const host::PortClaim& claim,
                                                      Listener::Observer& observer) {
  if (auto started = device_.progress().start(); !started) return pass_on(started);
  auto sockets = claim.listen();
  if (!sockets) return pass_on(sockets);
  auto listener = std::make_unique<IbListener>(*this, binding, observer, std::move(*sockets));
  if (auto started = listener->start(); !started) return pass_on(started);
  if (!remote_hosts_ || binding.ip.is_loopback() ||
      has_only_loopback(device_.network_knowing(binding.ip))) {
    return listener;
  }
  const auto claimed = open_network().and_then([&] { return listener->claim(*remote_hosts_); });
  if (!claimed && !std::exchange(has_warned_of_network_, true)) {
    warn("other hosts cannot reach the listener on port {}: {}", binding.port,
         claimed.error().cause);
  }
  return listener;
}

void IbConnector::adopt(host::LocalSocket caller) {
  auto carrier = LocalCarrier::create(device_.progress(), std::move(caller), *this);
  if (carrier) incoming_.insert(std::move(*carrier));
}

Result<std::unique_ptr<Session>> IbConnector::connect(const Path& path, const Terms& ours,
                                                      Session::Observer& observer) {
  if (auto started = device_.progress().start(); !started) return pass_on(started);
  if (auto opened = path.is_remote ? open_network() : Result<>(); !opened) {
    warn("cannot connect to {}: {}", path.remote.text(), opened.error().cause);
    // As an event, since programs such as rping wait for one whatever the call returns.
    observer.on_event(RDMA_CM_EVENT_UNREACHABLE, -opened.error().code, {});
    return std::make_unique<IbSession>(*this, false);
  }
  auto session = std::make_unique<IbSession>(*this, path.is_remote);
  session->observe(observer);
  if (auto started = session->connect(path, ours); !started) return pass_on(started);
  return session;
}

wire::CommunicationId IbConnector::unused_id(bool is_remote) const {
  for (;;) {
    auto bits = static_cast<uint32_t>(random_bits());
    if (is_remote) {
      bits = static_cast<uint32_t>(remote_hosts_->slot()) << id_bits_within_slot |
             bits >> (32 - id_bits_within_slot);
    }
    const wire::CommunicationId id{bits};
    if (bits != 0 && !parties_.contains(id)) return id;
  }
}

void IbConnector::add(Party& party) {
  if (party.request_key()) passive_parties_[*party.request_key()] = &party;
  parties_[party.id()] = &party;
  if (party.is_remote()) remote_hosts_->keep_probing();
}

void IbConnector::remove(Party& party) {
  const auto erase = [&](auto& map, const auto& key) {
    const auto found = map.find(key);
    if (found != map.end() && found->second == &party) map.erase(found);
  };
  erase(parties_, party.id());
  if (party.request_key()) erase(passive_parties_, *party.request_key());
}

void IbConnector::keep_remnant_of(const Party& party) {
  if (party.state() == State::disconnect_sent) {
    Remnant::append(disconnecting_, core::limits::queue_pairs, party);
  } else {
    Remnant::append(lingering_, most_lingering, party);
  }
}

Result<std::shared_ptr<Carrier>> IbConnector::carrier_for(const Path& path, bool fresh) {
  if (path.is_remote) {
    return remote_hosts_->carrier_to({path.local.ip, path.remote.ip, path.remote.scope});
  }
  const PortKey key{path.space, path.remote.ip, path.remote.port};
  if (const auto known = outgoing_.find(key); known != outgoing_.end() && !fresh) {
    if (auto carrier = known->second.lock()) return carrier;
  }
  std::erase_if(outgoing_, [](const auto& entry) { return entry.second.expired(); });
  auto socket = host::connect_to_port(path.space, path.remote.ip, path.remote.port);
  if (!socket) return pass_on(socket);
  auto carrier = LocalCarrier::create(device_.progress(), std::move(*socket), *this);
  if (carrier) outgoing_[key] = *carrier;
  return carrier;
}

Party* IbConnector::party_for(const Carrier& carrier, const wire::CmMessage& message) const {
  // A peer that has had no reply yet knows no id of ours.
  if (message.to == wire::CommunicationId{}) {
    const auto found = passive_parties_.find({&carrier, message.from, message.transaction});
    return found != passive_parties_.end() ? found->second : nullptr;
  }
  const auto found = parties_.find(message.to);
  return found != parties_.end() && found->second->carrier() == &carrier ? found->second : nullptr;
}

bool IbConnector::deliver(Carrier& carrier, const wire::CmMessage& message) {
  if (Party* party = party_for(carrier, message)) {
    party->on_message(message);
    return true;
  }
  if (const auto answer = answer_to_stray(message)) carrier.send(*answer);
  return !std::holds_alternative<wire::ConnectRequest>(message.body) &&
         !std::holds_alternative<wire::ServiceRequest>(message.body);
}

IbListener* IbConnector::listener_for(const std::optional<IncomingRequest>& request) const {
  if (!request) return nullptr;
  const auto found = std::find_if(listeners_.begin(), listeners_.end(),
                                  [&](const auto* known) { return known->serves(request->path); });
  return found != listeners_.end() ? *found : nullptr;
}

void IbConnector::start_session(IbListener& listener, Carrier& carrier,
                                const wire::CmMessage& message, const IncomingRequest& request) {
  auto session = std::make_unique<IbSession>(*this, request.path.is_remote);
  session->take_request(carrier.shared_from_this(), message, request.path);
  listener.observer().on_request(std::move(session), request.path, request.terms);
}

void IbConnector::on_message(Carrier& carrier, const wire::CmMessage& message) {
  if (deliver(carrier, message)) return;
  const auto request = read_request(message, core::port_mtu(device_));
  IbListener* listener = listener_for(request);
  if (listener == nullptr) return carrier.send(no_such_service(message));
  start_session(*listener, carrier, message, *request);
}

// Nothing is kept of a request that is not taken.
void IbConnector::on_message(RemoteCarrier& carrier, const wire::CmMessage& message) {
  if (deliver(carrier, message)) return;
  auto request = read_request(message, core::port_mtu(device_));
  IbListener* listener = listener_for(request);
  const auto& peer = carrier.peer();
  // Other addresses than the packet's would reach a loopback listener, or aim a QP at a third host.
  if (listener == nullptr || request->path.local.ip != peer.local ||
      request->path.remote.ip != peer.remote) {
    return carrier.send(no_such_service(message));
  }
  Path& path = request->path;
  const bool is_lookup = path.qp_type == IBV_QPT_UD;
  if (!listener->observer().has_room()) {
    if (is_lookup) return;
    return carrier.send({message.transaction,
                         {},
                         message.from,
                         wire::Receipt{wire::Subject::request, full_backlog_timeout}});
  }
  const auto way_back = remote_hosts_->route(peer);
  if (!way_back) return carrier.send(no_such_service(message));
  if (is_lookup) path.mtu = way_back->mtu;
  if (path.mtu > way_back->mtu) return carrier.reject_mtu(message, way_back->mtu);
  path.is_remote = true;
  path.local.scope = path.remote.scope = peer.scope;
  start_session(*listener, carrier, message, *request);
}

void IbConnector::on_peer_lost(Carrier& carrier) {
  const auto lost = carrier.shared_from_this();
  std::erase_if(outgoing_, [&](const auto& entry) { return entry.second.lock() == lost; });
  incoming_.erase(lost);
  for (const auto& [id, party] : parties_) {
    if (party->carrier() == &carrier) party->on_peer_lost();
  }
}

void IbConnector::on_port_unreachable(const host::IpAddress& remote) {
  for (const auto& [id, party] : parties_) {
    const RemoteCarrier* carrier = party->remote_carrier();
    if (carrier != nullptr && carrier->peer().remote == remote) party->on_port_unreachable();
  }
}

std::vector<RemoteCarrier*> IbConnector::waiting_carriers() const {
  std::vector<RemoteCarrier*> carriers;
  for (const auto& [id, party] : parties_) {
    RemoteCarrier* carrier = party->remote_carrier();
    if (carrier != nullptr && party->state() < State::disconnect_sent) carriers.push_back(carrier);
  }
  return carriers;
}

void IbConnector::say_farewell() {
  for (const auto& [id, party] : parties_) {
    if (party->is_remote()) party->on_exit();
  }
}

bool IbConnector::is_farewell_over() const {
  return std::none_of(parties_.begin(), parties_.end(), [](const auto& entry) {
    return entry.second->is_remote() && entry.second->state() == State::disconnect_sent;
  });
}

}  // namespace farwire::cm
