#include "worker/gathering.hpp"

#include <utility>

namespace farwire {
namespace {

// A program that leaves this long between two posts has time for their system calls.
constexpr Duration cost_of_a_send = 3us;
constexpr Duration cost_of_the_timer = 2us;

}  // namespace

bool Gathering::holds(Member& member, uint32_t requests, size_t bytes) {
  if (!worker_.policy().is_on()) return false;
  const Instant now = worker_.now();
  const bool has_paused = now - std::exchange(last_post_, now) > cost_of_a_send;
  requests_ += requests;
  bytes_ += bytes;
  bool is_full = requests_ >= requests_of_a_batch || bytes_ >= bytes_of_a_batch;
  if (is_holding()) {
    // A post that comes shortly before the timer spares the thread its wake-up.
    is_full |= now - first_held_ >= longest_hold * 2 / 3;
  } else if (worker_.count_post(has_paused) <= Worker::posts_that_never_wait || is_full ||
             balance_.is_suspended(now)) {
    requests_ = 0;
    bytes_ = 0;
    return false;
  } else {
    members_.reserve(requests_of_a_batch + 1);
    first_held_ = now;
    schedule_exactly(now + longest_hold);
  }
  if (!member.is_listed_) members_.push_back(&member);
  member.is_listed_ = true;
  worker_.note_held_post();
  ++posts_;
  is_full_ = is_full;
  return true;
}

void Gathering::end_batch() {
  cancel_exact();
  is_full_ = false;
  const Duration saved = (std::exchange(posts_, 0) - 1) * cost_of_a_send;
  balance_.gain(saved);
  balance_.lose(last_post_, cost_of_the_timer);
  requests_ = 0;
  bytes_ = 0;
}

void Gathering::release_all() {
  if (!is_holding()) return;
  end_batch();
  for (size_t index = 0; index < members_.size(); ++index) {
    members_[index]->is_listed_ = false;
    members_[index]->release(index + 1 == members_.size());
  }
  members_.clear();
  note_sent();
}

bool Gathering::remove(Member& member) {
  if (!std::exchange(member.is_listed_, false)) return false;
  std::erase(members_, &member);
  if (members_.empty()) end_batch();
  return true;
}

// The program has gone on to something else, and may be waiting for the answer to these.
void Gathering::run(Instant now) {
  balance_.lose(now, longest_hold + PollPolicy::cost_of_a_wakeup);
  release_all();
}

}  // namespace farwire
