#pragma once

#include <optional>
#include <system_error>
#include <vector>

#include "transport/iwarp/tcp_socket.hpp"
#include "wire/mpa.hpp"

namespace farwire::cm {

// Collects the peer's MPA greeting from a socket, and takes no byte that follows it.
class GreetingReader {
 public:
  explicit GreetingReader(wire::MpaGreeting::Kind kind) : kind_(kind) {}

  // Empty until the greeting is whole. ECONNRESET if the peer has closed.
  Result<std::optional<wire::MpaGreeting>> read(const iwarp::TcpSocket& socket) {
    for (;;) {
      auto missing = wire::MpaGreeting::missing(kind_, bytes_);
      if (!missing) return pass_on(missing);
      if (*missing == 0) return wire::MpaGreeting::parse(kind_, bytes_);
      const size_t size = bytes_.size();
      bytes_.resize(size + *missing);
      const auto count = socket.receive(std::span(bytes_).subspan(size));
      bytes_.resize(size + std::max(count, 0L));
      if (count == -EAGAIN) return std::nullopt;
      if (count == 0) return fail(ECONNRESET, "it closed the connection during the MPA handshake");
      if (const int code = static_cast<int>(-count); code > 0) {
        return fail(code, "{}", std::generic_category().message(code));
      }
    }
  }
  bool has_begun() const { return !bytes_.empty(); }

 private:
  wire::MpaGreeting::Kind kind_;
  std::vector<std::byte> bytes_;
};

}  // namespace farwire::cm
