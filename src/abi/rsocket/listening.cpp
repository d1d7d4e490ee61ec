#include <fcntl.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <csignal>

#include "abi/rsocket/socket.hpp"
#include "util/cancellation.hpp"
#include "util/log.hpp"

namespace farwire::rsocket {

int Socket::listen(int backlog) {
  const NoCancellation no_cancellation;
  const sockaddr_in6 anywhere{.sin6_family = static_cast<sa_family_t>(family_)};
  (void)bind(reinterpret_cast<const sockaddr*>(&anywhere), sizeof anywhere);  // Unless it is bound.
  const Guard guard(lock_);
  backlog_ = static_cast<size_t>(std::clamp(backlog, 0, SOMAXCONN)) + 1;
  if (state_ == State::listening) return 0;
  if (state_ != State::bound) return EINVAL;
  acceptor_alarm_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!acceptor_alarm_ || farwire_rdma_listen(id_, SOMAXCONN) != 0) return errno;

  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = 0;
  try {
    acceptor_ = std::thread([this] { serve_requests(); });
    state_ = State::listening;
  } catch (const std::system_error&) {
    error = ENOMEM;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

void Socket::stop_listening(Guard& guard) {
  const NoCancellation no_cancellation;
  state_ = State::ended;
  eventfd_write(acceptor_alarm_.get(), 1);
  guard.unlock();
  acceptor_.join();
  guard.lock();
  accepted_.clear();
  farwire_rdma_destroy_id(std::exchange(id_, nullptr));
}

// Past the backlog, requests wait in rdma_cm.
void Socket::serve_requests() {
  pthread_setname_np(pthread_self(), "farwire-accept");
  for (Guard guard(lock_); state_ == State::listening;) {
    const bool has_room = accepted_.size() < backlog_;
    if (rdma_cm_event* event = nullptr;
        has_room && farwire_rdma_get_cm_event(channel_, &event) == 0) {
      take_request(*event);
      continue;
    }
    guard.unlock();
    std::array<pollfd, 2> sources{{{acceptor_alarm_.get(), POLLIN}, {channel_->fd, POLLIN}}};
    poll(sources.data(), has_room ? 2 : 1, -1);
    eventfd_t count = 0;
    eventfd_read(acceptor_alarm_.get(), &count);
    guard.lock();
  }
}

// Acknowledges the event.
void Socket::take_request(rdma_cm_event& event) {
  const rdma_cm_event request = event;
  const rdma_conn_param& terms = request.param.conn;
  const bool is_request = request.event == RDMA_CM_EVENT_CONNECT_REQUEST;
  const auto theirs = Terms::parse({static_cast<const std::byte*>(terms.private_data),
                                    is_request ? terms.private_data_len : 0U});
  farwire_rdma_ack_cm_event(&event);
  if (!is_request) return;

  bool is_owned = false;
  try {
    auto made = theirs ? create(family_) : Failure(SystemError{EPROTO});
    if (made) {
      Socket& socket = **made;
      socket.id_ = request.id;
      is_owned = true;
      socket.options_ = options_;
      if (socket.answer(request, *theirs) != 0)
        return void(farwire_rdma_reject(request.id, nullptr, 0));
      accepted_.push_back(std::move(*made));
      return note_activity();
    }
    if (!theirs) warn("a connection was refused: it is not one of rsockets, version 1");
  } catch (const std::bad_alloc&) {
    warn("a connection was refused: out of memory");
  }
  if (is_owned) return;
  farwire_rdma_reject(request.id, nullptr, 0);
  farwire_rdma_destroy_id(request.id);
}

int Socket::answer(const rdma_cm_event& request, const Terms& theirs) {
  if (farwire_rdma_migrate_id(id_, channel_) != 0) return errno;
  auto connection = Connection::create(*id_, options_.sizes());
  if (!connection) return connection.error().code;
  connection_ = std::move(*connection);
  connection_->stream().start(theirs);
  const auto greeting = connection_->stream().terms().emit();
  rdma_conn_param terms{
      .private_data = greeting.data(),
      .private_data_len = Terms::size,
      .responder_resources = std::min<uint8_t>(request.param.conn.responder_resources, 1),
      .rnr_retry_count = 7};
  if (farwire_rdma_accept(id_, &terms) != 0) return errno;
  state_ = State::accepting;
  was_open_ = true;
  return 0;
}

int Socket::accept(std::shared_ptr<Socket>& accepted) {
  Guard guard(lock_);
  for (Instant deadline{}; state_ == State::listening && accepted_.empty();) {
    if (const int error = await_turn(guard, POLLIN, 0, deadline)) return error;
  }
  if (state_ != State::listening) return EINVAL;
  const NoCancellation no_cancellation;
  // librspreload's select() marks the wrong descriptor unless ours is above the one that it has
  // just opened for the program.
  Descriptor later(fcntl(accepted_.front()->descriptor(), F_DUPFD_CLOEXEC, 0));
  if (!later) return errno;
  if (accepted_.size() >= backlog_) eventfd_write(acceptor_alarm_.get(), 1);
  accepted = std::move(accepted_.front());
  accepted->later_descriptor_ = std::move(later);
  accepted_.pop_front();
  return 0;
}

}  // namespace farwire::rsocket
