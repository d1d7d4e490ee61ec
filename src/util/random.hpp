#pragma once

#include <cstdint>

namespace farwire {

// Bits that a peer cannot predict.
uint64_t random_bits();

}  // namespace farwire
