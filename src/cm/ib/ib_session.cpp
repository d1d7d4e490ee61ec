#include "cm/ib/ib_session.hpp"

#include <algorithm>

#include "cm/ib/ib_request.hpp"
#include "core/device/attributes.hpp"
#include "core/device/fabric_port.hpp"
#include "util/log.hpp"

namespace farwire::cm {
namespace {

using State = Exchange::State;

}  // namespace

IbSession::~IbSession() {
  try {
    exchange_.abandon(Clock::now());
    if (connector_.may_lose(is_remote()) && !exchange_.is_settled())
      connector_.keep_in_time_wait(*this);
  } catch (const std::bad_alloc&) {
    warn("out of memory: a peer was not told that its connection has ended");
  }
}

Result<> IbSession::connect(const Path& path, const Terms& ours) {
  auto request = make_request(*connector_.port_of(path).identity(), path, ours);
  if (!request) return pass_on(request);
  path_ = path;
  own_address_ = path.local.ip;
  request_ = std::make_unique<wire::CmMessage::Body>(*request);
  return send_request();
}

// Fails only for a cause within this process. The rest becomes an event.
Result<> IbSession::send_request() {
  auto carrier = connector_.carrier_for(path_, no_listener_.is_waiting());
  if (carrier) {
    carrier_ = std::move(*carrier);
    exchange_.request(Clock::now(), *request_);
    schedule(exchange_.deadline());
    return {};
  }
  const SystemError& error = carrier.error();
  if (error.code == EACCES) {
    warn_of_failure("cannot connect to {}: {}", path_.remote.text(), error.cause);
    request_.reset();
    observer_->on_event(RDMA_CM_EVENT_UNREACHABLE, -EACCES, {});
  } else if (error.code == EAGAIN) {
    schedule(Clock::now() + 10ms);  // The listener's queue is full.
  } else if (error.code != ECONNREFUSED) {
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
  if (!request_ ||
      no_listener_.waited(now) >= connector_.device().worker().policy().patience_for_a_listener())
    return false;
  schedule(no_listener_.next_look(now) + 100us);
  return true;
}

// The peer's link, or its route back, may be narrower than ours.
bool IbSession::try_smaller_mtu() {
  auto* request = std::get_if<wire::ConnectRequest>(request_.get());
  if (request == nullptr || path_.mtu == IBV_MTU_256) return false;
  path_.mtu = static_cast<ibv_mtu>(--request->path_mtu);
  exchange_.request(Clock::now(), *request_);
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
  own_address_ = path.local.ip;
  answer_for(request);
  on_message(request);
}

void IbSession::on_port_unreachable() {
  if (exchange_.state() != State::request_sent) return on_peer_lost();
  // Meanwhile the exchange repeats its request, slowly enough for the peer's limit on ICMP.
  const Instant now = Clock::now();
  if (no_listener_.waited(now) < connector_.device().worker().policy().patience_for_a_listener())
    return;
  warn_of_failure("cannot connect to {}: no process there has UDP port {} open",
                  path_.remote.text(), connector_.device().settings().udp_port);
  exchange_.on_peer_lost(now, wire::RejectReason::invalid_service_id);
}

void IbSession::on_exit() {
  if (exchange_.state() != State::established && exchange_.state() != State::reply_sent) return;
  disconnect();
  is_muted_ = true;
}

Result<> IbSession::can_accept(size_t private_size) const {
  if (exchange_.state() != State::request_received) {
    return blameless(fail(EINVAL, "there is no request to accept, or its sender has given up"));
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
    exchange_.reply(Clock::now(), body);
    schedule(exchange_.deadline());
  };
  if (exchange_.is_lookup()) {
    return reply_with(wire::ServiceReply{.status = wire::ServiceStatus::valid,
                                         .service_id = service_id_of(path_.space, path_.local.port),
                                         .qp_number = ours.qp_number,
                                         .queue_key = ours.queue_key});
  }
  const core::Device& device = connector_.device();
  reply_with(wire::ConnectReply{.guid = connector_.port_of(path_).guid(),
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
    return blameless(fail(EINVAL, "there is no request or reply to reject"));
  }
  const size_t room = exchange_.is_lookup() ? sizeof(wire::ServiceReply::private_data)
                                            : sizeof(wire::Reject::private_data);
  return check_size(private_data.size(), room).map([&] {
    exchange_.reject(Clock::now(), private_data);
  });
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
  if (std::exchange(is_muted_, false) && exchange_.state() >= State::time_wait) {
    on_disconnected(false);
  }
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
  if (reject.reason == wire::RejectReason::invalid_path_mtu && try_smaller_mtu()) return;
  request_.reset();
  observer_->on_event(RDMA_CM_EVENT_REJECTED, static_cast<int>(reject.reason), reject.private_data);
}

void IbSession::on_established() { observer_->on_event(RDMA_CM_EVENT_ESTABLISHED, 0, {}); }

void IbSession::on_unanswered(wire::Subject subject) {
  request_.reset();
  const bool is_request = subject == wire::Subject::request;
  std::string cause = connector_.obstacle();
  if (core::FabricPort* fabric = connector_.device().fabric()) {
    if (!is_remote() || !fabric->plan().is_empty())
      cause = "it is stopped, or the fabric cuts it off";
  }
  if (cause.empty()) {
    cause = fmt::format("it is down or stopped, or a firewall or NAT is in the way of UDP port {}",
                        connector_.device().settings().udp_port);
  }
  warn_of_failure("{} did not answer a connection {}: {}", path_.remote.text(),
                  is_request ? "request" : "reply", cause);
  observer_->on_event(is_request ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_CONNECT_ERROR,
                      -ETIMEDOUT, {});
}

void IbSession::on_disconnected(bool timed_out) {
  if (is_muted_) return;
  if (timed_out && is_remote()) {
    warn_of_failure("{} did not answer a disconnect: it is down, stopped or cut off",
                    path_.remote.text());
  }
  observer_->on_event(RDMA_CM_EVENT_DISCONNECTED, timed_out ? -ETIMEDOUT : 0, {});
}

void IbSession::on_time_wait_over() {
  if (!is_muted_) observer_->on_event(RDMA_CM_EVENT_TIMEWAIT_EXIT, 0, {});
}

}  // namespace farwire::cm
