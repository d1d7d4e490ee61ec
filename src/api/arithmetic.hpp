#pragma once

#include <span>

#include "api/support.hpp"
#include "farwire/arithmetic.hpp"

namespace farwire::detail {

// Throws that code unless there is such an operation on such a type.
void check_arithmetic(Arithmetic arithmetic, Errc code = Errc::invalid_argument);
// Element by element, at any alignment. Swapping the operands gives the same bits.
void combine(Arithmetic arithmetic, std::byte* into, std::span<const std::byte> operands);
// If so, `awaited.value` now has what the word held.
bool has_come_true(const Awaited& awaited);

}  // namespace farwire::detail
