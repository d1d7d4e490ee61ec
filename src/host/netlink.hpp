#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <vector>

#include "util/error.hpp"

// Reading the kernel's tables of links, addresses and routes: rtnetlink(7).
namespace farwire::host::netlink {

using Bytes = std::span<const std::byte>;

// The value that `bytes` starts with. Whatever is missing reads as zero.
template <class T>
T load(Bytes bytes) {
  T value{};
  if (!bytes.empty()) std::memcpy(&value, bytes.data(), std::min(sizeof value, bytes.size()));
  return value;
}

// One row of a table: a fixed header, then attributes.
class Row {
 public:
  Row(Bytes bytes, size_t header_size) : bytes_(bytes), header_size_(header_size) {}

  template <class Header>
  Header header() const {
    return load<Header>(bytes_);
  }
  // Empty if the row has no such attribute.
  Bytes attribute(uint16_t type) const;

 private:
  Bytes bytes_;
  size_t header_size_;
};

enum class Then { go_on, stop };

// Shows `visit` each row of a table. `request` is an RTM_GET* code, and `header_size` the size of
// the structure that begins its rows.
Result<> dump(uint16_t request, uint8_t family, size_t header_size,
              const std::function<Then(const Row&)>& visit);

// A request for one row: the fixed header of its table, then attributes.
class Question {
 public:
  template <class Header>
  Question(uint16_t request, const Header& header)
      : request_(request), header_size_(sizeof header) {
    append(std::as_bytes(std::span(&header, 1)));
  }

  void add(uint16_t type, Bytes value);
  // Shows `visit` the row. The kernel's refusal comes back as the code of the error.
  Result<> ask(const std::function<void(const Row&)>& visit) const;

 private:
  void append(Bytes bytes);

  uint16_t request_;
  size_t header_size_;
  std::vector<std::byte> body_;
};

}  // namespace farwire::host::netlink
