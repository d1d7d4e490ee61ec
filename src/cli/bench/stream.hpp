#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "cli/host_port.hpp"

namespace farwire::cli::bench {

// A TCP socket. Every failure is an exception, and so are two minutes of silence.
class Stream {
 public:
  enum class Waiting { asleep, polling };

  static Stream listen(const HostPort& place);
  static Stream connect(const HostPort& place);
  Stream(Stream&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~Stream();

  Stream accept(int seconds) const;
  HostPort local() const;
  HostPort peer() const;

  void write(std::span<const std::byte> bytes) const;
  // False if the peer closed before the first byte.
  bool read(std::span<std::byte> bytes, Waiting waiting = Waiting::asleep) const;

  template <class T>
  void send(const T& value) const {
    write(std::as_bytes(std::span(&value, 1)));
  }
  template <class T>
  T receive(Waiting waiting = Waiting::asleep) const {
    T value{};
    if (!read(std::as_writable_bytes(std::span(&value, 1)), waiting)) throw_closed();
    return value;
  }

 private:
  explicit Stream(int descriptor);
  [[noreturn]] static void throw_closed();
  int descriptor_;
};

}  // namespace farwire::cli::bench
