#include "cm/ib_connector.hpp"

#include <list>

#include "base/random.hpp"
#include "cm/ib_session.hpp"
#include "cm/local_carrier.hpp"
#include "core/acceptor.hpp"

namespace farwire::cm {

class IbConnector::PortListener final : public Listener {
 public:
  PortListener(IbConnector& connector, const host::Binding& binding, Observer& observer,
               std::vector<Descriptor> sockets)
      : connector_(connector),
        binding_(binding),
        observer_(observer),
        sockets_(std::move(sockets)) {
    connector_.listeners_.push_back(this);
  }
  ~PortListener() override { std::erase(connector_.listeners_, this); }

  Result<> start() {
    for (const Descriptor& socket : sockets_) {
      auto& acceptor = acceptors_.emplace_back(connector_.device_.progress(), socket.get(),
                                               [this](auto peer) { adopt(std::move(peer)); });
      if (auto started = acceptor.start(); !started) return started;
    }
    return {};
  }

  bool serves(const Path& path) const {
    return binding_.space == path.space && binding_.port == path.local.port &&
           binding_.covers(path.local.ip);
  }
  Observer& observer() const { return observer_; }

 private:
  void adopt(host::LocalSocket peer) {
    auto carrier = LocalCarrier::create(connector_.device_.progress(), std::move(peer), connector_);
    if (carrier) connector_.incoming_.insert(std::move(*carrier));
  }

  IbConnector& connector_;
  host::Binding binding_;
  Observer& observer_;
  std::vector<Descriptor> sockets_;
  std::list<core::Acceptor> acceptors_;
};

Result<std::unique_ptr<Listener>> IbConnector::listen(const host::Binding& binding,
                                                      const host::PortClaim& claim,
                                                      Listener::Observer& observer) {
  if (auto started = device_.progress().start(); !started) return pass_on(started);
  auto sockets = claim.listen();
  if (!sockets) return pass_on(sockets);
  auto listener = std::make_unique<PortListener>(*this, binding, observer, std::move(*sockets));
  if (auto started = listener->start(); !started) return pass_on(started);
  return listener;
}

Result<std::unique_ptr<Session>> IbConnector::connect(const Path& path, const Terms& ours,
                                                      Session::Observer& observer) {
  if (auto started = device_.progress().start(); !started) return pass_on(started);
  auto session = std::make_unique<IbSession>(*this);
  session->observe(observer);
  if (auto started = session->connect(path, ours); !started) return pass_on(started);
  return session;
}

wire::CommunicationId IbConnector::unused_id() const {
  for (;;) {
    const auto id = static_cast<wire::CommunicationId>(random_bits());
    if (id != wire::CommunicationId{} && !sessions_.contains(id)) return id;
  }
}

void IbConnector::add(IbSession& session) { sessions_.emplace(session.id(), &session); }

void IbConnector::remove(IbSession& session) {
  sessions_.erase(session.id());
  const auto passive = passive_sessions_.find({session.carrier(), session.peer_id()});
  if (passive != passive_sessions_.end() && passive->second == &session) {
    passive_sessions_.erase(passive);
  }
}

Result<std::shared_ptr<Carrier>> IbConnector::carrier_for(const Path& path, bool fresh) {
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

IbSession* IbConnector::session_for(const Carrier& carrier, const wire::CmMessage& message) const {
  // A peer that has had no reply yet knows no id of ours.
  if (message.to == wire::CommunicationId{}) {
    const auto found = passive_sessions_.find({&carrier, message.from});
    return found != passive_sessions_.end() ? found->second : nullptr;
  }
  const auto found = sessions_.find(message.to);
  return found != sessions_.end() && found->second->carrier() == &carrier ? found->second : nullptr;
}

void IbConnector::on_message(Carrier& carrier, const wire::CmMessage& message) {
  if (IbSession* session = session_for(carrier, message)) return session->on_message(message);
  if (std::holds_alternative<wire::DisconnectRequest>(message.body)) {
    carrier.send({message.transaction, message.to, message.from, wire::DisconnectReply{}});
  } else if ((std::holds_alternative<wire::ConnectRequest>(message.body) ||
              std::holds_alternative<wire::ServiceRequest>(message.body)) &&
             !take_request(carrier, message)) {
    carrier.send(no_such_service(message));
  }
}

bool IbConnector::take_request(Carrier& carrier, const wire::CmMessage& message) {
  const auto request = read_request(message);
  if (!request) return false;
  const auto listener = std::find_if(listeners_.begin(), listeners_.end(), [&](const auto* known) {
    return known->serves(request->path);
  });
  if (listener == listeners_.end()) return false;
  auto session = std::make_unique<IbSession>(*this);
  session->take_request(carrier.shared_from_this(), message, request->path);
  passive_sessions_.emplace(PeerKey{&carrier, message.from}, session.get());
  (*listener)->observer().on_request(std::move(session), request->path, request->terms);
  return true;
}

void IbConnector::on_peer_lost(Carrier& carrier) {
  const auto lost = carrier.shared_from_this();
  std::erase_if(outgoing_, [&](const auto& entry) { return entry.second.lock() == lost; });
  incoming_.erase(lost);
  for (const auto& [id, session] : sessions_) {
    if (session->carrier() == &carrier) session->on_peer_lost();
  }
}

}  // namespace farwire::cm
