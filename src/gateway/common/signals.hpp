#pragma once

#include <functional>

#include "util/descriptor.hpp"

namespace farwire::gateway {

// SIGTERM and SIGINT stop a gateway, and SIGUSR1 asks for its counters. Make this before any other
// thread starts.
class Signals {
 public:
  Signals();
  int descriptor() const { return descriptor_.get(); }
  // Takes those that have come.
  bool ask_to_stop(const std::function<void()>& log_counters) const;

 private:
  Descriptor descriptor_;
};

}  // namespace farwire::gateway
