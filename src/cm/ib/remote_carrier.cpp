#include "cm/ib/remote_carrier.hpp"

namespace farwire::cm {

void RemoteCarrier::send(const wire::CmMessage& message) {
  wire::CmMessage sent = message;
  auto* reject = std::get_if<wire::Reject>(&sent.body);
  // Linux finds the connection that has timed out by the sender's GUID.
  if (reject != nullptr && reject->reason == wire::RejectReason::timeout) {
    reject->information = guid_;
    reject->information_size = sizeof guid_;
  }
  port_.send(peer_, sent.emit());
}

void RemoteCarrier::reject_mtu(const wire::CmMessage& request, ibv_mtu largest) {
  const wire::Reject reject{.subject = wire::Subject::request,
                            .reason = wire::RejectReason::invalid_path_mtu,
                            .information = static_cast<uint64_t>(largest) << 60,
                            .information_size = 1};
  send({request.transaction, {}, request.from, reject});
}

}  // namespace farwire::cm
