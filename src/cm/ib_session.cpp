#include "cm/ib_session.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "core/attributes.hpp"

namespace farwire::cm {
namespace {

using State = Exchange::State;
using wire::IpHeader;

// Some programs tell their peer to connect and only then listen, which an adapter's slow CM hides.
constexpr Duration patience_for_a_listener = 100ms;

// What Linux puts in its requests.
constexpr uint8_t response_timeout = 20;
constexpr uint8_t max_cm_retries = 15;
constexpr uint8_t hop_limit = 64;

uint64_t service_id_of(rdma_port_space space, uint16_t port) {
  return uint64_t{space} << 16 | port;
}

Result<> check_size(size_t size, size_t room) {
  if (size > room) return fail(EINVAL, "{} bytes of private data do not fit in {}", size, room);
  return {};
}

Result<> fill_request_data(std::span<std::byte> to, const Path& path, const Terms& terms) {
  if (auto fits = check_size(terms.private_data.size(), to.size() - IpHeader::size); !fits) {
    return fits;
  }
  IpHeader{path.remote.ip.is_ipv4(), path.local.port, path.local.ip.bytes, path.remote.ip.bytes}
      .emit(to.first<IpHeader::size>());
  std::copy(terms.private_data.begin(), terms.private_data.end(), to.begin() + IpHeader::size);
  return {};
}

Result<wire::CmMessage::Body> make_request(const host::PortIdentity& port, const Path& path,
                                           const Terms& terms) {
  const uint64_t service_id = service_id_of(path.space, path.remote.port);
  if (path.qp_type == IBV_QPT_UD) {
    wire::ServiceRequest lookup{service_id, host::PortIdentity::pkey};
    return fill_request_data(lookup.private_data, path, terms).map([&] {
      return wire::CmMessage::Body(lookup);
    });
  }
  wire::ConnectRequest request{.service_id = service_id,
                               .guid = port.guid,
                               .qp_number = terms.qp_number,
                               .first_psn = terms.first_psn,
                               .responder_resources = terms.responder_resources,
                               .initiator_depth = terms.initiator_depth,
                               .remote_response_timeout = response_timeout,
                               .local_response_timeout = response_timeout,
                               .service_type = path.qp_type == IBV_QPT_UC
                                                   ? wire::ServiceType::unreliable
                                                   : wire::ServiceType::reliable,
                               .flow_control = terms.flow_control,
                               .has_srq = terms.has_srq,
                               .retry_count = terms.retry_count,
                               .rnr_retry_count = terms.rnr_retry_count,
                               .max_cm_retries = max_cm_retries,
                               .partition_key = host::PortIdentity::pkey,
                               .path_mtu = static_cast<uint8_t>(path.mtu),
                               .local_lid = port.lid,
                               .remote_lid = port.lid,
                               .local_gid = path.local.ip.bytes,
                               .remote_gid = path.remote.ip.bytes,
                               .traffic_class = path.traffic_class,
                               .hop_limit = hop_limit,
                               .ack_timeout = path.ack_timeout};
  return fill_request_data(request.private_data, path, terms).map([&] {
    return wire::CmMessage::Body(request);
  });
}

}  // namespace

std::optional<IncomingRequest> read_request(const wire::CmMessage& message) {
  IncomingRequest incoming{.path = {.qp_type = IBV_QPT_UD, .mtu = core::port_mtu}};
  uint64_t service_id = 0;
  std::span<const std::byte> data;
  if (const auto* request = std::get_if<wire::ConnectRequest>(&message.body)) {
    if (request->service_type > wire::ServiceType::unreliable || request->path_mtu < IBV_MTU_256 ||
        request->path_mtu > IBV_MTU_4096) {
      return std::nullopt;
    }
    service_id = request->service_id;
    data = request->private_data;
    incoming.path = {
        .qp_type = request->service_type == wire::ServiceType::reliable ? IBV_QPT_RC : IBV_QPT_UC,
        .mtu = static_cast<ibv_mtu>(request->path_mtu),
        .traffic_class = request->traffic_class,
        .ack_timeout = request->ack_timeout};
    incoming.terms = {.qp_number = request->qp_number,
                      .first_psn = request->first_psn,
                      .responder_resources = request->responder_resources,
                      .initiator_depth = request->initiator_depth,
                      .retry_count = request->retry_count,
                      .rnr_retry_count = request->rnr_retry_count,
                      .flow_control = request->flow_control,
                      .has_srq = request->has_srq};
  } else if (const auto* lookup = std::get_if<wire::ServiceRequest>(&message.body)) {
    service_id = lookup->service_id;
    data = lookup->private_data;
  } else {
    return std::nullopt;
  }

  const auto header = IpHeader::parse(data.first<IpHeader::size>());
  if (!header || service_id >> 16 > RDMA_PS_IB) return std::nullopt;
  const auto family = static_cast<sa_family_t>(header->is_ipv4 ? AF_INET : AF_INET6);
  incoming.path.space = static_cast<rdma_port_space>(service_id >> 16);
  incoming.path.local = {family, {header->destination}, static_cast<uint16_t>(service_id)};
  incoming.path.remote = {family, {header->source}, header->source_port};
  incoming.terms.private_data = data.subspan(IpHeader::size);
  return incoming;
}

IbSession::IbSession(IbConnector& connector)
    : Task(connector.device().progress()),
      connector_(connector),
      exchange_(*this, connector.unused_id()) {
  connector_.add(*this);
}

IbSession::~IbSession() {
  connector_.remove(*this);
  try {
    exchange_.abandon(Clock::now());
  } catch (const std::bad_alloc&) {
    warn("out of memory: a peer was not told that its connection has ended");
  }
}

Result<> IbSession::connect(const Path& path, const Terms& ours) {
  auto request = make_request(connector_.device().identity(), path, ours);
  if (!request) return pass_on(request);
  path_ = path;
  request_ = std::make_unique<wire::CmMessage::Body>(*request);
  return send_request();
}

// Fails only for a cause within this process. The rest becomes an event.
Result<> IbSession::send_request() {
  auto carrier = connector_.carrier_for(path_, no_listener_.is_waiting());
  if (carrier) {
    carrier_ = std::move(*carrier);
    exchange_.request(*request_);
    return {};
  }
  const Error& error = carrier.error();
  if (error.code == EACCES) {
    warn("cannot connect to {}: {}", path_.remote.text(), error.cause);
    request_.reset();
    observer_->on_event(RDMA_CM_EVENT_UNREACHABLE, -EACCES, {});
  } else if (error.code != ECONNREFUSED && error.code != EAGAIN) {
    return pass_on(carrier);
  } else if (path_.qp_type == IBV_QPT_UD) {
    on_reply(wire::ServiceReply{wire::ServiceStatus::unsupported});
  } else {
    on_rejected({wire::Subject::request, wire::RejectReason::invalid_service_id});
  }
  return {};
}

bool IbSession::try_again_soon() {
  const Instant now = Clock::now();
  if (!request_ || no_listener_.waited(now) >= patience_for_a_listener) return false;
  schedule(no_listener_.next_look(now) + 100us);
  return true;
}

void IbSession::run(Instant now) {
  if (request_ && exchange_.state() != State::request_sent) {
    if (auto sent = send_request(); !sent) {
      request_.reset();
      observer_->on_event(RDMA_CM_EVENT_CONNECT_ERROR, -sent.error().code, {});
    }
    return;
  }
  exchange_.on_deadline(now);
  schedule(exchange_.deadline());
}

void IbSession::take_request(std::shared_ptr<Carrier> carrier, const wire::CmMessage& request,
                             const Path& path) {
  carrier_ = std::move(carrier);
  path_ = path;
  on_message(request);
}

void IbSession::on_message(const wire::CmMessage& message) {
  exchange_.on_message(Clock::now(), message);
  schedule(exchange_.deadline());
}

void IbSession::on_peer_lost() {
  exchange_.on_peer_lost(Clock::now());
  schedule(exchange_.deadline());
}

Result<> IbSession::can_accept(size_t private_size) const {
  if (exchange_.state() != State::request_received) {
    return fail(EINVAL, "there is no request to accept, or its sender has given up");
  }
  return check_size(private_size, exchange_.is_lookup() ? sizeof(wire::ServiceReply::private_data)
                                                        : sizeof(wire::ConnectReply::private_data));
}

bool IbSession::can_disconnect() const {
  return !exchange_.is_lookup() && !request_ && exchange_.state() >= State::reply_sent;
}

void IbSession::accept(const Terms& ours) {
  const auto reply_with = [&](auto body) {
    std::copy(ours.private_data.begin(), ours.private_data.end(), body.private_data.begin());
    exchange_.reply(body);
  };
  if (exchange_.is_lookup()) {
    return reply_with(wire::ServiceReply{.status = wire::ServiceStatus::valid,
                                         .service_id = service_id_of(path_.space, path_.local.port),
                                         .qp_number = ours.qp_number,
                                         .queue_key = ours.queue_key});
  }
  const core::Device& device = connector_.device();
  reply_with(wire::ConnectReply{.guid = device.identity().guid,
                                .qp_number = ours.qp_number,
                                .first_psn = ours.first_psn,
                                .responder_resources = ours.responder_resources,
                                .initiator_depth = ours.initiator_depth,
                                .ack_delay = core::device_attributes(device).local_ca_ack_delay,
                                .flow_control = ours.flow_control,
                                .has_srq = ours.has_srq,
                                .rnr_retry_count = ours.rnr_retry_count});
}

Result<> IbSession::reject(std::span<const std::byte> private_data) {
  if (exchange_.state() != State::request_received && exchange_.state() != State::reply_received) {
    return fail(EINVAL, "there is no request or reply to reject");
  }
  const size_t room = exchange_.is_lookup() ? sizeof(wire::ServiceReply::private_data)
                                            : sizeof(wire::Reject::private_data);
  return check_size(private_data.size(), room).map([&] { exchange_.reject(private_data); });
}

Result<> IbSession::confirm() {
  if (exchange_.state() != State::reply_received)
    return fail(EINVAL, "no reply awaits confirmation");
  exchange_.confirm();
  return {};
}

Result<> IbSession::assume_confirmed() {
  if (exchange_.state() == State::established) return fail(EISCONN, "it is established already");
  if (exchange_.state() != State::reply_sent) return fail(EINVAL, "no confirmation is awaited");
  exchange_.assume_confirmed();
  return {};
}

void IbSession::disconnect() {
  exchange_.disconnect(Clock::now());
  schedule(exchange_.deadline());
}

void IbSession::on_reply(const wire::ConnectReply& reply) {
  request_.reset();
  observer_->on_accepted({.qp_number = reply.qp_number,
                          .first_psn = reply.first_psn,
                          .responder_resources = reply.responder_resources,
                          .initiator_depth = reply.initiator_depth,
                          .rnr_retry_count = reply.rnr_retry_count,
                          .flow_control = reply.flow_control,
                          .has_srq = reply.has_srq,
                          .private_data = reply.private_data});
}

void IbSession::on_reply(const wire::ServiceReply& reply) {
  if (reply.status == wire::ServiceStatus::unsupported && try_again_soon()) return;
  request_.reset();
  if (reply.status != wire::ServiceStatus::valid) {
    return observer_->on_event(RDMA_CM_EVENT_UNREACHABLE, static_cast<int>(reply.status),
                               reply.private_data);
  }
  observer_->on_accepted({.qp_number = reply.qp_number,
                          .queue_key = reply.queue_key,
                          .private_data = reply.private_data});
}

void IbSession::on_rejected(const wire::Reject& reject) {
  if (reject.reason == wire::RejectReason::invalid_service_id && try_again_soon()) return;
  request_.reset();
  observer_->on_event(RDMA_CM_EVENT_REJECTED, static_cast<int>(reject.reason), reject.private_data);
}

void IbSession::on_established() { observer_->on_event(RDMA_CM_EVENT_ESTABLISHED, 0, {}); }

void IbSession::on_disconnected(bool timed_out) {
  observer_->on_event(RDMA_CM_EVENT_DISCONNECTED, timed_out ? -ETIMEDOUT : 0, {});
}

void IbSession::on_time_wait_over() { observer_->on_event(RDMA_CM_EVENT_TIMEWAIT_EXIT, 0, {}); }

}  // namespace farwire::cm
