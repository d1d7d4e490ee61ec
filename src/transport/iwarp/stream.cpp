#include "transport/iwarp/stream.hpp"

#include <sys/epoll.h>

#include <system_error>
#include <utility>

#include "core/device/fabric_port.hpp"
#include "transport/iwarp/iwarp_transport.hpp"
#include "util/log.hpp"

namespace farwire::iwarp {
namespace {

// TCP's segments grow with its window, and shrink with the path's MTU.
constexpr size_t bytes_between_sizings = size_t{4} << 20;
constexpr size_t bulk_bytes = size_t{32} << 10;
// How long a closed stream keeps its last bytes for a peer that does not read.
constexpr int most_timeouts_in_closing = 60;
constexpr int checks_per_timeout = 8;

}  // namespace

Stream::Stream(IwarpTransport& transport, TcpSocket socket, const Agreement& agreement,
               uint32_t number)
    : Task(transport.device().worker()),
      transport_(transport),
      socket_(std::move(socket)),
      agreement_(agreement),
      number_(number),
      local_(socket_.local_address()),
      peer_(socket_.remote_address()),
      segment_size_(socket_.segment_size()) {
  if (core::FabricPort* fabric = transport.device().fabric()) {
    way_ = std::make_unique<FabricWay>(
        FabricWay{fabric->end_at(local_.ip), fabric->member_at_tcp_port(peer_)});
  }
}

Stream::~Stream() {
  transport_.forget(*this);
  if (auto* observer = transport_.device().observer()) observer->on_stream_closed(local_, peer_);
}

void Stream::start(std::span<const std::byte> greeting) {
  if (!is_waiting()) return;
  state_ = State::open;
  show(greeting, true);
  unsent_.assign(greeting.begin(), greeting.end());
  send_unsent();
  if (endpoint_ != nullptr) endpoint_->on_turn();
  refresh();
}

void Stream::attach(Endpoint* endpoint) {
  endpoint_ = endpoint;
  has_carried_qp_ = !is_waiting();
  if (endpoint != nullptr && state_ == State::open) wants_turn_ = true;
  if (endpoint != nullptr && state_ >= State::closing) schedule_now();
  refresh();
}

// Readiness

uint32_t Stream::interest() const {
  if (state_ == State::closed || is_cut()) return 0;
  const uint32_t output = is_blocked() || wants_turn_ ? uint32_t{EPOLLOUT} : 0;
  if (state_ == State::closing) return output | EPOLLIN;
  if (state_ == State::waiting || endpoint_ == nullptr) return output | EPOLLRDHUP;
  return output | (reading_ && (!way_ || way_->input.wants_more()) ? uint32_t{EPOLLIN} : 0);
}

void Stream::refresh() {
  if (const auto watched = transport_.watch(*this); !watched) finish(watched.error().code);
}

void Stream::set_reading(bool reading) {
  if (std::exchange(reading_, reading) == reading) return;
  refresh();
  if (way_) schedule(way_->input.next_due());
}

void Stream::want_turn() {
  if (!std::exchange(wants_turn_, true)) refresh();
}

bool Stream::on_ready(uint32_t events) {
  if (way_) [[unlikely]] {
    follow_fabric();
    if (is_cut()) return false;
  }
  const uint32_t before = interest();
  const bool has_failed = (events & (EPOLLERR | EPOLLHUP)) != 0;
  const bool can_send = (before & EPOLLOUT) != 0 && ((events & EPOLLOUT) != 0 || has_failed);
  const bool can_receive = (events & ~uint32_t{EPOLLOUT}) != 0;
  bool worked = can_send;
  if (can_send) {
    wants_turn_ = false;
    send_unsent();
    if (state_ == State::open && endpoint_ != nullptr && !is_blocked()) endpoint_->on_turn();
  }
  if (can_receive && (state_ == State::closing || drops_input_)) {
    if (const auto count = socket_.discard(); count <= 0 && count != -EAGAIN) finish(0);
  } else if (can_receive && (before & EPOLLRDHUP) != 0) {
    finish(0);
  } else if (can_receive && state_ == State::open && reading_) {
    worked |= endpoint_->on_readable();
  }
  if (interest() != before) refresh();
  return worked;
}

// Data

void Stream::show(std::span<const std::byte> bytes, bool is_outgoing) const {
  transport_.show(local_, peer_, bytes, is_outgoing);
}

Outbox& Stream::outbox() {
  if (sent_since_sizing_ >= bytes_between_sizings) [[unlikely]] {
    sent_since_sizing_ = 0;
    segment_size_ = socket_.segment_size();
  }
  Outbox& outbox = transport_.outbox();
  outbox.reset(agreement_.crc, segment_size_);
  return outbox;
}

void Stream::send(Outbox& outbox) {
  if (outbox.size() == 0 || state_ == State::closed || is_reset_) return;
  if (way_) [[unlikely]] {
    follow_fabric();
  }
  show(outbox.bytes(), true);
  const TcpSocket::Count count = is_blocked() ? 0 : socket_.send(outbox.bytes());
  sent_since_sizing_ += outbox.size();
  transport_.note_sent();
  if (outbox.size() >= bulk_bytes) transport_.device().worker().note_bulk();
  if (next_check_ == never) {
    next_check_ = Clock::now() + transport_.timeout() / checks_per_timeout;
    schedule(next_check_);
  }
  if (count == static_cast<TcpSocket::Count>(outbox.size())) [[likely]] {
    return;
  }
  if (count < 0 && count != -EAGAIN) return on_send_error(static_cast<int>(-count));
  const auto rest = outbox.bytes().subspan(std::max(count, 0L));
  unsent_.insert(unsent_.end(), rest.begin(), rest.end());
  refresh();
}

void Stream::send_unsent() {
  if (is_cut()) return;
  if (is_blocked()) {
    const auto count = socket_.send(std::span<const std::byte>(unsent_).subspan(unsent_offset_));
    if (count < 0 && count != -EAGAIN) return on_send_error(static_cast<int>(-count));
    unsent_offset_ += std::max(count, 0L);
    if (unsent_offset_ != unsent_.size()) return;
    unsent_ = std::vector<std::byte>();
    unsent_offset_ = 0;
  }
  if (state_ == State::closing) socket_.end_output();
}

// What has arrived is still to be read: Sends that the peer saw complete, or a Terminate. The end
// of it closes the stream.
void Stream::on_send_error(int code) {
  if (code != EPIPE && error_ == 0) error_ = code;
  unsent_ = std::vector<std::byte>();
  unsent_offset_ = 0;
  is_reset_ = code == EPIPE || code == ECONNRESET;
  if (!is_reset_ || endpoint_ == nullptr || state_ != State::open) finish(error_);
}

size_t Stream::receive(std::span<std::byte> room) {
  const TcpSocket::Count count = way_ ? receive_late(room) : socket_.receive(room);
  if (std::cmp_greater_equal(count, bulk_bytes)) transport_.device().worker().note_bulk();
  if (count > 0) {
    show(room.first(count), false);
    return count;
  }
  if (count != -EAGAIN) finish(static_cast<int>(-count));
  return 0;
}

// In a fabric

void Stream::follow_fabric() {
  if (!way_ || state_ == State::closed) return;
  const fabric::Plan& plan = transport_.device().fabric()->plan();
  const fabric::Conditions inward = plan.between(way_->far, way_->near);
  way_->delay = inward.packets.delay;
  const bool is_cut_now = inward.is_cut || plan.between(way_->near, way_->far).is_cut;
  if (is_cut_now == is_cut()) return;
  gives_up_at_ = is_cut_now ? Clock::now() + transport_.timeout() : never;
  wants_turn_ = state_ != State::waiting;
  schedule(is_cut_now ? gives_up_at_ : way_->input.next_due());
  refresh();
}

[[gnu::noinline]] TcpSocket::Count Stream::receive_late(std::span<std::byte> room) {
  if (way_->delay == Duration{} && way_->input.is_empty()) return socket_.receive(room);
  const TcpSocket::Count count = way_->input.receive(socket_, room, way_->delay);
  schedule(way_->input.next_due());
  return count;
}

void Stream::serve_late_input(Instant now) {
  follow_fabric();
  if (now >= gives_up_at_) return finish(ETIMEDOUT);
  if (is_cut()) return schedule(gives_up_at_);
  if (state_ != State::open || endpoint_ == nullptr || !reading_) return;
  if (now >= way_->input.next_due()) on_ready(EPOLLIN);
  schedule(way_->input.next_due());
}

// Closing

void Stream::terminate(const wire::Terminate& message) {
  if (state_ >= State::closing) return;
  Outbox& last = outbox();
  last.add(message);
  close(last.bytes());
}

// To close the socket at once would reset the connection if the peer sent more, and so lose data
// that has been reported as sent.
void Stream::close(std::span<const std::byte> last_bytes) {
  if (state_ >= State::closing) return;
  const bool has_carried_nothing = is_waiting();
  state_ = State::closing;
  self_ = shared_from_this();
  wants_turn_ = false;
  show(last_bytes, true);
  unsent_.insert(unsent_.end(), last_bytes.begin(), last_bytes.end());
  next_check_ = Clock::now() + transport_.timeout();
  schedule(endpoint_ != nullptr && endpoint_->is_live() ? Instant{} : next_check_);
  send_unsent();
  refresh();
  // A client that is turned away must not be able to hold a descriptor.
  if (has_carried_nothing) {
    socket_.discard();
    finish(0);
  }
}

size_t Stream::undelivered() const {
  return socket_.unacknowledged() + unsent_.size() - unsent_offset_;
}

// Unlike send_unsent() it frees nothing, since the caller may have interrupted the allocator.
size_t Stream::drain(Input input) {
  if ((state_ != State::open && state_ != State::closing) || is_reset_ || is_cut()) return 0;
  if (undelivered() == 0) return 0;
  if (input == Input::discarded) {
    drops_input_ = true;
    socket_.discard();
  }
  if (is_blocked()) {
    const auto count = socket_.send(std::span<const std::byte>(unsent_).subspan(unsent_offset_));
    if (count < 0 && count != -EAGAIN) return 0;
    unsent_offset_ += std::max(count, 0L);
  }
  return undelivered();
}

// The rest follows in run(), where no QP's lock is held.
void Stream::finish(int error) {
  if (state_ == State::closed) return;
  if (state_ == State::closing) error_ = 0;
  if (state_ != State::closing && error != 0) error_ = error;
  state_ = State::closed;
  (void)transport_.watch(*this);
  schedule_now();
}

void Stream::check_liveness(Instant now) {
  const Duration timeout = transport_.timeout();
  if (socket_.silence() >= timeout) return finish(ETIMEDOUT);
  next_check_ = socket_.unacknowledged() != 0 ? now + timeout / checks_per_timeout : never;
}

// The peer has not closed in time. The program need not wait for it, but its last bytes do.
void Stream::check_closing(Instant now) {
  const size_t left = undelivered();
  if (left == 0 || socket_.silence() >= transport_.timeout()) return finish(0);
  if (++timeouts_in_closing_ == most_timeouts_in_closing) {
    warn("{} never read the last {} bytes of a closed connection", peer_.text(), left);
    return finish(0);
  }
  next_check_ = now + transport_.timeout();
}

void Stream::tell_observer() {
  if (Observer* observer = std::exchange(observer_, nullptr)) observer->on_closed();
}

void Stream::run(Instant now) {
  const auto keep = shared_from_this();
  if (way_ && state_ != State::closed) serve_late_input(now);
  if (now >= next_check_ && state_ == State::closing) check_closing(now);
  if (now >= next_check_ && state_ == State::open) check_liveness(now);
  if (state_ >= State::closing && endpoint_ != nullptr) endpoint_->on_closed(error_ != 0);
  if (timeouts_in_closing_ != 0) tell_observer();
  if (state_ != State::closed) return schedule(next_check_);

  // A reset is how a program that exits often looks.
  if (socket_ && error_ != 0 && error_ != ECONNRESET) {
    warn_of_failure("the connection to {} is lost: {}", peer_.text(),
                    is_cut() ? transport_.device().fabric()->why_cut(way_->near, way_->far)
                    : error_ == ETIMEDOUT ? "its host has stopped answering"
                                          : std::generic_category().message(error_));
  }
  socket_ = {};
  unsent_ = std::vector<std::byte>();
  self_.reset();
  tell_observer();
}

}  // namespace farwire::iwarp
