#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "cm/carrier.hpp"
#include "cm/connector.hpp"
#include "cm/farewell.hpp"
#include "cm/ib_listener.hpp"
#include "cm/ib_port.hpp"
#include "cm/party.hpp"
#include "cm/remote_hosts.hpp"
#include "core/device.hpp"

namespace farwire::cm {

struct IncomingRequest;

// Makes connections with the InfiniBand CM. It finds a carrier to each peer, and takes each message
// that arrives to its party or listener.
class IbConnector final : public Connector,
                          Carrier::Receiver,
                          RemoteHosts::Receiver,
                          Farewell::Speaker {
 public:
  // With no `network`, other hosts are unreachable.
  IbConnector(core::Device& device, core::ManagementPort* network);

  Result<Route> route(const host::SocketAddress& local, const host::SocketAddress& remote) override;
  Result<std::unique_ptr<Port>> bind(const host::SocketAddress& address,
                                     const PortUse& use) override;

  // For ports.
  Result<std::unique_ptr<Listener>> listen(const host::Binding& binding,
                                           const host::PortClaim& claim,
                                           Listener::Observer& observer);
  Result<std::unique_ptr<Session>> connect(const Path& path, const Terms& ours,
                                           Session::Observer& observer);

  // For listeners.
  void add(IbListener& listener) { listeners_.push_back(&listener); }
  void remove(IbListener& listener) { std::erase(listeners_, &listener); }
  void adopt(host::LocalSocket caller);

  // For parties.
  core::Device& device() const { return device_; }
  wire::CommunicationId unused_id(bool is_remote) const;
  // A party takes over from any other with the same id or request.
  void add(Party& party);
  void remove(Party& party);
  void keep_remnant_of(const Party& party);
  // ECONNREFUSED if nobody listens at the far end. `fresh` passes over the carrier found last time.
  Result<std::shared_ptr<Carrier>> carrier_for(const Path& path, bool fresh);

 private:
  using PortKey = std::tuple<rdma_port_space, host::IpAddress, uint16_t>;

  void on_message(Carrier& carrier, const wire::CmMessage& message) override;
  void on_peer_lost(Carrier& carrier) override;
  void on_message(RemoteCarrier& carrier, const wire::CmMessage& message) override;
  void on_port_unreachable(const host::IpAddress& remote) override;
  std::vector<RemoteCarrier*> waiting_carriers() const override;
  void say_farewell() override;
  bool is_farewell_over() const override;

  Result<> open_network();
  // False for a new request.
  bool deliver(Carrier& carrier, const wire::CmMessage& message);
  Party* party_for(const Carrier& carrier, const wire::CmMessage& message) const;
  IbListener* listener_for(const std::optional<IncomingRequest>& request) const;
  void start_session(IbListener& listener, Carrier& carrier, const wire::CmMessage& message,
                     const IncomingRequest& request);

  core::Device& device_;
  IbPort::Registry ports_;
  std::optional<RemoteHosts> remote_hosts_;
  bool has_warned_of_network_ = false;
  std::vector<IbListener*> listeners_;
  std::unordered_map<wire::CommunicationId, Party*> parties_;
  std::map<Party::RequestKey, Party*> passive_parties_;
  // All connections to one port share a carrier, which closes with the last of them. The other
  // end keeps it until then.
  std::map<PortKey, std::weak_ptr<Carrier>> outgoing_;
  std::set<std::shared_ptr<Carrier>> incoming_;
  // Oldest first, and apart, so that a flood of rejected requests cannot push out a disconnect.
  Remnant::List disconnecting_;
  Remnant::List lingering_;
  std::unique_ptr<Farewell> farewell_;
};

}  // namespace farwire::cm
