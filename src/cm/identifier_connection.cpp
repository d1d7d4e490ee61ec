#include <poll.h>

#include "cm/identifier.hpp"

namespace farwire::cm {
namespace {

constexpr uint8_t most_retries = 7;
constexpr uint8_t most_reads = core::limits::reads_in_flight;
constexpr Duration longest_disconnect_delay = 200ms;

}  // namespace

// Our terms, from what the program passed to rdma_connect or rdma_accept.
Result<Terms> Identifier::offer(const rdma_conn_param* parameters, uint8_t default_resources,
                                uint8_t default_depth) const {
  const rdma_conn_param defaults{.responder_resources = RDMA_MAX_RESP_RES,
                                 .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                 .retry_count = most_retries,
                                 .rnr_retry_count = most_retries};
  const rdma_conn_param& given = parameters != nullptr ? *parameters : defaults;
  Terms terms = ours_;
  terms.responder_resources = given.responder_resources == RDMA_MAX_RESP_RES
                                  ? default_resources
                                  : given.responder_resources;
  terms.initiator_depth =
      given.initiator_depth == RDMA_MAX_INIT_DEPTH ? default_depth : given.initiator_depth;
  if (qp_type != IBV_QPT_UD &&
      std::max(terms.responder_resources, terms.initiator_depth) > most_reads) {
    return fail(EINVAL, "responder_resources and initiator_depth are at most {}", most_reads);
  }
  terms.qp_number = qp != nullptr ? qp->qp_num : given.qp_num;
  terms.has_srq = qp != nullptr ? qp->srq != nullptr : given.srq != 0;
  terms.retry_count = std::min(given.retry_count, most_retries);
  terms.rnr_retry_count = std::min(given.rnr_retry_count, most_retries);
  terms.flow_control = given.flow_control != 0;
  terms.private_data = {static_cast<const std::byte*>(given.private_data),
                        given.private_data != nullptr ? given.private_data_len : size_t{0}};
  return terms;
}

// Until this side has its say, it mirrors the peer.
void Identifier::take_terms(const Terms& theirs) {
  theirs_ = theirs;
  theirs_->private_data = {};
  ours_.responder_resources = std::min(theirs.initiator_depth, most_reads);
  ours_.initiator_depth = std::min(theirs.responder_resources, most_reads);
}

std::unique_ptr<Event> Identifier::make_offer_event(rdma_cm_event_type type, const Terms& theirs) {
  auto made = make_event(type, 0);
  if (qp_type == IBV_QPT_UD) {
    made->param.ud = {
        .ah_attr = address_vector(), .qp_num = theirs.qp_number, .qkey = theirs.queue_key};
  } else {
    made->param.conn = {.responder_resources = theirs.initiator_depth,
                        .initiator_depth = theirs.responder_resources,
                        .flow_control = static_cast<uint8_t>(theirs.flow_control),
                        .retry_count = theirs.retry_count,
                        .rnr_retry_count = theirs.rnr_retry_count,
                        .srq = static_cast<uint8_t>(theirs.has_srq),
                        .qp_num = theirs.qp_number};
  }
  made->set_private_data(theirs.private_data);
  return made;
}

Result<> Identifier::connect(const rdma_conn_param* parameters) {
  const Lock lock(device().engine_lock());
  if (stage_ != Stage::route_resolved) return fail(EINVAL, "resolve the route first, and once");
  auto terms = offer(parameters, most_reads, most_reads);
  if (!terms) return pass_on(terms);
  note_qp(terms->qp_number);
  if (qp != nullptr && qp_type != IBV_QPT_UD) path_.qp_type = qp->qp_type;
  auto session = port_->connect(path_, *terms, *this);
  if (!session) return pass_on(session);
  session_ = std::move(*session);
  ours_ = *terms;
  ours_.private_data = {};
  stage_ = Stage::session;
  return {};
}

void Identifier::on_accepted(const Terms& theirs) {
  take_terms(theirs);
  path_.mtu = session_->path_mtu();
  path_record_.mtu = static_cast<uint8_t>(path_.mtu);
  auto type = RDMA_CM_EVENT_ESTABLISHED;
  if (qp_type != IBV_QPT_UD) {
    core::QueuePair* managed = managed_qp();
    if (managed == nullptr) {
      type = RDMA_CM_EVENT_CONNECT_RESPONSE;
    } else if (const auto ready = move_qp(*managed, {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})) {
      (void)session_->confirm();
    } else {
      (void)session_->reject({});
      return on_event(RDMA_CM_EVENT_CONNECT_ERROR, -ready.error().code, {});
    }
  }
  raise(make_offer_event(type, theirs));
}

void Identifier::on_request(std::unique_ptr<Session> session, const Path& path,
                            const Terms& theirs) {
  Identifier& id =
      manager_.add(std::unique_ptr<Identifier>(new Identifier(manager_, channel_, false)));
  id.ps = ps;
  id.awaits_hand_over_ = true;
  id.qp_type = path.qp_type;
  id.path_ = path;
  if (has_own_ack_timeout_) id.path_.ack_timeout = path_.ack_timeout;
  if (path_.traffic_class != 0) id.path_.traffic_class = path_.traffic_class;
  if (path.is_remote) {
    --backlog_room_;
  } else if (path.local.ip.is_link_local()) {
    id.path_.local.scope = id.path_.remote.scope = path_.local.scope;
  }
  id.stage_ = Stage::session;
  id.session_ = std::move(session);
  id.session_->observe(id);
  id.take_terms(theirs);
  id.ours_.retry_count = theirs.retry_count;
  id.attach_device();
  id.publish_addresses();
  id.publish_route();

  auto request = id.make_offer_event(RDMA_CM_EVENT_CONNECT_REQUEST, theirs);
  request->listen_id = this;
  request->debt = &debt_;
  raise(std::move(request));
}

Result<bool> Identifier::accept(const rdma_conn_param* parameters) {
  const Lock lock(device().engine_lock());
  if (!session_) return fail(EINVAL, "there is no request to accept");
  auto terms = offer(parameters, ours_.responder_resources, ours_.initiator_depth);
  if (!terms) return pass_on(terms);
  if (auto possible = session_->can_accept(terms->private_data.size()); !possible)
    return pass_on(possible);

  note_qp(terms->qp_number);
  core::QueuePair* managed = qp_type != IBV_QPT_UD ? managed_qp() : nullptr;
  // As on Linux, the access rights follow the request, and the limits what the program accepts.
  if (managed != nullptr) {
    if (auto moved = move_qp(*managed, {IBV_QPS_INIT}); !moved) return pass_on(moved);
  }
  ours_ = *terms;
  ours_.retry_count = theirs_->retry_count;
  ours_.private_data = {};
  if (managed != nullptr) {
    if (auto moved = move_qp(*managed, {IBV_QPS_RTR, IBV_QPS_RTS}); !moved) return pass_on(moved);
  }
  session_->accept(*terms);
  return qp_type != IBV_QPT_UD;
}

Result<> Identifier::reject(std::span<const std::byte> private_data) {
  const Lock lock(device().engine_lock());
  if (!session_) return fail(EINVAL, "there is no request to reject");
  return session_->reject(private_data);
}

Result<> Identifier::establish() {
  const Lock lock(device().engine_lock());
  if (!session_ || qp != nullptr) return fail(EINVAL, "it is for a connecting id without a QP");
  return session_->confirm();
}

Result<> Identifier::notify(ibv_event_type type) {
  const Lock lock(device().engine_lock());
  if (!session_ || type != IBV_EVENT_COMM_EST) {
    return fail(EINVAL, "it takes IBV_EVENT_COMM_EST, on an id that has accepted");
  }
  return session_->assume_confirmed();
}

Result<bool> Identifier::disconnect() {
  const Lock lock(device().engine_lock());
  if (!session_ || !session_->can_disconnect()) return fail(EINVAL, "the id is not connected");
  if (qp != managed_) note_qp(qp != nullptr ? qp->qp_num : 0);
  has_disconnected_ = true;
  fail_qp();
  session_->disconnect();
  report_disconnect();
  pollfd queued{.fd = channel_->fd, .events = POLLIN};
  return !is_over_ || poll(&queued, 1, 0) == 1;
}

void Identifier::disconnect_if_it_has(uint32_t qp_number) {
  if (connected_.number != qp_number || find(connected_) == nullptr) return;
  if (session_ && session_->can_disconnect()) session_->disconnect();
}

void Identifier::on_event(rdma_cm_event_type type, int status,
                          std::span<const std::byte> private_data) {
  report_disconnect();
  const core::QueuePair* managed = managed_qp();
  if (type == RDMA_CM_EVENT_DISCONNECTED && managed != nullptr && !has_disconnected_) {
    held_disconnect_ = make_event(type, status);
    held_disconnect_->set_private_data(private_data);
    disconnect_due_ = Clock::now() + longest_disconnect_delay;
    return disconnect_timer_.schedule_now();
  }
  if (type != RDMA_CM_EVENT_ESTABLISHED) is_over_ = true;
  if (qp_type != IBV_QPT_UD &&
      (type == RDMA_CM_EVENT_REJECTED || type == RDMA_CM_EVENT_CONNECT_ERROR)) {
    fail_qp();
  }
  auto made = make_event(type, status);
  made->set_private_data(private_data);
  raise(std::move(made));
}

// Programs poll their CQ, then look for events, and answer DISCONNECTED by destroying the QP and
// with it any completion that came in between. On a busy core, that can be the peer's last word.
void Identifier::review_disconnect(Instant now) {
  if (!held_disconnect_) return;
  device().progress().drain();
  const core::QueuePair* managed = managed_qp();
  if (managed != nullptr && now < disconnect_due_ && managed->has_unpolled_success()) {
    return disconnect_timer_.schedule(now + 1ms);
  }
  report_disconnect();
}

void Identifier::report_disconnect() {
  if (!held_disconnect_) return;
  is_over_ = true;
  raise(std::move(held_disconnect_));
}

}  // namespace farwire::cm
