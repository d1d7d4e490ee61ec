#include "gateway/nfs/server.hpp"

#include <netinet/tcp.h>
#include <poll.h>

#include <array>

namespace farwire::nfs {
namespace {

[[noreturn]] void throw_errno(int code) { throw std::system_error(code, std::generic_category()); }

// The server is not to blame.
struct OwnFailure : std::system_error {
  OwnFailure(int code, const char* cause) : system_error(code, std::generic_category(), cause) {}
};

Descriptor open_socket(int family) {
  Descriptor made(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!made) throw OwnFailure(errno, "cannot open a socket");
  const auto set = [&](int level, int option, int value) {
    setsockopt(made.get(), level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // A server whose host has gone is noticed within a minute.
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, 60'000);
  // Closing discards what is unsent. The client repeats those calls on its next connection, and a
  // late copy of a WRITE could undo a newer one. Nor does the port then linger.
  const linger discard{.l_onoff = 1, .l_linger = 0};
  setsockopt(made.get(), SOL_SOCKET, SO_LINGER, &discard, sizeof discard);
  return made;
}

struct PortRange {
  size_t first, count;
};
// Those that Linux's client uses, and those that are ephemeral both for IANA and for Linux.
constexpr PortRange reserved_ports{665, 359}, ordinary_ports{49152, 11848};

// A server knows a repeated call by its source port, and does not execute it twice. So the search
// begins at a place that follows from the client's address, whichever gateway process makes it.
bool bind_port(const Descriptor& socket, int family, PortRange range, std::string_view client,
               uint16_t server_port) {
  const size_t start = std::hash<std::string_view>()(client) % range.count;
  for (size_t step = 0; step < range.count; ++step) {
    const auto port = static_cast<uint16_t>(range.first + (start + step) % range.count);
    if (port == server_port) continue;  // The socket could connect to itself.
    // The port lies in the same place for IPv4, and zeros are the wildcard of both.
    const sockaddr_in6 any{static_cast<sa_family_t>(family), htons(port)};
    if (bind(socket.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) == 0) return true;
    if (errno != EADDRINUSE) break;
  }
  return false;
}

Descriptor open_bound_socket(int family, const Settings& settings, std::string_view client) {
  Descriptor socket = open_socket(family);
  const PortRange range = settings.uses_reserved_port ? reserved_ports : ordinary_ports;
  if (!bind_port(socket, family, range, client, settings.server_port) &&
      settings.uses_reserved_port) {
    throw OwnFailure(errno, errno == EACCES ? "--reserved-port needs CAP_NET_BIND_SERVICE"
                                            : "no reserved port is free");
  }
  return socket;
}

}  // namespace

Server::Server(Service& service)
    : service_(service),
      name_(address_text(service.settings.server_host, service.settings.server_port)) {
  look_up();
  if (service.settings.uses_reserved_port) open_bound_socket(AF_INET, service.settings, {});
}

Server::Addresses Server::look_up() const {
  const Settings& settings = service_.settings;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const std::string port = std::to_string(settings.server_port);
  if (const int error = getaddrinfo(settings.server_host.c_str(), port.c_str(), &hints, &list)) {
    throw std::runtime_error(
        fmt::format("cannot resolve '{}': {}", settings.server_host, gai_strerror(error)));
  }
  return {list, freeaddrinfo};
}

Descriptor Server::connect_to(const addrinfo& address, std::string_view client) const {
  constexpr int patience_milliseconds = 5000;
  Descriptor socket = open_bound_socket(address.ai_family, service_.settings, client);
  if (::connect(socket.get(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS) {
    throw_errno(errno);
  }
  std::array<pollfd, 2> sources{{{socket.get(), POLLOUT}, {service_.stop.descriptor(), POLLIN}}};
  poll(sources.data(), sources.size(), patience_milliseconds);
  int error = ETIMEDOUT;
  socklen_t size = sizeof error;
  if (sources[0].revents != 0) getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) throw_errno(error);
  return socket;
}

Descriptor Server::connect(std::string_view client) {
  Descriptor socket;
  try {
    const Addresses addresses = look_up();
    for (const addrinfo* address = addresses.get(); !socket; address = address->ai_next) {
      try {
        socket = connect_to(*address, client);
      } catch (const std::system_error&) {
        if (address->ai_next == nullptr) throw;
      }
    }
    if (is_down_.exchange(false)) service_.log.say("the NFS server at {} is back", name_);
  } catch (const OwnFailure& error) {
    service_.log.mention("a client is refused: {}", error.what());
  } catch (const std::runtime_error& error) {
    if (service_.stop.is_raised()) return socket;
    ++service_.counters.server_failures;
    if (!is_down_.exchange(true)) {
      service_.log.say("the NFS server at {} is down: {}. Clients are refused until it returns",
                       name_, error.what());
    }
  }
  return socket;
}

}  // namespace farwire::nfs
