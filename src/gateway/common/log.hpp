#pragma once

#include <fmt/format.h>

#include <chrono>
#include <functional>
#include <mutex>
#include <string>

#include "util/time.hpp"

namespace farwire::gateway {

// For any thread.
class Log {
 public:
  using Sink = std::function<void(const std::string& line)>;
  explicit Log(Sink sink) : sink_(std::move(sink)) {}

  template <class... Args>
  void say(fmt::format_string<Args...> format, Args&&... arguments) {
    write(fmt::format(format, std::forward<Args>(arguments)...), false);
  }
  // For what a peer can bring about at will. After a burst of 200 lines, ten a second are kept.
  template <class... Args>
  void mention(fmt::format_string<Args...> format, Args&&... arguments) {
    write(fmt::format(format, std::forward<Args>(arguments)...), true);
  }

 private:
  void write(const std::string& line, bool is_limited);

  Sink sink_;
  std::mutex lock_;
  Clock::time_point paid_until_{};
  uint64_t left_out_ = 0;
};

}  // namespace farwire::gateway
