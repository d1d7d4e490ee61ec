#include "transport/shm/link.hpp"

#include "util/log.hpp"

#include <sys/socket.h>

namespace farwire::shm {
namespace {

template <class Predicate>
bool has_mark(const LinkEnd* end, Predicate matches) {
  return end != nullptr && std::any_of(end->lanes.begin(), end->lanes.end(),
                                       [&](const auto& lane) { return matches(lane.mark.load()); });
}

}  // namespace

// No flag is shared among those who wake a process: one of them could be stopped after setting it.
[[gnu::noinline]] void Link::wake_peer() {
  const uint32_t rest = peer_presence_->alertness.load().rest_count;
  if (woken_in_rest_.exchange(rest) == rest) return;
  if (!Notice{Notice::Kind::wake}.send(socket_)) woken_in_rest_ = rest - 1;
}

[[gnu::noinline]] void Link::start_urging() {
  // Our own timers are that fine only while the program polls.
  if (!home_.device.worker().is_polled()) return wake_peer();
  const Lock lock(send_lock_);
  urging_ = true;
  consumed_when_urged_ = outbox_->consumed();
  urging_backoff_.reset();
  schedule(Clock::now() + patience());
}

void Link::keep_urging(Instant now) {
  {
    const Lock lock(send_lock_);
    const uint32_t consumed = outbox_->consumed();
    const bool is_done = consumed == outbox_->published() ||
                         peer_presence_->alertness.load().attention != Attention::dozing;
    const bool is_working =
        std::exchange(consumed_when_urged_, consumed) != consumed || peer_presence_->busy;
    if (!is_done && is_working) {
      return schedule(urging_backoff_.next_look(now) + patience());
    }
    urging_ = false;
    if (is_done) return;
    consumed_when_woken_ = consumed;
  }
  wake_peer();
}

Duration Link::time_stuck(Instant now) {
  const Lock lock(send_lock_);
  const uint32_t consumed = outbox_->consumed();
  if (std::exchange(consumed_when_stuck_, consumed) != consumed) stuck_.reset();
  return stuck_.waited(now);
}

bool Link::cancel_calls(memory::MarkPattern pattern) const {
  peer_lanes_->cancel(pattern);
  return peer_lanes_->has_call_in_kernel(pattern);
}

bool Link::fence(memory::MarkPattern pattern) const {
  if (!peer_lanes_) return false;
  if (cancel_calls(pattern)) return true;
  if (has_been_open() && peer_has_died()) return false;
  if (theirs_->restarts && can_supervise_) return peer_lanes_->has_running_thread(pattern);
  // Otherwise a copy through a mapping cannot be cancelled, and neither can one within this
  // process.
  const auto& windows = home_.exports.presence().windows;
  return has_mark(theirs_, [&](uint64_t mark) {
    return pattern.matches(mark) &&
           ((has_been_open() && peer_->is_this_process()) ||
            windows[home_.device.keys().index_of(LaneHold::key_in(mark))].pages.size != 0);
  });
}

bool Link::is_in_use_here(std::optional<uint32_t> peer_qp) const {
  return has_mark(ours_,
                  [&](uint64_t mark) { return peer_qp ? mark >> 32 == *peer_qp : mark != 0; });
}

void Link::publish_abilities() {
  ours_->restarts = peer_->restarts();
  ours_->maps = peer_->maps();
  ours_->copies = peer_->copies();
}

bool Link::try_reply(const Header& header, std::span<const std::byte> body) {
  return push(header, body.size(), [&](std::byte* to) {
           if (!body.empty()) copy_payload(to, body.data(), body.size());
           return true;
         }) == Pushed::yes;
}

// Each QP of the peer has a bounded number of requests and of bytes to read in flight, which
// bounds what can wait here.
[[gnu::noinline]] void Link::reply(const Header& header, std::span<const std::byte> body) {
  if (pending_acknowledgement_) send_acknowledgement();
  if (send_waiting_replies() && try_reply(header, body)) return;
  try {
    std::vector<std::byte> copy(body.size());
    if (!body.empty()) copy_payload(copy.data(), body.data(), body.size());
    waiting_replies_.push_back({header, std::move(copy)});
  } catch (const std::bad_alloc&) {
    // The request has been executed and must not be again, so its sender has to hear some other
    // way.
    warn("out of memory for a reply; the connections to process {} will fail", peer_pid());
    shutdown(socket_.fd(), SHUT_RDWR);
    return;
  }
  replies_wait_ = true;
  schedule(reply_backoff_.next_look(Clock::now()));
}

void Link::refuse(const Header& request, Refusal refusal) {
  reply(request.reply(Kind::refused, request.sequence), std::as_bytes(std::span(&refusal, 1)));
}

[[gnu::noinline]] void Link::acknowledge(const Header& request) {
  if (pending_acknowledgement_ && pending_acknowledgement_->to_qp != request.from_qp) {
    send_acknowledgement();
  }
  pending_acknowledgement_ = request.reply(Kind::accepted, request.sequence + 1);
}

[[gnu::noinline]] void Link::send_acknowledgement() {
  if (const auto header = std::exchange(pending_acknowledgement_, std::nullopt)) reply(*header, {});
}

// Says whether none is left.
bool Link::send_waiting_replies() {
  while (!waiting_replies_.empty()) {
    if (!try_reply(waiting_replies_.front().header, waiting_replies_.front().body)) return false;
    waiting_replies_.pop_front();
    reply_backoff_.reset();
    replies_wait_ = !waiting_replies_.empty();
  }
  return true;
}

void Link::run(Instant now) {
  if (unsent_memory_) return call_again(now);
  if (state() != State::open) return;
  if (urging_) keep_urging(now);
  if (!send_waiting_replies()) schedule(reply_backoff_.next_look(now));
}

}  // namespace farwire::shm
