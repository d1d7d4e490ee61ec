#pragma once

#include <array>

namespace farwire::cli::gateway {

// The launcher passes each option on in its variable, and the gateway's program reads it there.
struct Option {
  const char* name;
  const char* variable;
  const char* value_name;  // Null for a switch.
  const char* help;
  bool adds_up = false;  // It may be repeated.
};

inline constexpr Option listen{"--listen", "FARWIRE_NFS_LISTEN", "[ADDRESS][:PORT]",
                               "Where clients connect by RDMA (default: every address, 20049)"};
inline constexpr Option server{"--server", "FARWIRE_NFS_SERVER", "HOST[:PORT]",
                               "The NFS server, reached by TCP (port: 2049)"};
inline constexpr Option allow{"--allow", "FARWIRE_NFS_ALLOW", "CIDR,...",
                              "The clients to admit (required)", true};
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

inline constexpr std::array nfs_options{listen,        server,       allow,
                                        reserved_port, credits,      max_message,
                                        max_clients,   idle_timeout, counters};

inline constexpr Option nids{"--nid", "FARWIRE_LNET_NID", "ADDRESS@NETWORK",
                             "The router's NID on a network (two or more)", true};
inline constexpr Option allow_nodes{"--allow", "FARWIRE_LNET_ALLOW", "CIDR,...",
                                    "The nodes to admit, on all sides (required)", true};
inline constexpr Option tcp_port{"--tcp-port", "FARWIRE_LNET_TCP_PORT", "NUMBER",
                                 "The accept_port of all TCP nodes (default: 988)"};
inline constexpr Option o2ib_port{"--o2ib-port", "FARWIRE_LNET_O2IB_PORT", "NUMBER",
                                  "The service of all RDMA nodes (default: 987)"};
inline constexpr Option buffers{"--buffers", "FARWIRE_LNET_BUFFERS", "SIZE",
                                "The memory for messages on their way (default: 256 MiB)"};
inline constexpr Option peer_share{"--peer-share", "FARWIRE_LNET_PEER_SHARE", "SIZE",
                                   "How much of that may wait for one peer (default: 16 MiB)"};
inline constexpr Option max_connections{
    "--max-connections", "FARWIRE_LNET_MAX_CONNECTIONS", "N",
    "Connections at once; a TCP node has three (default: 4096)"};
inline constexpr Option router_counters{"--counters", "FARWIRE_LNET_COUNTERS", "FILE",
                                        "Keep the counters there, as JSON"};

inline constexpr std::array router_options{nids,    allow_nodes, tcp_port,        o2ib_port,
                                           buffers, peer_share,  max_connections, router_counters};
inline constexpr std::array ping_options{tcp_port, o2ib_port};

}  // namespace farwire::cli::gateway
