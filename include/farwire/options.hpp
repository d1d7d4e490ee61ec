#pragma once

#include <chrono>
#include <string>

namespace farwire {
inline namespace v1 {

using Timeout = std::chrono::nanoseconds;
inline constexpr Timeout forever = Timeout::max();

enum class Provider {
  automatic,  // As FARWIRE_PROVIDER says; else a device that reaches the address; else `builtin`.
  system,     // The machine's own RDMA devices, through its libibverbs.
  builtin,    // farwire's engine. FARWIRE_WIRE and the launcher's other variables apply to it.
};

struct Options {
  Provider provider = Provider::automatic;
  // For setting up a connection, or for joining a group or a reflective memory.
  Timeout timeout = std::chrono::seconds(30);
  // Whether connect() keeps trying, until `timeout`, while nobody listens.
  bool wait_for_listener = false;
  // How long a peer on a network may leave requests unanswered before it counts as lost.
  Timeout peer_timeout = std::chrono::seconds(10);
  // How long a waiting call polls before it sleeps.
  Timeout spin = std::chrono::milliseconds(1);
  // The longest message, argument or reply that this side takes. It is rounded up to a power of
  // two, and to at least 4 MiB.
  size_t max_message = size_t{256} << 20;
};

// What carries a connection.
struct Route {
  Provider provider = Provider::automatic;  // `system` or `builtin`.
  std::string device;                       // Such as "mlx5_0" or "farwire0".
  std::string wire;                         // "shm", "roce", "iwarp" or "infiniband".
  std::string local_address;                // "192.0.2.1:7471" or "[2001:db8::1]:7471".
  std::string peer_address;
};

}  // namespace v1
}  // namespace farwire
