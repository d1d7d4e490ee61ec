// The yardsticks for the network wires: plain sockets, with each end on a core of its
// own. It prints the mean seconds that one message takes, which for a ping-pong is half a round
// trip.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "process.hpp"

namespace bench {
namespace {

using Message = std::vector<std::byte>;

// A socket on a free port. It lasts as long as the process.
struct Socket {
  Socket(Side side, int type) : address{.sin_family = AF_INET, .sin_addr = {address_of(side)}} {
    enter_network(side);
    fd = socket(AF_INET, type, 0);
    socklen_t size = sizeof address;
    require(fd >= 0, "socket");
    require(bind(fd, raw_address(), size) == 0, "bind");
    require(getsockname(fd, raw_address(), &size) == 0, "getsockname");
  }

  sockaddr* raw_address() { return reinterpret_cast<sockaddr*>(&address); }
  void connect_to(Socket& other) const {
    require(connect(fd, other.raw_address(), sizeof address) == 0, "connect");
  }

  int fd = -1;
  sockaddr_in address;
};

void put(int fd, const Message& message) {
  require(send(fd, message.data(), message.size(), 0) == std::ssize(message), "send");
}

// How each end of a ping-pong takes a message.
using Take = void (*)(int fd, Message& message);

void wait_for(int fd, Message& message) {
  require(recv(fd, message.data(), message.size(), 0) > 0, "recv");
}

void poll_for(int fd, Message& message) {
  while (recv(fd, message.data(), message.size(), MSG_DONTWAIT) < 0) {
    require(errno == EAGAIN, "recv");
  }
}

// RC acknowledges each message, in a datagram of its own, before it can be answered.
void poll_and_acknowledge(int fd, Message& message) {
  static Message acknowledgement(20);
  poll_for(fd, acknowledgement);
  poll_for(fd, message);
  put(fd, acknowledgement);
}

double ping_pong(int client, int server, Message& message, size_t count, Take take) {
  const Child echo([&](Channel parent) {
    take_core(Side::server);
    parent.meet();
    for (size_t n = 0; n < count; ++n) {
      take(server, message);
      put(server, message);
    }
  });
  take_core(Side::client);
  echo.channel().meet();
  const double start = wall_seconds();
  for (size_t n = 0; n < count; ++n) {
    put(client, message);
    take(client, message);
  }
  return (wall_seconds() - start) / 2;
}

double udp_ping_pong(Message message, size_t count) {
  Socket client(Side::client, SOCK_DGRAM);
  Socket server(Side::server, SOCK_DGRAM);
  client.connect_to(server);
  server.connect_to(client);
  put(client.fd, message);  // In place of an acknowledgement before the first message.
  return ping_pong(client.fd, server.fd, message, count, poll_and_acknowledge);
}

// For a message that fits in one segment.
template <Take take>
double tcp_ping_pong(Message message, size_t count) {
  Socket client(Side::client, SOCK_STREAM);
  Socket listener(Side::server, SOCK_STREAM);
  require(listen(listener.fd, 1) == 0, "listen");
  client.connect_to(listener);
  const int server = accept(listener.fd, nullptr, nullptr);
  for (const int fd : {client.fd, server}) {
    const int on = 1;
    require(setsockopt(fd, SOL_TCP, TCP_NODELAY, &on, sizeof on) == 0, "setsockopt");
  }
  return ping_pong(client.fd, server, message, count, take);
}

double tcp_stream(Message message, size_t count) {
  Socket client(Side::client, SOCK_STREAM);
  Socket listener(Side::server, SOCK_STREAM);
  require(listen(listener.fd, 1) == 0, "listen");
  client.connect_to(listener);
  const Child sink([&](Channel parent) {
    take_core(Side::server);
    const int fd = accept(listener.fd, nullptr, nullptr);
    require(fd >= 0, "accept");
    parent.meet();
    for (size_t n = 0; n < count; ++n) {
      require(recv(fd, message.data(), message.size(), MSG_WAITALL) == std::ssize(message), "recv");
    }
    parent.meet();
  });
  take_core(Side::client);
  sink.channel().meet();
  const double start = wall_seconds();
  for (size_t n = 0; n < count; ++n) put(client.fd, message);
  sink.channel().meet();
  return wall_seconds() - start;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const std::string_view kind = argc == 4 ? argv[1] : "";
  const size_t size = argc == 4 ? std::strtoul(argv[2], nullptr, 10) : 0;
  const size_t count = argc == 4 ? std::strtoul(argv[3], nullptr, 10) : 0;
  const std::map<std::string_view, double (*)(bench::Message, size_t)> kinds{
      {"udp", bench::udp_ping_pong},
      {"tcp", bench::tcp_stream},
      {"tcp-polled", bench::tcp_ping_pong<bench::poll_for>},
      {"tcp-blocking", bench::tcp_ping_pong<bench::wait_for>}};
  if (!kinds.contains(kind) || size == 0 || count == 0) {
    std::fputs("usage: bench-sockets udp|tcp|tcp-polled|tcp-blocking BYTES MESSAGES\n", stderr);
    return 2;
  }
  std::printf("%g\n", kinds.at(kind)(bench::Message(size), count) / static_cast<double>(count));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
