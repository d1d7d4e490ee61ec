// How a link learns that its peer has gone, and how it ends.
#include "api/link.hpp"

namespace farwire::detail {

void Link::reset() {
  release();
  error_.reset();
  dialling_.reset();
  was_open_ = is_leaving_ = observer_is_behind_ = false;
  last_put_ = last_fetch_ = probe_ = 0;
  silent_ticks_ = 0;
  windows_ = {};
  retry_at_ = never;
}

void Link::release() {
  Service::get().unsubscribe(std::exchange(token_, 0));
  id_.reset();
  queue_.detach();
  registration_.reset();
  buffers_.reset();
  if (seat_) hub_.leave_seat(*std::exchange(seat_, std::nullopt));
  outbox_.clear();
  partial_header_.reset();
  partial_ = {};
}

void Link::await_open() {
  hub_.sleep_until([&] { return is_open() || has_ended(); });
  if (!is_open()) throw_error();
}

bool Link::await_delivery(Instant deadline) {
  hub_.wait([&] { return !is_open() || has_room(1); }, deadline);
  if (!has_room(1)) return false;
  const Ticket ticket = add_probe();
  ring();
  hub_.wait([&] { return queue_.is_complete(ticket) || has_ended(); }, deadline);
  return queue_.is_complete(ticket);
}

void Link::say_goodbye() {
  if (!is_open() || is_leaving_) return;
  is_leaving_ = true;
  tell({.kind = Kind::goodbye}, {}, true);
}

void Link::abort(Errc code, std::string_view cause) {
  if (state_ >= State::failing && (has_ended() || code != Errc::closed)) return;
  if (code == Errc::peer_lost && is_leaving_) {
    return abort(Errc::closed, "it was closed by this side");
  }
  error_ = was_open_
               ? error_of(code, "the connection to {} has ended: {}", peer_address_.text(), cause)
               : error_of(code, "cannot connect to {}: {}", peer_address_.text(), cause);
  if (state_ >= State::failing) return;
  state_ = State::failing;
  hub_.note_failing();
  hub_.ask_for_turn(Clock::now());
}

bool Link::stop_if_failing() {
  if (state_ != State::failing) return false;
  state_ = State::stopped;
  if (id_ && was_open_) device_->calls().rdma_disconnect(id_.get());
  return true;
}

// The QP is destroyed first, so the program's buffers are free by the time it hears of the end.
void Link::bury() {
  release();
  state_ = State::ended;
  hub_.observer().on_end(*this);
}

void Link::on_refused_request() {
  abort(Errc::peer_lost,
        fmt::format("the provider refused a request: {}", errno_text(queue_.error())));
}

void Link::on_completion(const ibv_wc& completion) {
  if ((completion.wr_id & ~receive_bit) >> 32 != seat_->name) return;
  silent_ticks_ = 0;
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    // A rejection flushes the receives, and its event has the cause.
    if (!is_dialling()) abort(Errc::peer_lost, cause_of(completion.status));
  } else if ((completion.wr_id & receive_bit) != 0) {
    on_receive(static_cast<uint32_t>(completion.wr_id), completion.byte_len);
  } else {
    queue_.on_completion(completion.wr_id);
  }
  if (!outbox_.empty() || owes_credits()) [[unlikely]] {
    send_waiting();
  }
}

// A peer's death shows only when something is sent to it. An idle link sends nothing, so that it
// survives a peer at a breakpoint.
void Link::on_tick(bool is_awaited) {
  if (!is_open()) return;
  const bool is_probing = !queue_.is_complete(probe_);
  if (!is_awaited && !is_probing) return;
  ++silent_ticks_;
  if (device_->is_foreign_iwarp() && (silent_ticks_ - 2) * tick >= hub_.options().peer_timeout) {
    return abort(Errc::peer_lost, cause_of(IBV_WC_RETRY_EXC_ERR));
  }
  if (silent_ticks_ > 1 && !is_probing && queue_.has_room(1, sizeof(uint64_t))) {
    probe_ = add_probe();
    ring();
  }
}

Instant Link::on_turn(Instant now) {
  if (state_ != State::dialling && state_ != State::accepting) return never;
  if (now >= deadline_) {
    const auto waited = std::chrono::duration<double>(hub_.options().timeout).count();
    if (was_answered_) {
      abort(Errc::timed_out, "the listener has too many connections waiting");
    } else if (error_ && error_->code() == Errc::refused) {
      abort(Errc::timed_out, fmt::format("nobody has listened there for {:g} s", waited));
    } else {
      abort(Errc::timed_out, fmt::format("no answer has come in {:g} s", waited));
    }
    return never;
  }
  if (now >= retry_at_) {
    retry_at_ = never;
    way_ = 0;
    try_way();
  }
  return std::min(deadline_, retry_at_);
}

}  // namespace farwire::detail
