#pragma once

#include <optional>
#include <span>

#include "cli/path/message.hpp"
#include "util/descriptor.hpp"
#include "util/time.hpp"

namespace farwire::cli::path {

struct Arrival {
  Message message;
  Flow as_seen;
};

// A UDP socket on every address of one family. Like RoCEv2's, its packets are never fragmented.
class Socket {
 public:
  // Port 0 takes any that is free. A taken port is an error that says what to do.
  static Result<Socket> open(bool ipv4, uint16_t port);
  // Returns when one of them has input or an error, or at the deadline.
  static void wait(std::span<const Socket* const> sockets, Instant deadline);

  uint16_t port() const { return port_; }
  // Sends it as its `as_sent` says, from this socket's port.
  Result<> send(const Message& message) const;
  // Reads one datagram, if there is one, and discards it unless it is a message. It never blocks.
  std::optional<Arrival> receive() const;

  // From now on ICMP errors are kept for take_error(), and each fails one send until it is taken.
  Result<> keep_errors() const;
  std::optional<int> take_error() const;

 private:
  Socket(Descriptor descriptor, bool ipv4) : descriptor_(std::move(descriptor)), ipv4_(ipv4) {}

  Result<> configure() const;
  Result<> set(int level, int option, int value) const;

  Descriptor descriptor_;
  bool ipv4_;
  uint16_t port_ = 0;
};

}  // namespace farwire::cli::path
