// Waiting for rsockets and ordinary descriptors together.
#pragma once

#include <poll.h>

#include <span>
#include <vector>

#include "util/time.hpp"

namespace farwire::rsocket {

// The threads that sleep on an object. One thread may take the event that another waits for, so
// each has an eventfd of its own. Its owner's lock guards it.
class Sleepers {
 public:
  void add(int alarm) { alarms_.push_back(alarm); }
  void remove(int alarm);
  void wake() const;

 private:
  std::vector<int> alarms_;
};

class Watch {
 public:
  virtual ~Watch() = default;
  // Makes progress, and says whether the wait is over.
  virtual bool look() = 0;
  // Until stop_sleeping(), any news makes the alarm or one of the added descriptors readable.
  // Returns when it must be looked at in any case.
  virtual Instant start_sleeping(int alarm, std::vector<pollfd>& descriptors) = 0;
  // With those that it added.
  virtual void stop_sleeping(int alarm, std::span<const pollfd> descriptors) = 0;
};

// Looks at all until some wait is over, or one of `plain` is ready. Returns 0, ETIMEDOUT, EINTR or
// another errno.
int await_any(std::span<Watch* const> watches, std::span<pollfd> plain, Instant deadline);
// Whether a call that a signal has interrupted should go on, as SA_RESTART asks.
bool restarts_after_signals();

}  // namespace farwire::rsocket
