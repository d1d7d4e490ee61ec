#include "transport/roce/dispatcher.hpp"

#include <algorithm>

#include "transport/roce/endpoint.hpp"

namespace farwire::roce {

Instant Dispatcher::begin_batch() {
  if (!batch_time_) batch_time_ = worker_.now();
  return *batch_time_;
}

bool Dispatcher::deliver(Endpoint& endpoint, const Received& received) {
  if (!endpoint.on_packet(begin_batch(), received)) return false;
  if (!endpoint.is_in_batch) batch_.push_back(&endpoint);
  endpoint.is_in_batch = true;
  return true;
}

void Dispatcher::end_batch() {
  const Instant now = begin_batch();
  // A program that has seen a Write in its memory may have posted its reply already, on any QP.
  // The ACKs go first, so that the peer's Write completes before that reply arrives.
  for (Endpoint* endpoint : batch_) endpoint->answer(now);
  for (Endpoint* endpoint : batch_) {
    endpoint->is_in_batch = false;
    endpoint->send_more(now);
  }
  batch_.clear();
  if (!crowded_.empty()) serve_waiters(now);
  batch_time_.reset();
}

void Dispatcher::forget(Endpoint& endpoint) {
  std::erase(batch_, &endpoint);
  if (!crowded_.empty()) serve_waiters_soon();
}

void Dispatcher::note_waiters(const std::shared_ptr<PeerWindow>& peer) {
  if (std::find(crowded_.begin(), crowded_.end(), peer) == crowded_.end()) crowded_.push_back(peer);
  if (peer->flow.allowance() != 0 && !batch_time_) serve_waiters_soon();
}

void Dispatcher::serve_waiters(Instant now) {
  constexpr int turns_per_round = 4;
  bool has_more = false;
  for (size_t index = 0; index < crowded_.size(); ++index) {
    PeerWindow& peer = *crowded_[index];
    const auto can_serve = [&] { return !peer.waiting.empty() && peer.flow.allowance() != 0; };
    for (int turn = 0; turn < turns_per_round && can_serve(); ++turn) {
      Endpoint* next = peer.waiting.front();
      peer.waiting.pop_front();
      next->take_turn(now);
    }
    has_more |= can_serve();
  }
  std::erase_if(crowded_, [](const auto& peer) { return peer->waiting.empty(); });
  if (has_more) serve_waiters_soon();
}

void Dispatcher::run(Instant now) {
  serve_waiters(now);
  sockets_.flush();
}

}  // namespace farwire::roce
