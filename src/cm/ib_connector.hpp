#pragma once

#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "cm/carrier.hpp"
#include "cm/connector.hpp"
#include "core/device.hpp"

namespace farwire::cm {

class IbSession;

// Makes connections with the InfiniBand CM. It finds a carrier to each peer, and takes each message
// that arrives to its session or listener.
class IbConnector final : public Connector, Carrier::Receiver {
 public:
  explicit IbConnector(core::Device& device) : device_(device) {}

  Result<std::unique_ptr<Listener>> listen(const host::Binding& binding,
                                           const host::PortClaim& claim,
                                           Listener::Observer& observer) override;
  Result<std::unique_ptr<Session>> connect(const Path& path, const Terms& ours,
                                           Session::Observer& observer) override;

  // For sessions.
  core::Device& device() const { return device_; }
  wire::CommunicationId unused_id() const;
  void add(IbSession& session);
  void remove(IbSession& session);
  // ECONNREFUSED if nobody listens at the far end. `fresh` passes over the carrier found last time.
  Result<std::shared_ptr<Carrier>> carrier_for(const Path& path, bool fresh);

 private:
  class PortListener;
  using PeerKey = std::pair<const Carrier*, wire::CommunicationId>;
  using PortKey = std::tuple<rdma_port_space, host::IpAddress, uint16_t>;

  void on_message(Carrier& carrier, const wire::CmMessage& message) override;
  void on_peer_lost(Carrier& carrier) override;
  bool take_request(Carrier& carrier, const wire::CmMessage& message);
  IbSession* session_for(const Carrier& carrier, const wire::CmMessage& message) const;

  core::Device& device_;
  std::vector<PortListener*> listeners_;
  std::unordered_map<wire::CommunicationId, IbSession*> sessions_;
  std::map<PeerKey, IbSession*> passive_sessions_;
  // All connections to one port share a carrier, which closes with the last of them. The other
  // end keeps it until then.
  std::map<PortKey, std::weak_ptr<Carrier>> outgoing_;
  std::set<std::shared_ptr<Carrier>> incoming_;
};

}  // namespace farwire::cm
