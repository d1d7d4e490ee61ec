#include "gateway/common/log.hpp"

#include <algorithm>
#include <utility>

namespace farwire::gateway {

void Log::write(const std::string& line, bool is_limited) {
  constexpr std::chrono::milliseconds cost(100);
  constexpr int burst = 200;
  const std::lock_guard lock(lock_);
  if (is_limited) {
    const auto now = Clock::now();
    if (paid_until_ > now + burst * cost) {
      ++left_out_;
      return;
    }
    paid_until_ = std::max(paid_until_, now) + cost;
  }
  if (left_out_ != 0) sink_(fmt::format("{} lines were left out", std::exchange(left_out_, 0)));
  sink_(line);
}

}  // namespace farwire::gateway
