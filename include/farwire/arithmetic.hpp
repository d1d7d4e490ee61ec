// What reductions, accumulations and waits compute.
#pragma once

#include <cstdint>
#include <type_traits>

namespace farwire {
inline namespace v1 {

// Integers wrap around. The last three are not for floating point. On bool, `sum` is "or".
enum class Op : uint8_t { sum, product, min, max, bit_and, bit_or, bit_xor };

enum class Compare : uint8_t { equal, not_equal, less, at_most, greater, at_least };

template <class T>
concept Number = std::is_arithmetic_v<T> && sizeof(T) <= 8 && !std::is_const_v<T>;

// What an atomic works on: uint64_t, int64_t or double.
template <class T>
concept Word = Number<T> && sizeof(T) == 8;

}  // namespace v1

namespace detail {

// This layout travels between processes.
struct NumberType {
  enum class Kind : uint8_t { natural, integer, real, boolean };
  Kind kind;
  uint8_t size;
};

template <class T>
constexpr NumberType type_of{std::is_same_v<T, bool>       ? NumberType::Kind::boolean
                             : std::is_floating_point_v<T> ? NumberType::Kind::real
                             : std::is_signed_v<T>         ? NumberType::Kind::integer
                                                           : NumberType::Kind::natural,
                             sizeof(T)};

struct Arithmetic {
  NumberType type;
  Op op;
};

// A condition on a number in this process's memory.
struct Awaited {
  const volatile void* word;
  NumberType type;
  Compare compare;
  void* value;  // To compare with. It gets what the word then held.
};

}  // namespace detail
}  // namespace farwire
