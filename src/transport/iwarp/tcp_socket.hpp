#pragma once

#include <cstddef>
#include <span>

#include "host/ip_address.hpp"
#include "util/descriptor.hpp"
#include "util/time.hpp"

namespace farwire::iwarp {

// A TCP socket that never blocks and raises no SIGPIPE. Moving data is no cancellation point.
class TcpSocket {
 public:
  // Bytes, or a negated errno. -EAGAIN says to wait, and 0 from receive() is the end of the stream.
  using Count = long;

  TcpSocket() = default;
  // With `shares`, others may bind the port too until one of them listens.
  static Result<TcpSocket> bind(const host::SocketAddress& address, bool ipv6_only, bool shares);
  Result<> listen() const;
  // EAGAIN if nobody waits.
  Result<TcpSocket> accept() const;
  // The socket becomes writable when the attempt is over, and take_error() tells how.
  Result<> connect(const host::SocketAddress& remote) const;
  int take_error() const;
  // For a connection: no delays, and probes that find an idle peer gone within about `patience`.
  void tune(Duration patience, uint8_t traffic_class) const;

  Count send(std::span<const std::byte> bytes) const;
  Count receive(std::span<std::byte> room) const;
  // As receive(), and drops the bytes.
  Count discard() const;
  void end_output() const;

  host::SocketAddress local_address() const;
  host::SocketAddress remote_address() const;
  size_t segment_size() const;
  // The bytes that the peer's TCP has yet to acknowledge. 0 once the connection is gone.
  size_t unacknowledged() const;
  // How long the peer's TCP has ignored retransmissions or probes. That of a program which has
  // merely stopped reading does answer.
  Duration silence() const;

  int fd() const { return socket_.get(); }
  explicit operator bool() const { return static_cast<bool>(socket_); }

 private:
  explicit TcpSocket(Descriptor socket) : socket_(std::move(socket)) {}
  static Result<TcpSocket> try_bind(const host::SocketAddress& address, bool ipv6_only, bool reuse);
  void set(int level, int name, int value) const;

  Descriptor socket_;
};

}  // namespace farwire::iwarp
