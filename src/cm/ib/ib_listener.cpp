#include "cm/ib/ib_listener.hpp"

#include "cm/ib/ib_connector.hpp"
#include "cm/ib/ib_request.hpp"

namespace farwire::cm {

IbListener::IbListener(IbConnector& connector, const host::Binding& binding, Observer& observer,
                       std::vector<Descriptor> sockets)
    : connector_(connector), binding_(binding), observer_(observer), sockets_(std::move(sockets)) {
  connector_.add(*this);
}

IbListener::~IbListener() { connector_.remove(*this); }

Result<> IbListener::start(host::Users users) {
  for (const Descriptor& socket : sockets_) {
    auto& acceptor = acceptors_.emplace_back(
        connector_.device().worker(), socket.get(),
        [this](host::LocalSocket peer) REQUIRES(worker_lock) { connector_.adopt(std::move(peer)); },
        users);
    if (auto started = acceptor.start(); !started) return started;
  }
  return {};
}

Result<> IbListener::claim(RemoteHosts& hosts) {
  const auto space = static_cast<rdma_port_space>(binding_.space);
  return hosts.claim_service(service_id_of(space, binding_.port), binding_.ip).map([&](auto made) {
    claim_ = std::move(made);
  });
}

}  // namespace farwire::cm
