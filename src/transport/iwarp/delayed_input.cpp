#include "transport/iwarp/delayed_input.hpp"

#include <algorithm>
#include <cerrno>

namespace farwire::iwarp {

TcpSocket::Count DelayedInput::receive(const TcpSocket& socket, std::span<std::byte> room,
                                       Duration delay) {
  const Instant now = Clock::now();
  while (wants_more()) {
    const TcpSocket::Count count = socket.receive(room);
    if (count == -EAGAIN) break;
    const auto bytes = room.first(std::max(count, 0L));
    pieces_.push_back({now + delay, count, {bytes.begin(), bytes.end()}});
    held_ += bytes.size();
  }
  if (now < next_due()) return -EAGAIN;

  Piece& oldest = pieces_.front();
  const TcpSocket::Count count = std::min(oldest.count, std::ssize(room));
  if (count > 0) {
    std::copy_n(oldest.bytes.end() - oldest.count, count, room.begin());
    held_ -= count;
  }
  if ((oldest.count -= count) == 0) pieces_.pop_front();
  return count;
}

}  // namespace farwire::iwarp
