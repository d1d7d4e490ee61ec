#pragma once

#include <cstdint>

namespace farwire {

// For sequence numbers, which wrap at 2^32.
constexpr bool is_before(uint32_t left, uint32_t right) {
  return static_cast<int32_t>(left - right) < 0;
}

}  // namespace farwire
