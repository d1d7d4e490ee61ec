#include "cm/iwarp/iwarp_session.hpp"

#include "core/device/fabric_port.hpp"
#include "util/log.hpp"

namespace farwire::cm {
namespace {

// The reply waits for the peer's program, and not only for its host.
constexpr int timeouts_for_a_reply = 6;

iwarp::Depths depths_of(const Terms& terms) {
  return {terms.responder_resources, terms.initiator_depth};
}

SystemError error_of(int code) { return {code, std::generic_category().message(code)}; }

}  // namespace

Terms terms_of(const iwarp::Stream& stream, std::span<const std::byte> private_data) {
  return {.qp_number = stream.number(),
          .responder_resources = stream.agreement().peer.inbound,
          .initiator_depth = stream.agreement().peer.outbound,
          .private_data = private_data};
}

IwarpSession::IwarpSession(iwarp::IwarpTransport& transport, iwarp::TcpSocket socket,
                           const Path& path, const Terms& ours, Session::Observer& observer)
    : Task(transport.device().worker()),
      transport_(transport),
      observer_(&observer),
      stage_(Stage::dialling),
      request_(
          iwarp::make_request(transport.device().settings(), depths_of(ours), ours.private_data)),
      path_(path),
      depths_(depths_of(ours)),
      socket_(std::move(socket)) {
  dial();
}

IwarpSession::IwarpSession(iwarp::IwarpTransport& transport, std::shared_ptr<iwarp::Stream> stream,
                           wire::MpaGreeting request)
    : Task(transport.device().worker()),
      transport_(transport),
      stage_(Stage::request_received),
      request_(std::move(request)),
      stream_(std::move(stream)) {
  stream_->observe(this);
}

IwarpSession::~IwarpSession() {
  hang_up();
  if (!stream_) return;
  stream_->observe(nullptr);
  try {
    if (!reject({})) stream_->close();
  } catch (const std::bad_alloc&) {
    warn("out of memory: a peer was not told that its connection has ended");
  }
}

// The active side

// In a fabric the kernel would connect at once, whatever the faults. So the attempt waits here
// instead: while the way is cut, and for the delay of a round trip.
bool IwarpSession::is_held_by_fabric() {
  core::FabricPort* fabric = transport_.device().fabric();
  if (fabric == nullptr) return false;
  const fabric::End near = fabric->end_at(path_.local.ip);
  const fabric::End far = fabric->member_at_tcp_port(path_.remote);
  const std::string cut = fabric->why_cut(near, far);
  const Instant now = Clock::now();
  held_since_ = std::min(held_since_, now);
  const Instant due = held_since_ + 2 * fabric->plan().between(near, far).packets.delay;
  if (cut.empty() && now >= due) return false;
  stage_ = Stage::held;
  if (now < held_since_ + transport_.timeout()) {
    schedule(deadline_ = cut.empty() ? std::min(due, now + 20ms) : now + 20ms);
  } else {
    give_up({ETIMEDOUT, cut.empty() ? "the fabric's delay is longer than the timeout" : cut});
  }
  return true;
}

void IwarpSession::dial() {
  if (is_held_by_fabric()) return;
  stage_ = Stage::dialling;
  socket_.tune(transport_.timeout(), path_.traffic_class);
  const auto dialled = socket_.connect(path_.remote).and_then([&]() REQUIRES(worker_lock) {
    return transport_.device().worker().watch(socket_.fd(), *this, Await::output);
  });
  if (!dialled) return on_dialled(dialled.error().code);
  schedule(deadline_ = Clock::now() + transport_.timeout());
}

void IwarpSession::on_dialled(int error) {
  const Instant now = Clock::now();
  if (error == 0) {
    const auto bytes = request_.emit();
    transport_.show(socket_.local_address(), path_.remote, bytes, true);
    const auto count = socket_.send(bytes);
    // A new socket has room for it.
    if (count != std::ssize(bytes)) return give_up(error_of(count < 0 ? -int(count) : ENOBUFS));
    stage_ = Stage::request_sent;
    transport_.device().worker().change_watch(socket_.fd(), Await::input);
    schedule(deadline_ = now + timeouts_for_a_reply * transport_.timeout());
  } else if (error != ECONNREFUSED) {
    give_up(error_of(error));
  } else if (no_listener_.waited(now) <
             transport_.device().worker().policy().patience_for_a_listener()) {
    hang_up();
    stage_ = Stage::redialling;
    schedule(deadline_ = no_listener_.next_look(now) + 100us);
  } else {
    end(RDMA_CM_EVENT_REJECTED, ECONNREFUSED);
  }
}

void IwarpSession::on_readable() {
  if (stage_ == Stage::dialling) {
    const int error = socket_.take_error();
    if (error != 0 || socket_.remote_address().family != AF_UNSPEC) on_dialled(error);
    return;
  }
  const auto reply = reader_.read(socket_);
  if (!reply && reply.error().code == ECONNRESET && request_.revision > 1) {
    return give_up({ECONNRESET, reply.error().cause + "; an old peer may need --iwarp-mpa 1"});
  }
  if (!reply) return give_up(reply.error());
  if (*reply) on_reply(**reply);
}

void IwarpSession::on_reply(const wire::MpaGreeting& reply) {
  transport_.show(socket_.local_address(), path_.remote, reply.emit(), false);
  if (reply.rejects) {
    const size_t size = std::min(reply.private_data.size(), iwarp::most_private_bytes);
    return end(RDMA_CM_EVENT_REJECTED, ECONNREFUSED, std::span(reply.private_data).first(size));
  }
  const auto agreement = iwarp::judge_reply(request_, reply, depths_);
  transport_.device().worker().unwatch(socket_.fd());
  auto stream = transport_.adopt(
      std::move(socket_), agreement.value_or(iwarp::Agreement{.crc = request_.crc || reply.crc}));
  if (!stream) return give_up(stream.error());
  if (!agreement) {
    if (const auto fault = agreement.error().fault) (*stream)->terminate({*fault});
    return give_up(agreement.error().error);
  }
  stage_ = Stage::reply_received;
  stream_ = std::move(*stream);
  stream_->observe(this);
  observer_->on_accepted(terms_of(*stream_, reply.private_data));
}

void IwarpSession::run(Instant now) {
  if (stage_ > Stage::request_sent) return;
  if (now < deadline_) return schedule(deadline_);
  if (stage_ == Stage::held) return dial();
  if (stage_ == Stage::dialling) {
    return give_up({ETIMEDOUT, "it is down, or a firewall drops connections to that TCP port"});
  }
  if (stage_ == Stage::request_sent) {
    return give_up({ETIMEDOUT, "it is stopped, does not accept, or does not speak iWARP"});
  }
  auto socket = iwarp::TcpSocket::bind(path_.local, false, true);
  if (!socket) return give_up(socket.error());
  socket_ = std::move(*socket);
  dial();
}

void IwarpSession::hang_up() {
  transport_.device().worker().unwatch(socket_.fd());
  socket_ = {};
}

// The events are those of Linux.
void IwarpSession::give_up(const SystemError& error) {
  warn_of_failure("cannot connect to {}: {}", path_.remote.text(), error.cause);
  switch (error.code) {
    case EPIPE:
    case ECONNRESET: return end(RDMA_CM_EVENT_REJECTED, ECONNRESET);
    case ETIMEDOUT:
    case EHOSTUNREACH:
    case ENETUNREACH: return end(RDMA_CM_EVENT_UNREACHABLE, error.code);
    default: return end(RDMA_CM_EVENT_CONNECT_ERROR, error.code);
  }
}

void IwarpSession::end(rdma_cm_event_type type, int code, std::span<const std::byte> private_data) {
  hang_up();
  stage_ = Stage::failed;
  observer_->on_event(type, -code, private_data);
}

Result<> IwarpSession::confirm() {
  if (stage_ != Stage::reply_received) return fail(EINVAL, "no reply awaits confirmation");
  stage_ = Stage::established;
  stream_->start({});
  return {};
}

// The passive side

Result<> IwarpSession::can_accept(size_t /*private_size*/) const {
  if (stage_ == Stage::request_received && stream_->is_waiting()) return {};
  return blameless(fail(EINVAL, "there is no request to accept, or its sender has given up"));
}

// MPA has no third message, so this side is established at once.
void IwarpSession::accept(const Terms& ours) {
  stage_ = Stage::established;
  stream_->start(
      iwarp::make_reply(request_, stream_->agreement(), depths_of(ours), ours.private_data).emit());
  observer_->on_event(RDMA_CM_EVENT_ESTABLISHED, 0, {});
}

Result<> IwarpSession::assume_confirmed() {
  if (stage_ == Stage::established) return fail(EISCONN, "it is established already");
  return fail(EINVAL, "no confirmation is awaited");
}

// Both

// The active side has no message to do it with, and only closes.
Result<> IwarpSession::reject(std::span<const std::byte> private_data) {
  if (stage_ != Stage::request_received && stage_ != Stage::reply_received) {
    return blameless(fail(EINVAL, "there is no request or reply to reject"));
  }
  stream_->observe(nullptr);
  const bool is_passive = std::exchange(stage_, Stage::failed) == Stage::request_received;
  stream_->close(is_passive ? iwarp::make_rejection(request_, private_data).emit()
                            : std::vector<std::byte>());
  return {};
}

void IwarpSession::on_closed() {
  if (stage_ != Stage::established) return end(RDMA_CM_EVENT_REJECTED, ECONNRESET);
  observer_->on_event(RDMA_CM_EVENT_DISCONNECTED, 0, {});
}

}  // namespace farwire::cm
