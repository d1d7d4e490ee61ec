#include "api/arithmetic.hpp"

#include <cmath>
#include <functional>
#include <limits>

#include "util/bytes.hpp"

namespace farwire::detail {
namespace {

// False if there is no such type.
template <class Visit>
bool with_type(NumberType type, Visit visit) {
  const auto try_each = [&](auto... samples) {
    const auto is_it = [&]<class T>(T /*sample*/) {
      return type.kind == type_of<T>.kind && type.size == sizeof(T);
    };
    return ((is_it(samples) && (visit(samples), true)) || ...);
  };
  return try_each(double{}, float{}, uint64_t{}, int64_t{}, uint32_t{}, int32_t{}, uint16_t{},
                  int16_t{}, uint8_t{}, int8_t{});
}

NumberType as_stored(NumberType type) {
  if (type.kind == NumberType::Kind::boolean) type.kind = NumberType::Kind::natural;
  return type;
}

template <class T, class Function>
void combine_each(std::byte* __restrict into, std::span<const std::byte> operands,
                  Function function) {
  for (size_t at = 0; at + sizeof(T) <= operands.size(); at += sizeof(T)) {
    store(into + at, static_cast<T>(function(load<T>(into + at), load<T>(&operands[at]))));
  }
}

template <std::integral T>
void combine_as(Op op, std::byte* into, std::span<const std::byte> operands) {
  // Unsigned, so that it wraps around.
  using Bits = std::make_unsigned_t<T>;
  using Wide = std::common_type_t<Bits, unsigned>;
  switch (op) {
    case Op::sum: return combine_each<Bits>(into, operands, std::plus<Wide>());
    case Op::product: return combine_each<Bits>(into, operands, std::multiplies<Wide>());
    case Op::min: return combine_each<T>(into, operands, [](T a, T b) { return std::min(a, b); });
    case Op::max: return combine_each<T>(into, operands, [](T a, T b) { return std::max(a, b); });
    case Op::bit_and: return combine_each<Bits>(into, operands, std::bit_and<Wide>());
    case Op::bit_or: return combine_each<Bits>(into, operands, std::bit_or<Wide>());
    case Op::bit_xor: return combine_each<Bits>(into, operands, std::bit_xor<Wide>());
  }
}

// The processor would let the order of the operands choose between two NaNs, or two zeros.
template <std::floating_point T>
void combine_as(Op op, std::byte* into, std::span<const std::byte> operands) {
  using Bits = std::conditional_t<sizeof(T) == sizeof(uint64_t), uint64_t, uint32_t>;
  constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();
  const auto settled = [](T result) { return std::isnan(result) ? not_a_number : result; };
  const auto extreme = [=](T a, T b) {
    const auto bits_a = std::bit_cast<Bits>(a), bits_b = std::bit_cast<Bits>(b);
    if (a == b) return std::bit_cast<T>(op == Op::min ? bits_a | bits_b : bits_a & bits_b);
    if (std::isunordered(a, b)) return not_a_number;
    return (a < b) == (op == Op::min) ? a : b;
  };
  if (op == Op::sum) {
    combine_each<T>(into, operands, [=](T a, T b) { return settled(a + b); });
  } else if (op == Op::product) {
    combine_each<T>(into, operands, [=](T a, T b) { return settled(a * b); });
  } else {
    combine_each<T>(into, operands, extreme);
  }
}

template <class T>
bool compares(T word, Compare compare, T value) {
  switch (compare) {
    case Compare::equal: return word == value;
    case Compare::not_equal: return word != value;
    case Compare::less: return word < value;
    case Compare::at_most: return word <= value;
    case Compare::greater: return word > value;
    case Compare::at_least: return word >= value;
  }
  fail(Errc::invalid_argument, "there is no comparison {}", static_cast<int>(compare));
}

}  // namespace

void check_arithmetic(Arithmetic arithmetic, Errc code) {
  if (arithmetic.op > Op::bit_xor ||
      !with_type(as_stored(arithmetic.type), [](auto /*sample*/) {})) {
    fail(code, "there is no such operation, or no such type of number");
  }
  if (arithmetic.type.kind == NumberType::Kind::real && arithmetic.op >= Op::bit_and) {
    fail(code, "bit_and, bit_or and bit_xor are not for floating point");
  }
}

// ThreadSanitizer is not ready when the loader chooses a clone.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
[[gnu::flatten, gnu::target_clones("avx2", "default")]]
#endif
void combine(Arithmetic arithmetic, std::byte* into, std::span<const std::byte> operands) {
  const bool is_or = arithmetic.type.kind == NumberType::Kind::boolean && arithmetic.op == Op::sum;
  with_type(as_stored(arithmetic.type), [&]<class T>(T /*sample*/) {
    combine_as<T>(is_or ? Op::bit_or : arithmetic.op, into, operands);
  });
}

bool has_come_true(const Awaited& awaited) {
  bool is_true = false;
  with_type(as_stored(awaited.type), [&]<class T>(T /*sample*/) {
    const T word = std::atomic_ref(*static_cast<T*>(const_cast<void*>(awaited.word)))
                       .load(std::memory_order_acquire);
    auto* const value = static_cast<std::byte*>(awaited.value);
    is_true = compares(word, awaited.compare, load<T>(value));
    if (is_true) store(value, word);
  });
  return is_true;
}

}  // namespace farwire::detail
