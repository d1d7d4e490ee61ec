#pragma once

#include <sys/eventfd.h>

#include <system_error>

#include "gateway/common/log.hpp"
#include "gateway/nfs/counters.hpp"
#include "gateway/nfs/settings.hpp"
#include "util/descriptor.hpp"

namespace farwire::nfs {

// Once raised, it stays so, and its descriptor stays readable.
class StopSign {
 public:
  StopSign() {
    if (!event_) throw std::system_error(errno, std::generic_category(), "cannot make an eventfd");
  }
  void raise() {
    is_raised_ = true;
    eventfd_write(event_.get(), 1);
  }
  bool is_raised() const { return is_raised_; }
  int descriptor() const { return event_.get(); }

 private:
  Descriptor event_{eventfd(0, EFD_CLOEXEC)};
  std::atomic<bool> is_raised_{false};
};

// What the threads of all clients share.
struct Service {
  const Settings settings;
  Log log;
  Counters counters{};
  StopSign stop{};
};

// For poll(2).
inline int milliseconds_until(Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  return left > 0 ? static_cast<int>(left) : 0;
}

}  // namespace farwire::nfs
