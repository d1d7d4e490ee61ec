#include "transport/iwarp/iwarp_transport.hpp"

#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "core/device/fabric_port.hpp"
#include "util/log.hpp"
#include "util/random.hpp"

namespace farwire::iwarp {
namespace {

constexpr uint32_t streak_of_a_favourite = 16;
// The other streams get a look this often.
constexpr uint32_t polls_per_look = 16;

}  // namespace

core::Capabilities IwarpTransport::capabilities(const Settings& settings) {
  return {.has_unreliable_qps = false,
          .has_send_with_immediate = false,
          .has_sqd = false,
          .has_rnr_naks = false,
          .fixed_patience = settings.iwarp_timeout,
          .protocol = "iWARP",
          .alternative = "use --wire auto or roce"};
}

IwarpTransport::IwarpTransport(core::Device& device) : device_(device) {
  device.worker().add(*this);
}

Result<> IwarpTransport::open() {
  if (ready_) return {};
  outbox_ = std::make_unique_for_overwrite<Outbox>();
  auto epoll = Descriptor::from(epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll descriptor");
  if (!epoll) return pass_on(epoll);
  return device_.worker().watch(epoll->get(), *this).map([&] { ready_ = std::move(*epoll); });
}

bool IwarpTransport::can_leave(ExitFlush& flush) {
  size_t left = 0;
  for (const auto& [number, entry] : streams_) left += entry.stream->drain(flush.input);
  if (left == 0) return true;
  if (left < flush.least_left) {
    flush.least_left = left;
    flush.deadline = Clock::now() + timeout();
  }
  if (Clock::now() < flush.deadline) return false;
  warn_from_handler("the process ends with bytes that its iWARP peers have not taken");
  return true;
}

// Streams

void IwarpTransport::follow_fabric() {
  device_.fabric()->subscribe([this] {
    for (const auto& [number, entry] : streams_) entry.stream->follow_fabric();
  });
}

Result<std::shared_ptr<Stream>> IwarpTransport::adopt(TcpSocket socket,
                                                      const Agreement& agreement) {
  if (auto opened = open(); !opened) return pass_on(opened);
  uint32_t number = 0;
  while (number < 2 || streams_.contains(number)) number = random_bits() & 0xff'ffff;
  auto stream = std::make_shared<Stream>(*this, std::move(socket), agreement, number);
  streams_.emplace(number, Entry{stream.get()});
  stream->follow_fabric();
  return watch(*stream).map([&] { return stream; });
}

Result<std::unique_ptr<core::Connection>> IwarpTransport::connect(
    core::QueuePair& qp, const core::Destination& /*destination*/) {
  const auto found = streams_.find(qp.attributes().dest_qp_num);
  if (found == streams_.end() || !found->second.stream->can_attach()) {
    return device_.capabilities().refuse("connect a QP without rdma_cm");
  }
  return std::make_unique<Endpoint>(qp, *this, found->second.stream->shared_from_this());
}

void IwarpTransport::forget(Stream& stream) {
  if (favourite_ == &stream) favourite_ = nullptr;
  if (!streams_.contains(stream.number())) return;
  (void)set_watched(stream, 0);
  streams_.erase(stream.number());
}

Result<> IwarpTransport::watch(Stream& stream) {
  if (favourite_ == &stream) {
    if (stream.is_open() && stream.interest() == EPOLLIN) return {};
    favourite_ = nullptr;
  }
  return set_watched(stream, stream.interest());
}

// With no events a socket leaves the epoll, which would go on reporting its errors.
Result<> IwarpTransport::set_watched(Stream& stream, uint32_t events) {
  uint32_t& watched = streams_.at(stream.number()).watched;
  if (watched == events) return {};
  int operation = events == 0 ? EPOLL_CTL_DEL : EPOLL_CTL_MOD;
  if (watched == 0) operation = EPOLL_CTL_ADD;
  epoll_event event{.events = events, .data = {.ptr = &stream}};
  if (epoll_ctl(ready_.get(), operation, stream.fd(), &event) != 0 && events != 0) {
    return fail_errno("cannot watch a TCP socket");
  }
  watched = events;
  return {};
}

// Arrivals. No stream is destroyed while they are served, since streams end in tasks.

bool IwarpTransport::poll() {
  if (!polling_.is_looking()) return false;
  bool worked = favourite_ != nullptr && favourite_->on_ready(EPOLLIN);
  if (favourite_ == nullptr || (!worked && ++polls_ % polls_per_look == 0) ||
      (worked && ++streak_ % polls_per_look == 0)) {
    worked |= serve_ready();
  }
  if (!worked) {
    polling_.note_empty_poll();
  } else if (polling_.is_passive()) {
    polling_.end_of_batch(Clock::now());
  } else {
    polling_.note_traffic();
  }
  choose_waking();
  return worked;
}

// The poll before this has served the streams, unless it was not looking.
void IwarpTransport::on_readable() {
  if (polling_.is_looking()) return;
  polling_.note_traffic();
  poll();
}

bool IwarpTransport::serve_ready() {
  std::array<epoll_event, 16> events;
  // epoll_wait() is a cancellation point.
  const long count =
      syscall(SYS_epoll_pwait, ready_.get(), events.data(), events.size(), 0, nullptr, 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0L))) {
    Stream& stream = *static_cast<Stream*>(event.data.ptr);
    stream.on_ready(event.events);
    consider_as_favourite(stream);
  }
  return count > 0;
}

void IwarpTransport::consider_as_favourite(Stream& stream) {
  drop_favourite();
  if (std::exchange(candidate_, &stream) != &stream) streak_ = 0;
  if (++streak_ < streak_of_a_favourite || wakes_ || polling_.is_passive() || !stream.is_open() ||
      stream.interest() != EPOLLIN) {
    return;
  }
  (void)set_watched(stream, 0);
  favourite_ = &stream;
}

void IwarpTransport::drop_favourite() {
  if (Stream* stream = std::exchange(favourite_, nullptr)) {
    streak_ = 0;
    stream->refresh();
  }
}

// Who watches

void IwarpTransport::note_sent() {
  polling_.note_traffic();
  choose_waking();
}

void IwarpTransport::note_one_sided() {
  if (polling_.attention() == Attention::awake) polling_.note_one_sided(Clock::now());
}

void IwarpTransport::announce(Attention attention) {
  polling_.announce(attention, device_.worker().is_contested());
  if (ready_) choose_waking();
}

void IwarpTransport::choose_waking() {
  const bool wakes = polling_.wakes().value_or(wakes_);
  if (std::exchange(wakes_, wakes) == wakes) return;
  if (wakes) drop_favourite();
  device_.worker().change_watch(ready_.get(), wakes ? Await::input : Await::nothing);
}

}  // namespace farwire::iwarp
