#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

// A format lists its fields once, in a function that takes a FieldReader or a FieldWriter. Fields
// are big-endian, and placed as the specifications' tables place them: by byte, then by bit from
// the most significant. The caller has checked the length.
namespace farwire::wire {

struct At {
  size_t byte;
  unsigned bits;
  unsigned first_bit = 0;

  constexpr size_t byte_count() const { return (first_bit + bits + 7) / 8; }
  constexpr unsigned shift() const { return (8 - (first_bit + bits) % 8) % 8; }
  constexpr uint64_t mask() const { return ~uint64_t{0} >> (64 - bits); }
};

class FieldReader {
 public:
  explicit FieldReader(std::span<const std::byte> bytes) : bytes_(bytes) {}

  template <class T>
  void operator()(At at, T& value) const {
    uint64_t word = 0;
    for (size_t index = 0; index < at.byte_count(); ++index) {
      word = word << 8 | static_cast<uint8_t>(bytes_[at.byte + index]);
    }
    value = static_cast<T>(word >> at.shift() & at.mask());
  }
  template <class Byte, size_t Size>
  void operator()(size_t byte, std::array<Byte, Size>& value) const {
    std::memcpy(value.data(), &bytes_[byte], Size);
  }

 private:
  std::span<const std::byte> bytes_;
};

// Writes into bytes that start out as zero.
class FieldWriter {
 public:
  explicit FieldWriter(std::span<std::byte> bytes) : bytes_(bytes) {}

  template <class T>
  void operator()(At at, const T& value) const {
    uint64_t word = (static_cast<uint64_t>(value) & at.mask()) << at.shift();
    for (size_t index = at.byte_count(); index-- != 0; word >>= 8) {
      bytes_[at.byte + index] |= static_cast<std::byte>(word);
    }
  }
  template <class Byte, size_t Size>
  void operator()(size_t byte, const std::array<Byte, Size>& value) const {
    std::memcpy(&bytes_[byte], value.data(), Size);
  }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace farwire::wire
