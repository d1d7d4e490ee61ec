#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace farwire {

// Hands out the numbers below a limit. They stay dense, so tables indexed by them stay small, but
// a returned number rests behind many others, so a stale reference rarely finds a new owner.
class IndexPool {
 public:
  explicit IndexPool(uint32_t limit) : limit_(limit) {}

  std::optional<uint32_t> take() {
    if (resting_ < rest_length && next_.size() < limit_) {
      next_.push_back(0);
      return static_cast<uint32_t>(next_.size() - 1);
    }
    if (resting_ == 0) return std::nullopt;
    --resting_;
    const uint32_t index = first_;
    first_ = next_[index];
    return index;
  }

  void give_back(uint32_t index) noexcept {
    (resting_++ == 0 ? first_ : next_[last_]) = index;
    last_ = index;
  }

 private:
  static constexpr uint32_t rest_length = 128;

  uint32_t limit_;
  std::vector<uint32_t> next_;  // Links the returned numbers, oldest first.
  uint32_t first_ = 0;
  uint32_t last_ = 0;
  uint32_t resting_ = 0;
};

}  // namespace farwire
