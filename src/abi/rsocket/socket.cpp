// The life of a socket.
#include "abi/rsocket/socket.hpp"

#include <fcntl.h>
#include <netinet/tcp.h>

#include "util/cancellation.hpp"

namespace farwire::rsocket {
namespace {

constexpr int resolve_milliseconds = 2000;
// A look at the channel is a system call, and a thread that sleeps is woken by it in any case.
constexpr Duration time_between_cm_looks = 10ms;

socklen_t size_of_address(int family) {
  return family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

int errno_of(const rdma_cm_event& event) {
  switch (event.event) {
    case RDMA_CM_EVENT_REJECTED: return ECONNREFUSED;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR: return EHOSTUNREACH;
    case RDMA_CM_EVENT_UNREACHABLE: return event.status == -ECONNREFUSED ? ECONNREFUSED : ETIMEDOUT;
    default: return ECONNRESET;
  }
}

}  // namespace

Result<std::shared_ptr<Socket>> Socket::create(int family) {
  rdma_event_channel* channel = farwire_rdma_create_event_channel();
  if (channel == nullptr) return Failure(SystemError{errno});
  fcntl(channel->fd, F_SETFL, O_NONBLOCK);
  return std::shared_ptr<Socket>(new Socket(channel, family));
}

Socket::~Socket() {
  const NoCancellation no_cancellation;
  connection_.reset();
  if (id_ != nullptr) farwire_rdma_destroy_id(id_);
  farwire_rdma_destroy_event_channel(channel_);
}

int Socket::check_address(const sockaddr* address, socklen_t size) const {
  if (address == nullptr || size < size_of_address(family_)) return EINVAL;
  return address->sa_family == family_ ? 0 : EAFNOSUPPORT;
}

int Socket::bind(const sockaddr* address, socklen_t size) {
  const Guard guard(lock_);
  if (const int error = check_address(address, size)) return error;
  if (state_ != State::fresh) return EINVAL;
  if (id_ == nullptr && farwire_rdma_create_id(channel_, &id_, nullptr, RDMA_PS_TCP) != 0)
    return errno;
  options_.apply_to(*id_);
  if (farwire_rdma_bind_addr(id_, const_cast<sockaddr*>(address)) != 0) return errno;
  state_ = State::bound;
  return 0;
}

// Connecting

int Socket::connect(const sockaddr* address, socklen_t size) {
  Guard guard(lock_);
  if (state_ == State::fresh || state_ == State::bound) {
    if (const int error = check_address(address, size)) return error;
    state_ = State::connecting;
    if (const int error = start_connecting(address)) {
      end(0);
      return error;
    }
    if (is_nonblocking) return EINPROGRESS;
  } else {
    const bool was_connecting = state_ == State::connecting;
    advance();
    if (was_open_) return was_connecting ? 0 : EISCONN;
    if (state_ == State::listening) return EISCONN;
    if (state_ == State::connecting && is_nonblocking) return EALREADY;
  }
  for (Instant deadline{}; state_ == State::connecting;) {
    if (const int error = await_turn(guard, POLLOUT, 0, deadline)) {
      return error == EAGAIN ? EINPROGRESS : error;
    }
  }
  if (was_open_) return 0;
  return error_ != 0 ? std::exchange(error_, 0) : ECONNABORTED;
}

// Resolving takes only a look at this host's tables, so the request is under way when this returns.
int Socket::start_connecting(const sockaddr* address) {
  const NoCancellation no_cancellation;
  if (id_ == nullptr) {
    if (farwire_rdma_create_id(channel_, &id_, nullptr, RDMA_PS_TCP) != 0) return errno;
    options_.apply_to(*id_);
  }
  auto* const destination = const_cast<sockaddr*>(address);
  if (farwire_rdma_resolve_addr(id_, nullptr, destination, resolve_milliseconds) != 0) return errno;
  if (const int error = await_resolution()) return error;
  if (farwire_rdma_resolve_route(id_, resolve_milliseconds) != 0) return errno;
  if (const int error = await_resolution()) return error;

  auto connection = Connection::create(*id_, options_.sizes());
  if (!connection) return connection.error().code;
  connection_ = std::move(*connection);
  const auto greeting = connection_->stream().terms().emit();
  // An iWARP adapter may begin with a Read.
  rdma_conn_param terms{
      .private_data = greeting.data(),
      .private_data_len = Terms::size,
      .initiator_depth = id_->verbs->device->transport_type == IBV_TRANSPORT_IWARP,
      .retry_count = 7,
      .rnr_retry_count = 7};
  return farwire_rdma_connect(id_, &terms) == 0 ? 0 : errno;
}

int Socket::await_resolution() {
  rdma_cm_event* event = nullptr;
  while (farwire_rdma_get_cm_event(channel_, &event) != 0) {
    pollfd channel{channel_->fd, POLLIN};
    if (errno != EAGAIN) return errno;
    if (poll(&channel, 1, 2 * resolve_milliseconds) == 0) return ETIMEDOUT;
  }
  const int error = event->status == 0 ? 0 : errno_of(*event);
  farwire_rdma_ack_cm_event(event);
  return error;
}

// Progress

void Socket::advance() {
  if (!connection_) return;
  if (connection_->poll()) note_activity();
  if (state_ >= State::ended) return;
  const Instant now = Clock::now();
  if (state_ != State::open || now >= next_cm_look_) {
    next_cm_look_ = now + time_between_cm_looks;
    take_cm_events();
  }
  if (connection_->error() != 0) return end(connection_->error());
  if (state_ != State::open) return;
  if (connection_->is_flushed() || connection_->stream().has_peer_left()) return end(0);
  if (now < next_keepalive_) return;
  const Duration idle_time = options_.keepalive_time();
  next_keepalive_ = idle_time != Duration{} ? now + idle_time : never;
  if (std::exchange(activity_at_keepalive_, activity_) == activity_ && next_keepalive_ != never) {
    connection_->send_control(Stream::keepalive());
    connection_->send_controls();
  }
}

void Socket::take_cm_events() {
  const NoCancellation no_cancellation;
  for (rdma_cm_event* event = nullptr; farwire_rdma_get_cm_event(channel_, &event) == 0;) {
    on_cm_event(*event);
    farwire_rdma_ack_cm_event(event);
    note_activity();
  }
}

void Socket::on_cm_event(const rdma_cm_event& event) {
  if (state_ >= State::ended || event.event == RDMA_CM_EVENT_ADDR_CHANGE) return;
  if (event.event != RDMA_CM_EVENT_ESTABLISHED) {
    // What came before the end is still to be read.
    connection_->poll();
    return end(event.event == RDMA_CM_EVENT_DISCONNECTED ? connection_->error() : errno_of(event));
  }
  if (state_ == State::connecting) {
    const rdma_conn_param& terms = event.param.conn;
    const auto theirs =
        Terms::parse({static_cast<const std::byte*>(terms.private_data), terms.private_data_len});
    if (!theirs) return end(EPROTO);
    connection_->stream().start(*theirs);
  }
  state_ = State::open;
  was_open_ = true;
  connection_->on_established();
  connection_->send_controls();
}

void Socket::end(int error) {
  const NoCancellation no_cancellation;
  if (was_open_ || error == EPROTO) farwire_rdma_disconnect(id_);
  state_ = State::ended;
  error_ = error;
  note_activity();
}

void Socket::note_activity() {
  ++activity_;
  sleepers_.wake();
}

short Socket::readiness() {
  constexpr short over = POLLIN | POLLOUT | POLLRDHUP | POLLHUP | drained;
  switch (state_) {
    case State::fresh:
    case State::bound: return POLLOUT | POLLHUP | drained;
    case State::listening: return accepted_.empty() ? 0 : POLLIN;
    case State::connecting: return 0;
    case State::ended:
      if (error_ != 0) return over | POLLERR;
      // Programs take a hang-up to mean that there is no more to read.
      return was_open_ && connection_->stream().unread() != 0 ? over & ~POLLHUP : over;
    case State::closed: return over | POLLNVAL;
    default: break;
  }
  const bool has_all = is_read_shut_ || connection_->stream().has_peer_finished();
  return static_cast<short>((has_all ? POLLIN | POLLRDHUP : 0) |
                            (has_all && is_write_shut_ ? POLLHUP : 0) |
                            (connection_->stream().unread() != 0 ? POLLIN : 0) |
                            (is_write_shut_ || connection_->can_send() ? POLLOUT : 0) |
                            (connection_->is_sending() ? 0 : drained));
}

// Waiting

bool Socket::Poll::look() {
  const Guard guard(socket_.lock_);
  socket_.advance();
  const int always = events_ == drained ? 0 : POLLERR | POLLHUP | POLLNVAL;
  found = static_cast<short>(socket_.readiness() & (events_ | always));
  activity = socket_.activity_;
  return found != 0;
}

Instant Socket::Poll::start_sleeping(int alarm, std::vector<pollfd>& descriptors) {
  const Guard guard(socket_.lock_);
  socket_.sleepers_.add(alarm);
  if (!socket_.connection_ || socket_.state_ >= State::ended) return never;
  socket_.connection_->arm();
  descriptors.push_back({socket_.connection_->descriptor(), POLLIN});
  descriptors.push_back({socket_.descriptor(), POLLIN});
  return socket_.state_ == State::open ? socket_.next_keepalive_ : never;
}

void Socket::Poll::stop_sleeping(int alarm, std::span<const pollfd> descriptors) {
  const Guard guard(socket_.lock_);
  socket_.sleepers_.remove(alarm);
  if (descriptors.empty()) return;
  if (descriptors[0].revents != 0) {
    socket_.connection_->take_event();
    socket_.sleepers_.wake();  // They have to arm it again.
  }
  if (descriptors[1].revents != 0) socket_.next_cm_look_ = {};
}

int Socket::await(Guard& guard, short events, Instant deadline) {
  Poll poll(*this, events);
  Watch* const watch = &poll;
  guard.unlock();
  const int error = await_any({&watch, 1}, {}, deadline);
  guard.lock();
  return error;
}

// `deadline` starts as zero, and is kept for the whole call.
int Socket::await_turn(Guard& guard, short direction, int flags, Instant& deadline) {
  if (is_nonblocking || (flags & MSG_DONTWAIT) != 0) return EAGAIN;
  if (deadline == Instant{}) {
    const Duration limit = options_.time_limit(direction);
    deadline = limit == Duration{} ? never : Clock::now() + limit;
  }
  const int error = await(guard, direction, deadline);
  if (error == EINTR && deadline == never && restarts_after_signals()) return 0;
  return error == ETIMEDOUT ? EAGAIN : error;
}

// Ending

int Socket::shut_down(int how) {
  if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR) return EINVAL;
  Guard guard(lock_);
  if (state_ == State::listening) {
    stop_listening(guard);
    end(0);
    return 0;
  }
  advance();
  if (!was_open_) return ENOTCONN;
  is_read_shut_ |= how != SHUT_WR;
  if (how != SHUT_RD && !std::exchange(is_write_shut_, true)) {
    connection_->send_control(Stream::farewell(Stream::Farewell::no_more_data));
    connection_->send_controls();
  }
  note_activity();
  return 0;
}

void Socket::close() {
  const NoCancellation no_cancellation;
  Guard guard(lock_);
  if (state_ == State::listening) stop_listening(guard);
  if (state_ == State::open || state_ == State::accepting) {
    connection_->send_control(Stream::farewell(Stream::Farewell::disconnect));
    // One that is not established has sent nothing, and its peer may be this very thread.
    const Instant deadline = Clock::now() + (state_ == State::open ? options_.linger_time() : 0s);
    while (await(guard, drained, deadline) == EINTR) continue;
    if (state_ == State::open) end(0);
  }
  state_ = State::closed;
  note_activity();
}

// Names and options

int Socket::name(bool of_peer, sockaddr* address, socklen_t* size) {
  const Guard guard(lock_);
  if (of_peer) advance();
  if (of_peer && !was_open_) return ENOTCONN;
  const sockaddr_in6 unbound{.sin6_family = static_cast<sa_family_t>(family_)};
  const void* known = &unbound;
  if (state_ != State::fresh && id_ != nullptr) {
    known = of_peer ? &id_->route.addr.dst_addr : &id_->route.addr.src_addr;
  }
  const socklen_t whole = size_of_address(static_cast<const sockaddr*>(known)->sa_family);
  return copy_out(known, whole, address, size, whole);
}

int Socket::set_option(int level, int name, std::span<const std::byte> value) {
  const Guard guard(lock_);
  next_keepalive_ = {};
  --activity_at_keepalive_;
  return options_.set(level, name, value, connection_ != nullptr);
}

int Socket::get_option(int level, int name, void* value, socklen_t* size) {
  const Guard guard(lock_);
  const auto give = [&](int number) {
    return copy_out(&number, sizeof number, value, size, sizeof number);
  };
  if (level == SOL_SOCKET && name == SO_TYPE) return give(SOCK_STREAM);
  if (level == SOL_SOCKET && name == SO_ACCEPTCONN) return give(state_ == State::listening ? 1 : 0);
  if (level == SOL_SOCKET && name == SO_ERROR) {
    advance();
    return give(std::exchange(error_, 0));
  }
  if (level == IPPROTO_TCP && name == TCP_INFO && size != nullptr) {
    tcp_info info{};  // The rest is about TCP's own segments and timers.
    info.tcpi_state = state_ == State::open        ? TCP_ESTABLISHED
                      : state_ == State::listening ? TCP_LISTEN
                                                   : TCP_CLOSE;
    return copy_out(&info, sizeof info, value, size, std::min<socklen_t>(sizeof info, *size));
  }
  return options_.get(level, name, value, size);
}

}  // namespace farwire::rsocket
