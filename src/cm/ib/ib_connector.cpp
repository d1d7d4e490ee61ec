#include "cm/ib/ib_connector.hpp"

#include "cm/ib/ib_request.hpp"
#include "cm/ib/ib_session.hpp"
#include "cm/ib/local_carrier.hpp"
#include "core/device/fabric_port.hpp"
#include "util/log.hpp"
#include "util/random.hpp"
#include "worker/wait.hpp"

namespace farwire::cm {
namespace {

using State = Exchange::State;

constexpr size_t most_lingering = 1024;
constexpr unsigned id_bits_within_slot = host::qp_bits_within_slot + 8;
// About a second, after which Linux asks again.
constexpr uint8_t full_backlog_timeout = 18;

}  // namespace

IbConnector::IbConnector(core::Device& device, core::ManagementPort* network)
    : Task(device.worker()), device_(device) {
  device.network().subscribe(*this);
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
  if (auto opened = remote_hosts_->open(); !opened) return opened;
  return exit_disconnect_.arm();
}

bool IbConnector::faces_other_hosts(const host::Binding& binding) const {
  return remote_hosts_ && !binding.ip.is_loopback() &&
         !device_.network().current()->has_only_loopback();
}

void IbConnector::offer_to_other_hosts(IbListener& listener, const Result<>& opened) {
  const auto claimed = opened ? listener.claim(*remote_hosts_) : opened;
  if (!claimed && !std::exchange(has_warned_of_network_, true)) {
    warn("other hosts cannot reach the listener on port {}: {}", listener.binding().port,
         claimed.error().cause);
  }
}

Result<std::unique_ptr<Listener>> IbConnector::listen(const host::Binding& binding,
                                                      const host::PortClaim& claim,
                                                      Listener::Observer& observer) {
  const bool is_public = faces_other_hosts(binding);
  const auto opened = is_public ? open_network() : Result<>();
  if (is_not_yet(opened)) return not_yet();
  auto sockets = claim.listen();
  if (!sockets) return pass_on(sockets);
  auto listener = std::make_unique<IbListener>(*this, binding, observer, std::move(*sockets));
  if (auto started = listener->start(users()); !started) return pass_on(started);
  if (is_public) offer_to_other_hosts(*listener, opened);
  return listener;
}

// The host's addresses have changed, and it may have its first.
void IbConnector::run(Instant now) {
  for (IbListener* listener : listeners_) {
    if (listener->has_claimed() || !faces_other_hosts(listener->binding())) continue;
    const auto opened = open_network();
    if (is_not_yet(opened)) return schedule(now + 2ms);
    offer_to_other_hosts(*listener, opened);
  }
}

void IbConnector::adopt(host::LocalSocket caller) {
  if (!caller.is_of_own_user()) {
    const auto held = std::ranges::count_if(incoming_, &Carrier::is_other_users);
    if (static_cast<size_t>(held) >= host::most_untrusted_sockets()) {
      return warn("a connection request was refused: {} processes of other users are connected",
                  held);
    }
  }
  auto carrier =
      LocalCarrier::create(device_.worker(), std::move(caller), *this, untrusted_backlog_);
  if (carrier) incoming_.insert(std::move(*carrier));
}

Result<std::unique_ptr<Session>> IbConnector::connect(const Path& path, const Terms& ours,
                                                      Session::Observer& observer) {
  if (auto opened = path.is_remote ? open_network() : Result<>(); !opened) {
    if (is_not_yet(opened)) return not_yet();
    warn_of_failure("cannot connect to {}: {}", path.remote.text(), opened.error().cause);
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
    if (may_lose(is_remote)) {
      const host::SlotNumber slot = is_remote ? remote_hosts_->slot() : device_.fabric()->slot();
      bits =
          static_cast<uint32_t>(slot) << id_bits_within_slot | bits >> (32 - id_bits_within_slot);
    }
    const wire::CommunicationId id{bits};
    if (bits != 0 && !drivers_.contains(id)) return id;
  }
}

void IbConnector::add(ExchangeDriver& driver) {
  if (driver.request_key()) passive_drivers_[*driver.request_key()] = &driver;
  drivers_[driver.id()] = &driver;
  if (driver.is_remote()) remote_hosts_->keep_probing();
}

void IbConnector::remove(ExchangeDriver& driver) {
  const auto erase = [&](auto& map, const auto& key) {
    const auto found = map.find(key);
    if (found != map.end() && found->second == &driver) map.erase(found);
  };
  erase(drivers_, driver.id());
  if (driver.request_key()) erase(passive_drivers_, *driver.request_key());
}

void IbConnector::keep_in_time_wait(const ExchangeDriver& driver) {
  if (driver.state() == State::disconnect_sent) {
    TimeWait::append(disconnecting_, core::limits::queue_pairs, driver);
  } else {
    TimeWait::append(lingering_, most_lingering, driver);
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
  auto socket = host::connect_to_port(path.space, path.remote.ip, path.remote.port, users());
  if (!socket) return pass_on(socket);
  auto carrier =
      LocalCarrier::create(device_.worker(), std::move(*socket), *this, untrusted_backlog_);
  if (carrier) outgoing_[key] = *carrier;
  return carrier;
}

ExchangeDriver* IbConnector::driver_for(const Carrier& carrier,
                                        const wire::CmMessage& message) const {
  // A peer that has had no reply yet knows no id of ours.
  if (message.to == wire::CommunicationId{}) {
    const auto found = passive_drivers_.find({&carrier, message.from, message.transaction});
    return found != passive_drivers_.end() ? found->second : nullptr;
  }
  const auto found = drivers_.find(message.to);
  return found != drivers_.end() && found->second->carrier() == &carrier ? found->second : nullptr;
}

bool IbConnector::deliver(Carrier& carrier, const wire::CmMessage& message) {
  if (ExchangeDriver* driver = driver_for(carrier, message)) {
    driver->on_message(message);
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

bool IbConnector::is_port_down(const host::IpAddress& own) const {
  core::FabricPort* fabric = device_.fabric();
  return fabric != nullptr && fabric->plan().is_down(fabric->end_at(own));
}

// The sender's id has its slot. Each side minds its own port, so only the nodes count here.
void IbConnector::cross_fabric(Carrier& carrier, const host::IpAddress& sender,
                               const wire::CmMessage& message,
                               const std::function<void()>& arrive) {
  core::FabricPort* fabric = device_.fabric();
  if (fabric == nullptr) return arrive();
  const auto slot = host::SlotNumber(static_cast<uint32_t>(message.from) >> id_bits_within_slot);
  const std::string node = fabric->member_at(sender, slot).node;
  if (!node.empty()) carrier.node = node;
  fabric->carry(fabric->fate_of({carrier.node, ""}, {fabric->end().node, ""}), arrive);
}

void IbConnector::on_message(Carrier& carrier, const wire::CmMessage& message) {
  cross_fabric(carrier, host::IpAddress::loopback(true), message,
               [this, kept = carrier.shared_from_this(), message]()
                   REQUIRES(worker_lock) { take_local(*kept, message); });
}

void IbConnector::on_message(RemoteCarrier& carrier, const wire::CmMessage& message) {
  cross_fabric(carrier, carrier.peer().remote, message,
               [this, kept = carrier.shared_from_this(), message]() REQUIRES(worker_lock) {
                 take_remote(static_cast<RemoteCarrier&>(*kept), message);
               });
}

void IbConnector::take_local(Carrier& carrier, const wire::CmMessage& message) {
  if (deliver(carrier, message)) return;
  auto request = read_request(message);
  if (request && is_port_down(request->path.local.ip)) return;
  IbListener* listener = listener_for(request);
  if (listener == nullptr) return carrier.send(no_such_service(message));
  Path& path = request->path;
  path.is_other_users = carrier.is_other_users();
  // Another user must not pass for another host, or aim a QP at one.
  const bool is_of_this_host =
      device_.network().owns(path.local.ip) && device_.network().owns(path.remote.ip);
  if (path.is_other_users &&
      (!is_of_this_host || !listener->observer().has_room_for_other_users())) {
    return carrier.send(no_such_service(message));
  }
  if (path.qp_type == IBV_QPT_UD) path.mtu = port_of(path).mtu();
  start_session(*listener, carrier, message, *request);
}

// Nothing is kept of a request that is not taken.
void IbConnector::take_remote(RemoteCarrier& carrier, const wire::CmMessage& message) {
  if (is_port_down(carrier.peer().local) || deliver(carrier, message)) return;
  auto request = read_request(message);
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

// The news of a death waits for a partition to heal, and follows the last messages.
void IbConnector::on_peer_lost(Carrier& carrier) {
  core::FabricPort* fabric = device_.fabric();
  if (fabric == nullptr) return lose_peer(carrier);
  const auto lost = carrier.shared_from_this();
  std::erase_if(outgoing_, [&](const auto& entry) { return entry.second.lock() == lost; });
  const auto [is_cut, faults] =
      fabric->plan().between({carrier.node, ""}, {fabric->end().node, ""});
  const auto again = [this, lost, is_held = is_cut]() REQUIRES(worker_lock) {
    is_held ? on_peer_lost(*lost) : lose_peer(*lost);
  };
  const Duration wait = is_cut ? 50ms : faults.delay;
  if (wait == Duration{} || !fabric->call_after(wait, again)) lose_peer(carrier);
}

void IbConnector::lose_peer(Carrier& carrier) {
  const auto lost = carrier.shared_from_this();
  std::erase_if(outgoing_, [&](const auto& entry) { return entry.second.lock() == lost; });
  incoming_.erase(lost);
  for (const auto& [id, driver] : drivers_) {
    if (driver->carrier() == &carrier) driver->on_peer_lost();
  }
}

void IbConnector::on_port_unreachable(const host::IpAddress& remote) {
  for (const auto& [id, driver] : drivers_) {
    const RemoteCarrier* carrier = driver->remote_carrier();
    if (carrier != nullptr && carrier->peer().remote == remote) driver->on_port_unreachable();
  }
}

std::vector<RemoteCarrier*> IbConnector::waiting_carriers() const {
  std::vector<RemoteCarrier*> carriers;
  for (const auto& [id, driver] : drivers_) {
    RemoteCarrier* carrier = driver->remote_carrier();
    if (carrier != nullptr && driver->state() < State::disconnect_sent) carriers.push_back(carrier);
  }
  return carriers;
}

void IbConnector::disconnect_hosts() {
  for (const auto& [id, driver] : drivers_) {
    if (driver->is_remote()) driver->on_exit();
  }
}

bool IbConnector::is_disconnecting() const {
  return std::any_of(drivers_.begin(), drivers_.end(), [](const auto& entry) {
    return entry.second->is_remote() && entry.second->state() == State::disconnect_sent;
  });
}

}  // namespace farwire::cm
