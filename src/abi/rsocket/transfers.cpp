// Sending and receiving, as on TCP. No signal is ever raised.
#include "abi/rsocket/socket.hpp"

namespace farwire::rsocket {
namespace {

// The rest of a list of buffers.
class Cursor {
 public:
  explicit Cursor(std::span<const iovec> parts) : parts_(parts) { advance(0); }

  bool is_done() const { return parts_.empty(); }
  size_t total() const { return total_; }
  std::span<std::byte> next() const {
    return {static_cast<std::byte*>(parts_[0].iov_base) + offset_, parts_[0].iov_len - offset_};
  }
  void advance(size_t size) {
    total_ += size;
    for (offset_ += size; !is_done() && offset_ == parts_[0].iov_len; offset_ = 0) {
      parts_ = parts_.subspan(1);
    }
  }
  // What a call returns that stops for this reason.
  ssize_t result(int error) const { return total_ != 0 ? static_cast<ssize_t>(total_) : -error; }

 private:
  std::span<const iovec> parts_;
  size_t offset_ = 0, total_ = 0;
};

}  // namespace

ssize_t Socket::send(std::span<const iovec> parts, int flags) {
  if ((flags & MSG_OOB) != 0) return -EOPNOTSUPP;
  Cursor cursor(parts);
  Guard guard(lock_);
  bool has_advanced = false;
  for (Instant deadline{};;) {
    if (state_ >= State::ended || is_write_shut_) {
      return cursor.result(error_ != 0 && cursor.total() == 0 ? std::exchange(error_, 0) : EPIPE);
    }
    if (!connection_) return -ENOTCONN;
    for (size_t size = 1; size != 0 && !cursor.is_done(); cursor.advance(size)) {
      size = connection_->send(cursor.next());
    }
    // Afterwards, since the data need not wait for it. It also lets out what the engine has held.
    const bool was_stuck = std::exchange(has_advanced, true);
    advance();
    if (cursor.is_done()) return cursor.result(0);
    if (!was_stuck || (readiness() & POLLOUT) != 0) continue;
    if (const int error = await_turn(guard, POLLOUT, flags, deadline)) return cursor.result(error);
  }
}

ssize_t Socket::receive(std::span<const iovec> parts, int flags) {
  if ((flags & MSG_OOB) != 0) return -EINVAL;
  const bool peeks = (flags & MSG_PEEK) != 0;
  Cursor cursor(parts);
  Guard guard(lock_);
  if (!connection_) return -ENOTCONN;
  Stream& stream = connection_->stream();
  if (stream.unread() == 0) advance();
  for (Instant deadline{};;) {
    for (size_t size = 1; size != 0 && !cursor.is_done(); cursor.advance(size)) {
      size = stream.peek(peeks ? cursor.total() : 0, cursor.next());
      if (!peeks) stream.consume(size);
    }
    if (state_ < State::ended) connection_->send_controls();
    const bool wants_all = (flags & MSG_WAITALL) != 0 && !peeks;
    if (cursor.is_done() || (cursor.total() != 0 && !wants_all)) return cursor.result(0);
    if (state_ >= State::ended || is_read_shut_ || stream.has_peer_finished()) {
      return cursor.result(cursor.total() == 0 ? std::exchange(error_, 0) : 0);
    }
    if (const int error = await_turn(guard, POLLIN, flags, deadline)) return cursor.result(error);
  }
}

}  // namespace farwire::rsocket
