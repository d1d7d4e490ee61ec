#pragma once

#include <span>

#include "util/error.hpp"

namespace farwire::rsocket {

// Zeroed memory that peers on this host can map, where the system allows that.
class Pages {
 public:
  static Result<Pages> create(size_t size);
  Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Pages& operator=(Pages&&) = delete;
  ~Pages();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  explicit Pages(std::span<std::byte> bytes) : bytes_(bytes) {}
  std::span<std::byte> bytes_;
};

}  // namespace farwire::rsocket
