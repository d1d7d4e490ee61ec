#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "gateway/common/log.hpp"
#include "gateway/common/subnet.hpp"

namespace farwire::nfs {

using gateway::Log;
using gateway::Subnet;

// The longest Send, in either direction. Linux's client and server have the same.
inline constexpr size_t inline_size = 4096;

struct Settings {
  std::string listen_host;  // Empty for every address.
  uint16_t listen_port = 20049;
  std::string server_host;
  uint16_t server_port = 2049;
  bool uses_reserved_port = false;
  std::vector<Subnet> allowed;

  uint32_t credits = 32;
  // Linux moves at most 1 MiB of data in a call.
  size_t largest_message = (1024 + 64) * size_t{1024};
  size_t most_clients = 1024;
  std::chrono::nanoseconds idle_timeout = std::chrono::minutes(10);
  std::string counter_file;
};

inline std::string address_text(const std::string& host, uint16_t port) {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return (is_ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

}  // namespace farwire::nfs
