#pragma once

#include <array>

namespace farwire::cli::gateway {

// The launcher passes each option on in its variable, and the gateway's program reads it there.
struct Option {
  const char* name;
  const char* variable;
  const char* value_name;  // Null for a switch.
  const char* help;
};

inline constexpr Option listen{"--listen", "FARWIRE_NFS_LISTEN", "[ADDRESS][:PORT]",
                               "Where clients connect by RDMA (default: every address, 20049)"};
inline constexpr Option server{"--server", "FARWIRE_NFS_SERVER", "HOST[:PORT]",
                               "The NFS server, reached by TCP (port: 2049)"};
inline constexpr Option allow{"--allow", "FARWIRE_NFS_ALLOW", "CIDR,...",
                              "The clients to admit (required)"};
inline constexpr Option reserved_port{"--reserved-port", "FARWIRE_NFS_RESERVED_PORT", nullptr,
                                      "Call the server from a port below 1024"};
inline constexpr Option credits{"--credits", "FARWIRE_NFS_CREDITS", "1..1024",
                                "Calls in flight for each client (default: 32)"};
inline constexpr Option max_message{"--max-message", "FARWIRE_NFS_MAX_MESSAGE", "SIZE",
                                    "The longest call or reply (default: 1088 KiB)"};
inline constexpr Option max_clients{"--max-clients", "FARWIRE_NFS_MAX_CLIENTS", "N",
                                    "Connections at once (default: 1024)"};
inline constexpr Option idle_timeout{"--idle-timeout", "FARWIRE_NFS_IDLE_TIMEOUT", "TIME",
                                     "End a connection that is silent so long (default: 10 min)"};
inline constexpr Option counters{"--counters", "FARWIRE_NFS_COUNTERS", "FILE",
                                 "Keep the counters there, as JSON"};

inline constexpr std::array options{listen,      server,      allow,        reserved_port, credits,
                                    max_message, max_clients, idle_timeout, counters};

}  // namespace farwire::cli::gateway
