#include "cm/id/connection.hpp"

#include <poll.h>

#include "worker/gathering.hpp"
#include "worker/wait.hpp"

namespace farwire::cm {

Connection::Connection(Manager& manager, rdma_cm_id& id, Addresses& addresses, EventSource& events)
    : Task(manager.worker()),
      manager_(manager),
      id_(id),
      addresses_(addresses),
      events_(events),
      qp_type_(id.qp_type) {}

std::unique_ptr<Event> Connection::make_offer_event(rdma_cm_event_type type, const Terms& theirs) {
  auto made = events_.make(type);
  if (id_.qp_type == IBV_QPT_UD) {
    made->param.ud = {.ah_attr = addresses_.address_vector(),
                      .qp_num = theirs.qp_number,
                      .qkey = theirs.queue_key};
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

// The active side

Result<> Connection::connect(const rdma_conn_param* parameters) {
  auto terms = negotiation_.offer(id_, parameters);
  if (!terms) return pass_on(terms);
  note_qp(terms->qp_number);
  if (id_.qp != nullptr && id_.qp_type != IBV_QPT_UD) qp_type_ = id_.qp->qp_type;
  Path path = addresses_.path();
  path.qp_type = qp_type_;
  auto session = addresses_.port().connect(path, *terms, *this);
  if (!session) return pass_on(session);
  session_ = std::move(*session);
  negotiation_.set_ours(*terms);
  return {};
}

void Connection::on_accepted(const Terms& theirs) {
  negotiation_.take_reply(theirs);
  addresses_.set_mtu(session_->path_mtu());
  const bool is_lookup = id_.qp_type == IBV_QPT_UD;
  auto event = make_offer_event(
      is_lookup ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE, theirs);
  if (manager_.connector().changes_qps_at_once()) (void)confirm_reply(*event);
  events_.raise(std::move(event));
}

// Turns the event into ESTABLISHED or CONNECT_ERROR, unless the program has a QP of its own to
// change. It fails only with not_yet().
Result<> Connection::confirm_reply(Event& response) {
  if (!session_ || !has_managed_qp()) return {};
  auto confirmed = move_managed_qp(negotiation_, {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS});
  if (is_not_yet(confirmed)) return confirmed;
  if (confirmed) confirmed = session_->confirm();
  response.event = confirmed ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
  if (confirmed) return {};
  response.status = -confirmed.error().code;
  has_failed_to_confirm_ = is_over_ = true;
  (void)session_->reject({});
  fail_managed_qp();
  return {};
}

Result<> Connection::establish() {
  const WorkerLock lock(manager_.worker());
  if (!session_ || id_.qp != nullptr) return fail(EINVAL, "it is for a connecting id without a QP");
  return session_->confirm();
}

// The passive side

std::unique_ptr<Event> Connection::take_request(std::unique_ptr<Session> session,
                                                const Terms& theirs) {
  session_ = std::move(session);
  session_->observe(*this);
  negotiation_.take_request(theirs);
  return make_offer_event(RDMA_CM_EVENT_CONNECT_REQUEST, theirs);
}

Result<bool> Connection::accept(const rdma_conn_param* parameters) {
  const bool event_follows = id_.qp_type != IBV_QPT_UD;
  return until_settled([&] {
           const WorkerLock lock(manager_.worker());
           return try_accept(parameters);
         })
      .map([&] { return event_follows; });
}

Result<> Connection::try_accept(const rdma_conn_param* parameters) {
  if (!session_) return fail(EINVAL, "there is no request to accept");
  auto terms = negotiation_.offer(id_, parameters);
  if (!terms) return pass_on(terms);
  if (auto possible = session_->can_accept(terms->private_data.size()); !possible) return possible;
  note_qp(terms->qp_number);
  Negotiation agreed = negotiation_;
  agreed.set_ours(*terms);
  if (id_.qp_type != IBV_QPT_UD) {
    // As on Linux, the access rights follow the request, and the limits what the program accepts.
    if (auto moved = move_managed_qp(negotiation_, {IBV_QPS_INIT}); !moved) return moved;
    if (auto moved = move_managed_qp(agreed, {IBV_QPS_RTR, IBV_QPS_RTS}); !moved) return moved;
  }
  negotiation_ = agreed;
  session_->accept(*terms);
  return {};
}

Result<> Connection::reject(std::span<const std::byte> private_data) {
  const WorkerLock lock(manager_.worker());
  if (!session_) return fail(EINVAL, "there is no request to reject");
  return session_->reject(private_data);
}

Result<> Connection::notify(ibv_event_type type) {
  const WorkerLock lock(manager_.worker());
  if (!session_ || type != IBV_EVENT_COMM_EST) {
    return fail(EINVAL, "it takes IBV_EVENT_COMM_EST, on an id that has accepted");
  }
  return session_->assume_confirmed();
}

// Endings

Result<bool> Connection::disconnect() {
  core::Device& device = addresses_.device();
  uint32_t failed_qp = 0;
  bool event_follows = false;
  {
    const WorkerLock lock(manager_.worker());
    if (!session_ || !session_->can_disconnect()) return fail(EINVAL, "the id is not connected");
    send_held_posts();
    follow_id_qp();
    has_disconnected_ = true;
    failed_qp = fail_managed_qp();
    session_->disconnect();
    report_disconnect();
    pollfd queued{.fd = events_.channel()->fd, .events = POLLIN};
    event_follows = !is_over_ || poll(&queued, 1, 0) == 1;
  }
  // Another thread may have taken the event and destroyed the id by now.
  if (failed_qp != 0) device.wait_for_peers_of(failed_qp, "rdma_disconnect");
  return event_follows;
}

void Connection::disconnect_if_it_has(uint32_t qp_number) {
  if (connected_.number() != qp_number || !session_ || !session_->can_disconnect()) return;
  {
    const DeviceLock lock(manager_, addresses_.device());
    if (connected_.find(addresses_.device()) == nullptr) return;
  }
  session_->disconnect();
}

// An adapter would have sent them by now. The QP may be the program's own.
void Connection::send_held_posts() {
  const DeviceLock lock(manager_, addresses_.device());
  addresses_.device().worker().gathering().release_all();
}

void Connection::close() {
  if (session_ && session_->can_disconnect()) send_held_posts();
  session_.reset();
  held_disconnect_.reset();
}

// Events

void Connection::on_event(rdma_cm_event_type type, int status,
                          std::span<const std::byte> private_data) {
  report_disconnect();
  auto event = events_.make(type, status, private_data);
  if (type == RDMA_CM_EVENT_DISCONNECTED && !has_disconnected_) {
    held_disconnect_ = std::move(event);
    disconnect_due_ = Clock::now() + manager_.worker().policy().longest_disconnect_delay();
    return schedule_now();
  }
  if (type != RDMA_CM_EVENT_ESTABLISHED) is_over_ = true;
  if (manager_.connector().changes_qps_at_once() &&
      (type == RDMA_CM_EVENT_REJECTED || type == RDMA_CM_EVENT_CONNECT_ERROR)) {
    fail_managed_qp();
  }
  events_.raise(std::move(event));
}

// What the peer sent before it disconnected completes before the event, under any PollPolicy.
void Connection::run(Instant now) {
  if (!held_disconnect_) return;
  {
    const DeviceLock lock(manager_, addresses_.device());
    addresses_.device().worker().drain();
    const core::QueuePair* managed = managed_qp();
    if (managed != nullptr && now < disconnect_due_ && managed->has_unpolled_success()) {
      return schedule(now + 1ms);
    }
  }
  report_disconnect();
}

void Connection::report_disconnect() {
  if (!held_disconnect_) return;
  is_over_ = true;
  events_.raise(std::move(held_disconnect_));
}

bool Connection::on_taken(Event& event) {
  if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
    (void)until_settled([&] {
      const WorkerLock lock(manager_.worker());
      follow_id_qp();
      return confirm_reply(event);
    });
  } else if (event.event == RDMA_CM_EVENT_REJECTED || event.event == RDMA_CM_EVENT_DISCONNECTED) {
    const WorkerLock lock(manager_.worker());
    // CONNECT_ERROR was the id's last word.
    if (has_failed_to_confirm_) return false;
    if (event.event == RDMA_CM_EVENT_REJECTED && id_.qp_type != IBV_QPT_UD) fail_managed_qp();
  }
  return true;
}

// The QP

Result<int> Connection::qp_attributes(ibv_qp_attr& attributes) {
  const WorkerLock lock(manager_.worker());
  return negotiation_.qp_attributes(addresses_, qp_type_, attributes);
}

Result<> Connection::prepare(core::QueuePair& qp) {
  return until_settled([&] {
    const WorkerLock lock(manager_.worker());
    const DeviceLock device(manager_, qp.device());
    return qp.qp_type == IBV_QPT_UD
               ? move(qp, negotiation_, {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
               : move(qp, negotiation_, {IBV_QPS_INIT});
  });
}

void Connection::note_qp(uint32_t number) {
  const DeviceLock lock(manager_, addresses_.device());
  managed_ = id_.qp;
  connected_ = WeakQp(addresses_.device().find_qp(number));
}

// Some programs set the id's `qp` themselves.
void Connection::follow_id_qp() {
  if (id_.qp != managed_) note_qp(id_.qp != nullptr ? id_.qp->qp_num : 0);
}

core::QueuePair* Connection::managed_qp() const {
  core::QueuePair* found = connected_.find(addresses_.device());
  return found == managed_ ? found : nullptr;
}

bool Connection::has_managed_qp() const {
  const DeviceLock lock(manager_, addresses_.device());
  return managed_qp() != nullptr;
}

Result<> Connection::move(core::QueuePair& qp, const Negotiation& terms, States states) const {
  for (const ibv_qp_state state : states) {
    ibv_qp_attr attributes{.qp_state = state};
    auto mask = terms.qp_attributes(addresses_, qp.qp_type, attributes);
    if (!mask) return pass_on(mask);
    if (auto moved = qp.modify_locked(attributes, *mask); !moved) return moved;
  }
  return {};
}

Result<> Connection::move_managed_qp(const Negotiation& terms, States states) const {
  const DeviceLock lock(manager_, addresses_.device());
  core::QueuePair* managed = managed_qp();
  return managed != nullptr ? move(*managed, terms, states) : Result<>();
}

uint32_t Connection::fail_managed_qp() const {
  const DeviceLock lock(manager_, addresses_.device());
  core::QueuePair* managed = managed_qp();
  if (managed == nullptr) return 0;
  (void)managed->modify_locked({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
  return managed->qp_num;
}

}  // namespace farwire::cm
