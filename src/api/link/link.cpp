// How a link learns that its peer has gone, and how it ends.
#include "api/link/link.hpp"

namespace farwire::detail {

void Link::reset() {
  release();
  error_.reset();
  dialler_.reset();
  carrier_.reset();
  transfers_.reset();
  was_open_ = is_leaving_ = false;
  probe_ = 0;
  silent_ticks_ = 0;
  retry_at_ = never;
}

void Link::release() {
  Service::get().unsubscribe(std::exchange(token_, 0));
  cm_.close();
  queue_.detach();
  messages_.detach();
  registration_.reset();
  buffers_.reset();
  if (seat_) hub_.seats().leave(*std::exchange(seat_, std::nullopt));
}

// It is found out on first use, since that may list the interfaces.
Link::Carrier Link::carrier() const {
  if (!carrier_) [[unlikely]] {
    const Route ours = route();
    const bool is_adapter = ours.provider == Provider::system && ours.wire != "iwarp";
    carrier_ = ours.wire == "shm" ? Carrier::shared_memory
               : is_adapter       ? Carrier::adapter
                                  : Carrier::socket;
  }
  return *carrier_;
}

void Link::await_open() {
  hub_.sleep_until([&] { return is_open() || has_ended(); });
  if (!is_open()) throw_error();
}

bool Link::await_delivery(Instant deadline) {
  hub_.wait([&] { return !is_open() || has_room(1); }, deadline);
  if (!has_room(1)) return false;
  const Ticket ticket = transfers_.add_probe();
  ring();
  hub_.wait([&] { return queue_.is_complete(ticket) || has_ended(); }, deadline);
  return queue_.is_complete(ticket);
}

void Link::say_goodbye() {
  if (!is_open() || is_leaving_) return;
  is_leaving_ = true;
  messages_.tell({.kind = Kind::goodbye}, {}, true);
}

void Link::abort(Errc code, std::string_view cause) {
  if (state_ >= State::failing && (has_ended() || code != Errc::closed)) return;
  if (code == Errc::peer_lost && is_leaving_) {
    return abort(Errc::closed, "it was closed by this side");
  }
  error_ = was_open_
               ? error_of(code, "the connection to {} has ended: {}", peer_address().text(), cause)
               : error_of(code, "cannot connect to {}: {}", peer_address().text(), cause);
  if (state_ >= State::failing) return;
  state_ = State::failing;
  hub_.note_failing();
  hub_.ask_for_turn(Clock::now());
}

bool Link::stop_if_failing() {
  if (state_ != State::failing) return false;
  state_ = State::stopped;
  if (cm_ && was_open_) cm_.disconnect();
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
    messages_.on_receive(static_cast<uint32_t>(completion.wr_id), completion.byte_len);
  } else {
    queue_.on_completion(completion.wr_id);
  }
  if (messages_.is_behind()) [[unlikely]] {
    messages_.send_waiting();
  }
}

// A peer's death shows only when something is sent to it. An idle link sends nothing, so that it
// survives a peer at a breakpoint.
void Link::on_tick(bool is_awaited) {
  if (!is_open()) return;
  const bool is_probing = !queue_.is_complete(probe_);
  if (!is_awaited && !is_probing) return;
  ++silent_ticks_;
  if (device().is_foreign_iwarp() && (silent_ticks_ - 2) * tick >= hub_.options().peer_timeout) {
    return abort(Errc::peer_lost, cause_of(IBV_WC_RETRY_EXC_ERR));
  }
  if (silent_ticks_ > 1 && !is_probing && queue_.has_room(1, sizeof(uint64_t))) {
    probe_ = transfers_.add_probe();
    ring();
  }
}

}  // namespace farwire::detail
