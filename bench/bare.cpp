// The yardsticks for a Write to a program that spins on its memory, with each end on a core of its
// own. It prints the mean seconds of half a round trip.
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <thread>

#include "process.hpp"

namespace bench {
namespace {

// It has the same address in both processes, since one is a fork of the other.
std::atomic<uint64_t> arrived{0};

// `write(number)` makes that arrive at the other end.
template <class Write>
double ping_pong(Side side, Channel peer, uint64_t count, Write write) {
  peer.meet();
  const double start = wall_seconds();
  for (uint64_t number = 1; number <= count; ++number) {
    if (side == Side::client) write(number);
    while (arrived != number) {
    }
    if (side == Side::server) write(number);
  }
  return (wall_seconds() - start) / 2 / static_cast<double>(count);
}

double by_cross_memory_call(Side side, Channel peer, uint64_t count, int /*socket*/) {
  const pid_t other = peer.exchange(getpid());
  return ping_pong(side, peer, count, [&](uint64_t number) {
    const iovec local{&number, sizeof number};
    const iovec remote{&arrived, sizeof number};
    require(process_vm_writev(other, &local, 1, &remote, 1, 0) == sizeof number,
            "process_vm_writev");
  });
}

// The thread that stores the word has to take the core from the one that spins on it.
double by_wakeup(Side side, Channel peer, uint64_t count, int socket) {
  const std::jthread placer([&] {
    while (arrived != count) arrived = Channel(socket).receive<uint64_t>();
  });
  return ping_pong(side, peer, count, [&](uint64_t number) { Channel(socket).send(number); });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  using bench::Side;
  const std::string_view kind = argc == 3 ? argv[1] : "";
  const uint64_t count = argc == 3 ? std::strtoul(argv[2], nullptr, 10) : 0;
  if ((kind != "call" && kind != "wakeup") || count == 0) {
    std::fputs("usage: bench-bare call|wakeup ROUND_TRIPS\n", stderr);
    return 2;
  }
  const auto measure = kind == "call" ? bench::by_cross_memory_call : bench::by_wakeup;
  std::array<int, 2> sockets{};
  bench::require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) == 0, "socketpair");
  const bench::Child server([&](bench::Channel parent) {
    bench::take_core(Side::server);
    measure(Side::server, parent, count, sockets[1]);
  });
  bench::take_core(Side::client);
  std::printf("%g\n", measure(Side::client, server.channel(), count, sockets[0]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
