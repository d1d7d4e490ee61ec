#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "cm/connector.hpp"
#include "cm/ib/carrier.hpp"
#include "cm/ib/exchange_driver.hpp"
#include "cm/ib/exit_disconnect.hpp"
#include "cm/ib/ib_listener.hpp"
#include "cm/ib/ib_port.hpp"
#include "cm/ib/remote_hosts.hpp"
#include "core/device/device.hpp"

namespace farwire::cm {

struct IncomingRequest;

// Makes connections with the InfiniBand CM. It finds a carrier to each peer, and takes each message
// that arrives to its driver or listener.
class IbConnector final : public Connector,
                          Carrier::Receiver,
                          RemoteHosts::Receiver,
                          ExitDisconnect::Owner,
                          Task {
 public:
  // `device` is the first. With no `network`, other hosts and other users are out of reach.
  IbConnector(core::Device& device, core::ManagementPort* network);
  ~IbConnector() override { device_.network().unsubscribe(*this); }

  Result<Route> route(const host::SocketAddress& local, const host::SocketAddress& remote) override;
  Result<std::unique_ptr<Port>> bind(const host::SocketAddress& address,
                                     const PortUse& use) override;
  void before_exit() override { exit_disconnect_.run_and_wait(); }

  // For ports.
  Result<std::unique_ptr<Listener>> listen(const host::Binding& binding,
                                           const host::PortClaim& claim,
                                           Listener::Observer& observer) REQUIRES(worker_lock);
  Result<std::unique_ptr<Session>> connect(const Path& path, const Terms& ours,
                                           Session::Observer& observer) REQUIRES(worker_lock);

  // For listeners.
  void add(IbListener& listener) { listeners_.push_back(&listener); }
  void remove(IbListener& listener) { std::erase(listeners_, &listener); }
  void adopt(host::LocalSocket caller) REQUIRES(worker_lock);

  // For drivers.
  core::Device& device() const { return device_; }
  const core::Port& port_of(const Path& path) const {
    return device_.network().port_for(path.local.ip);
  }
  std::string obstacle() REQUIRES(worker_lock) {
    return remote_hosts_ ? remote_hosts_->obstacle() : "";
  }
  bool may_lose(bool is_remote) const { return is_remote || device_.fabric() != nullptr; }
  // By a fault of the fabric.
  bool is_port_down(const host::IpAddress& own) const;
  wire::CommunicationId unused_id(bool is_remote) const;
  // A driver takes over from any other with the same id or request.
  void add(ExchangeDriver& driver);
  void remove(ExchangeDriver& driver);
  void keep_in_time_wait(const ExchangeDriver& driver);
  // ECONNREFUSED if nobody listens at the far end. `fresh` passes over the carrier found last time.
  Result<std::shared_ptr<Carrier>> carrier_for(const Path& path, bool fresh) REQUIRES(worker_lock);

 private:
  using PortKey = std::tuple<rdma_port_space, host::IpAddress, uint16_t>;

  void on_message(Carrier& carrier, const wire::CmMessage& message) override REQUIRES(worker_lock);
  void on_peer_lost(Carrier& carrier) override REQUIRES(worker_lock);
  void on_message(RemoteCarrier& carrier, const wire::CmMessage& message) override
      REQUIRES(worker_lock);
  void on_port_unreachable(const host::IpAddress& remote) override REQUIRES(worker_lock);
  std::vector<RemoteCarrier*> waiting_carriers() const override;
  void disconnect_hosts() override REQUIRES(worker_lock);
  bool is_disconnecting() const override;
  void run(Instant now) override REQUIRES(worker_lock);

  host::Users users() const { return remote_hosts_ ? host::Users::any : host::Users::own; }
  Result<> open_network() REQUIRES(worker_lock);
  bool faces_other_hosts(const host::Binding& binding) const;
  void offer_to_other_hosts(IbListener& listener, const Result<>& opened) REQUIRES(worker_lock);
  // Calls `arrive` when a message has crossed the fabric, if there is one and it does.
  void cross_fabric(Carrier& carrier, const host::IpAddress& sender, const wire::CmMessage& message,
                    const std::function<void()>& arrive);
  void take_local(Carrier& carrier, const wire::CmMessage& message) REQUIRES(worker_lock);
  void take_remote(RemoteCarrier& carrier, const wire::CmMessage& message) REQUIRES(worker_lock);
  void lose_peer(Carrier& carrier) REQUIRES(worker_lock);
  // False for a new request.
  bool deliver(Carrier& carrier, const wire::CmMessage& message) REQUIRES(worker_lock);
  ExchangeDriver* driver_for(const Carrier& carrier, const wire::CmMessage& message) const;
  IbListener* listener_for(const std::optional<IncomingRequest>& request) const;
  void start_session(IbListener& listener, Carrier& carrier, const wire::CmMessage& message,
                     const IncomingRequest& request) REQUIRES(worker_lock);

  core::Device& device_;
  IbPort::Registry ports_;
  std::optional<RemoteHosts> remote_hosts_;
  size_t untrusted_backlog_ = 0;
  bool has_warned_of_network_ = false;
  std::vector<IbListener*> listeners_;
  std::unordered_map<wire::CommunicationId, ExchangeDriver*> drivers_;
  std::map<ExchangeDriver::RequestKey, ExchangeDriver*> passive_drivers_;
  // All connections to one port share a carrier, which closes with the last of them. The other
  // end keeps it until then.
  std::map<PortKey, std::weak_ptr<Carrier>> outgoing_;
  std::set<std::shared_ptr<Carrier>> incoming_;
  // Oldest first, and apart, so that a flood of rejected requests cannot push out a disconnect.
  TimeWait::List disconnecting_;
  TimeWait::List lingering_;
  ExitDisconnect exit_disconnect_{device_.worker(), *this};
};

}  // namespace farwire::cm
