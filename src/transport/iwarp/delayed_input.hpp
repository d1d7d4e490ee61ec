#pragma once

#include <deque>
#include <vector>

#include "transport/iwarp/tcp_socket.hpp"

namespace farwire::iwarp {

// Holds back what arrives on a socket, and its end, for a fabric's delay.
class DelayedInput {
 public:
  bool is_empty() const { return pieces_.empty(); }
  // If not, the socket stays readable, and must not be watched.
  bool wants_more() const { return held_ < most_held && (is_empty() || pieces_.back().count > 0); }
  Instant next_due() const { return is_empty() ? never : pieces_.front().due; }

  // As TcpSocket::receive().
  TcpSocket::Count receive(const TcpSocket& socket, std::span<std::byte> room, Duration delay);

 private:
  static constexpr size_t most_held = size_t{16} << 20;

  struct Piece {
    Instant due;
    TcpSocket::Count count;  // Of the last bytes, which are still to be taken. Or the end.
    std::vector<std::byte> bytes;
  };

  std::deque<Piece> pieces_;
  size_t held_ = 0;
};

}  // namespace farwire::iwarp
