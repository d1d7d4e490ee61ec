// As much of XDR (RFC 4506) as it takes to step through a message in place.
#pragma once

#include <endian.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace farwire::nfs {

using ByteView = std::span<const std::byte>;

// A part of a message.
struct Range {
  size_t offset = 0;
  size_t size = 0;
  bool operator==(const Range&) const = default;
};

constexpr size_t padded(size_t size) { return (size + 3) / 4 * 4; }

// Once it has run past the end it is no longer good, and gives zeros.
class XdrReader {
 public:
  explicit XdrReader(ByteView bytes) : bytes_(bytes) {}

  bool is_good() const { return is_good_; }
  void fail() { is_good_ = false; }
  size_t offset() const { return offset_; }

  void skip(size_t size) {
    is_good_ = is_good_ && size <= bytes_.size() - offset_;
    if (is_good_) offset_ += size;
  }
  uint32_t word() {
    uint32_t value = 0;
    skip(sizeof value);
    if (is_good_) std::memcpy(&value, &bytes_[offset_ - sizeof value], sizeof value);
    return be32toh(value);
  }
  uint64_t hyper() {
    const uint64_t high = word();
    return high << 32 | word();
  }
  bool flag() {
    const uint32_t value = word();
    if (value > 1) fail();
    return value == 1;
  }
  // Of variable length, as is a string. The range leaves out the length and the padding.
  Range opaque() {
    const size_t size = word();
    const Range range{offset_, size};
    skip(padded(size));
    return is_good_ ? range : Range{};
  }
  void skip_array(size_t element_size) { skip(word() * element_size); }
  // `take` must read at least a word of each element.
  template <class Take>
  void for_each(Take take) {
    for (uint32_t left = word(); left != 0 && is_good_; --left) take();
  }

 private:
  ByteView bytes_;
  size_t offset_ = 0;
  bool is_good_ = true;
};

class XdrWriter {
 public:
  XdrWriter& word(uint32_t value) {
    value = htobe32(value);
    return raw(std::as_bytes(std::span(&value, 1)));
  }
  XdrWriter& hyper(uint64_t value) {
    return word(static_cast<uint32_t>(value >> 32)).word(static_cast<uint32_t>(value));
  }
  XdrWriter& raw(ByteView more) {
    bytes.insert(bytes.end(), more.begin(), more.end());
    return *this;
  }

  std::vector<std::byte> bytes;
};

}  // namespace farwire::nfs
