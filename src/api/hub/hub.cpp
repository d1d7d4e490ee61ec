#include "api/hub/hub.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "api/arithmetic.hpp"
#include "api/link/link.hpp"

namespace farwire::detail {
namespace {

// While the program polls this often, the library's thread only looks in now and then.
constexpr uint32_t busy_polls = 256;
constexpr Timeout doze = 4ms;

void futex(std::atomic<uint32_t>& word, int operation, uint32_t value, const timespec* timeout) {
  syscall(SYS_futex, &word, operation, value, timeout);
}

}  // namespace

std::shared_ptr<Hub> Hub::create(const Options& options, size_t most_links) {
  check_options(options);
  auto hub = std::make_shared<Hub>(options, most_links);
  hub->token_ = Service::get().subscribe([weak = hub->weak_from_this()](const CmEvent*) {
    if (const auto self = weak.lock()) self->take_turn();
  });
  hub->seats_.set_token(hub->token_);
  return hub;
}

Hub::Hub(const Options& options, size_t most_links) : options_(options), seats_(most_links) {}

Hub::~Hub() { shut_down(); }

void Hub::shut_down() {
  Handlers::Remains remains;
  const Guard guard(*this);
  if (std::exchange(is_shut_down_, true)) return;
  set_observer(nullptr);
  Service::get().unsubscribe(token_);
  for (const auto& link : links_) link->abort(Errc::closed, "it was closed by this side");
  bury_failing_links();
  seats_.destroy();
  handlers_.shut_down(remains);
  wake_waiters();
}

void Hub::close_all(Timeout timeout) noexcept {
  try {
    const Guard guard(*this);
    set_observer(nullptr);  // So no more links are made.
    const Instant deadline = after(timeout);
    for (const auto& link : links_) {
      if (link->await_delivery(deadline)) link->say_goodbye();
    }
    wait([&] { return std::ranges::none_of(links_, &Link::is_open); },
         std::min(deadline, after(Link::goodbye_time)));
  } catch (const std::exception&) {  // The peers take it for a loss.
  }
  shut_down();
}

Link& Hub::add_link(int peer) { return *links_.emplace_back(std::make_unique<Link>(*this, peer)); }

bool Hub::progress() {
  ++polls_;
  if (!seats_.poll() && !has_failing_) return false;
  observer_->on_progress();
  if (has_failing_) [[unlikely]] {
    bury_failing_links();
  }
  wake_waiters();
  return true;
}

// What a peer sent before its link broke is still delivered.
void Hub::bury_failing_links() {
  while (std::exchange(has_failing_, false)) {
    std::vector<Link*> stopped;
    for (const auto& link : links_) {
      if (link->stop_if_failing()) stopped.push_back(link.get());
    }
    seats_.drain();
    for (Link* link : stopped) link->bury();
    observer_->on_progress();
  }
}

bool Hub::wait_a_little(Waiting& waiting) {
  constexpr uint32_t polls_between_clocks = 32;
  constexpr Timeout before_yielding = 10us;
  if (progress()) {
    waiting.idle_since = {};
    if (lock_.is_wanted()) step_aside();
    // Even a stream of other completions must not keep a caller past its deadline.
    return waiting.deadline == never || Clock::now() < waiting.deadline;
  }
  bool yields = lock_.is_wanted();
  if (waiting.polls++ % polls_between_clocks == 0 &&
      (waiting.polls > 1 || waiting.deadline != never)) {
    const Instant now = Clock::now();
    if (now >= waiting.deadline) return false;
    if (waiting.idle_since == Instant{}) waiting.idle_since = now;
    if (now - waiting.idle_since >= options_.spin) {
      const Timeout nap = std::clamp<Timeout>((now - waiting.idle_since) / 8, 50us, 1ms);
      sleep(waiting.only_naps ? std::min(waiting.deadline, now + nap) : waiting.deadline);
      waiting.polls = polls_between_clocks;
      return true;
    }
    yields |= now - waiting.idle_since >= before_yielding;
  }
  if (yields) step_aside();
  return true;
}

bool Hub::await_word(const Awaited& awaited, Instant deadline,
                     const std::function<bool()>& is_hopeless) {
  bool is_true = false;
  const auto is_over = [&] {
    is_true = has_come_true(awaited);
    return is_true || is_hopeless();
  };
  // A put makes no completion here.
  const bool is_in_time = wait_as({deadline, true}, is_over, Serving::yes);
  if (!is_in_time) fail(Errc::timed_out, "the word has not got the awaited value in time");
  return is_true;
}

// Lets another thread have the core, and the lock.
void Hub::step_aside() {
  constexpr int most_yields = 200;
  unlock();
  int yields = 0;
  do {
    std::this_thread::yield();
  } while (lock_.is_wanted() && ++yields < most_yields);
  lock_.lock();
}

void Hub::sleep(Instant deadline) {
  seats_.arm(true);
  if (progress()) return step_aside();
  polls_ = 0;
  ++sleepers_;
  const uint32_t seen = wake_ups_.load();
  unlock();
  const Timeout left = until(deadline);
  const timespec timeout{left / 1s, (left % 1s).count()};
  futex(wake_ups_, FUTEX_WAIT_PRIVATE, seen, deadline == never ? nullptr : &timeout);
  lock_.lock();
  --sleepers_;
}

void Hub::wake_sleepers() {
  ++wake_ups_;
  futex(wake_ups_, FUTEX_WAKE_PRIVATE, INT32_MAX, nullptr);
}

void Hub::leave_unfinished() {
  if (!std::exchange(is_unfinished_, true)) ask_for_turn(Clock::now());
}

int Hub::descriptor() {
  if (!flag_) {
    flag_.emplace();
    ask_for_turn(Clock::now());
  }
  return flag_->descriptor();
}

void Hub::take_turn() {
  const Guard guard(*this);
  if (is_shut_down_) return;
  const Instant now = Clock::now();
  const bool is_polled = may_doze_ && polls_ >= busy_polls && sleepers_ == 0 && !flag_;
  has_polled_since_tick_ |= polls_ != 0;
  const bool had_unfinished = std::exchange(is_unfinished_, false);
  // Sleepers are woken below, and arm the CQs again themselves.
  if (!is_polled) seats_.arm(flag_ || had_unfinished);

  constexpr int rounds_per_turn = 64;
  // A poll from here would also cost the program the bias of the engine's locks.
  int rounds = 0;
  while (!is_polled && rounds < rounds_per_turn && progress()) ++rounds;
  const bool ticks = now >= next_tick_;
  if (ticks) next_tick_ = now + Link::tick;
  const bool is_awaited = sleepers_ != 0 || flag_ || has_polled_since_tick_;
  if (ticks) has_polled_since_tick_ = false;

  // With the CQs armed for everything, work that is still unfinished needs no turn at once.
  is_unfinished_ |= had_unfinished || is_polled;
  Instant due = std::min(next_tick_, observer_->on_turn(now));
  for (const auto& link : links_) {
    if (ticks) link->on_tick(is_awaited);
    due = std::min(due, link->on_turn(now));
  }
  observer_->on_progress();
  if (has_failing_) progress();
  is_unfinished_ = std::ranges::any_of(links_, [](const auto& it) { return it->is_behind(); });

  if (is_polled) due = std::min(due, now + doze);
  if (rounds == rounds_per_turn || (is_unfinished_ && !had_unfinished && !is_polled)) {
    due = Clock::now();
  }
  polls_ = 0;
  ask_for_turn(due);
  wake_waiters();
}

}  // namespace farwire::detail
