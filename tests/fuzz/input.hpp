#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>

namespace farwire::fuzz {

// The fuzzer's bytes, read as a series of choices. Past their end come zeros.
class Input {
 public:
  Input(const uint8_t* data, size_t size) : rest_(std::as_bytes(std::span(data, size))) {}

  bool empty() const { return rest_.empty(); }
  std::span<const std::byte> bytes(size_t most) {
    const auto taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  template <class Integer>
  Integer take() {
    Integer value{};
    std::ranges::copy(bytes(sizeof value), reinterpret_cast<std::byte*>(&value));
    return value;
  }
  unsigned below(unsigned bound) { return take<uint8_t>() % bound; }
  bool flag() { return below(2) != 0; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return std::data(choices)[below(static_cast<unsigned>(choices.size()))];
  }

 private:
  std::span<const std::byte> rest_;
};

inline void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "broken rule: %s\n", rule);
  std::abort();
}

}  // namespace farwire::fuzz
