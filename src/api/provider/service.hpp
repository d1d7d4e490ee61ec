#pragma once

#include <csignal>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "api/support.hpp"

namespace farwire::detail {

struct CmEvent;

// The library's thread. It passes events of rdma_cm, of CQs and of the clock to their subscribers.
// It holds no lock while it calls one, so any thread may call it under any lock.
class Service {
 public:
  // Stands for a subscriber in the contexts of verbs, and is harmless once that has gone.
  using Token = uintptr_t;
  // The event is null for a CQ or a time.
  using Callback = std::function<void(const CmEvent* event)>;

  static Service& get() { return process_wide<Service>(); }

  // For good. Makes the descriptor non-blocking.
  void watch(int descriptor, std::function<void()> on_readable);
  Token subscribe(Callback callback);
  // A call that has begun may still be running afterwards.
  void unsubscribe(Token token);
  // Of two times, the earlier stands.
  void schedule(Token token, Instant due);
  // Says whether the subscriber exists.
  bool deliver(Token token, const CmEvent* event);

 private:
  struct Subscriber {
    Callback callback;
    Instant due = never;
  };

  void start();
  void serve_once();
  Token take_due(Instant now);

  std::mutex lock_;
  std::optional<Flag> wake_;  // Once the thread runs.
  int alarm_ = -1;
  std::map<int, std::function<void()>> watchers_;
  std::unordered_map<Token, Subscriber> subscribers_;
  std::set<std::pair<Instant, Token>> timers_;
  Token last_token_ = 0;
  Instant wakes_at_{};  // In the past while the thread is awake.
};

// While it lives, a new thread starts with all signals blocked.
class BlockedSignals {
 public:
  BlockedSignals();
  ~BlockedSignals();

 private:
  sigset_t previous_{};
};

}  // namespace farwire::detail
