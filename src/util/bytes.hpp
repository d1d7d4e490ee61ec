#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "util/sanitizer.hpp"

namespace farwire {

// Verbs passes addresses as integers.
inline std::byte* as_pointer(uint64_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}
inline uint64_t as_address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

template <class T>
requires std::is_trivially_copyable_v<T> T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
requires std::is_trivially_copyable_v<T>
void store(std::byte* to, const T& value) { std::memcpy(to, &value, sizeof value); }

inline void prefetch_for_writing(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw %0"
               :
               : "m"(*static_cast<const char*>(address)));  // The builtin needs -mprfchw.
#else
  __builtin_prefetch(address, 1);
#endif
}

// Copies to or from a program's registered memory. A QP may be connected to itself, so the two
// ranges may overlap.
inline void copy_payload(std::byte* to, const std::byte* from, size_t size) {
  const LikeDma like_dma;
  if (size >= 8 && size <= 16) {
    const auto head = load<uint64_t>(from);
    const auto tail = load<uint64_t>(from + size - 8);
    store(to, head);
    store(to + size - 8, tail);
  } else {
    std::memmove(to, from, size);
  }
}

// How many of the last bytes of a Write to `address` are placed together, after all the others:
// an aligned word, which then cannot tear, or else one byte.
inline size_t closing_bytes(uint64_t address, size_t size) {
  return size >= 8 && (address + size) % 8 == 0 ? 8 : 1;
}

// As copy_payload, for at least one byte. Whoever sees the last byte sees all that came before.
inline void copy_payload_in_order(std::byte* to, const std::byte* from, size_t size) {
  const size_t body = size - closing_bytes(as_address(to), size);
  if (body != 0) copy_payload(to, from, body);
  const LikeDma like_dma;
  if (size - body == 8) {
    std::atomic_ref(*reinterpret_cast<uint64_t*>(to + body))
        .store(load<uint64_t>(from + body), std::memory_order_release);
  } else {
    std::atomic_ref(to[body]).store(from[body], std::memory_order_release);
  }
}

}  // namespace farwire
