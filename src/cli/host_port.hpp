#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace farwire::cli {

struct HostPort {
  std::string host;  // Empty for every address.
  std::string port;

  // "HOST", "HOST:PORT", "[IPV6]:PORT", a bare IPv6 address, ":PORT" or "PORT". It throws
  // std::invalid_argument.
  static HostPort parse(std::string_view text, std::string_view default_port,
                        uint16_t highest_port = UINT16_MAX);
  std::string text() const;
};

}  // namespace farwire::cli
