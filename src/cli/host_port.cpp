#include "cli/host_port.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "util/text.hpp"

namespace farwire::cli {

HostPort HostPort::parse(std::string_view text, std::string_view default_port,
                         uint16_t highest_port) {
  std::string_view host = text = trimmed(text), port = default_port;
  const size_t colon = text.rfind(':');
  if (!text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos) {
    host = {};
    port = text;
  } else if (colon != std::string::npos && (colon == text.find(':') || text[colon - 1] == ']')) {
    host = trimmed(text.substr(0, colon));
    port = trimmed(text.substr(colon + 1));
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const uint64_t number = count_from(port).value_or(0);
  if (number == 0 || number > highest_port) {
    throw std::invalid_argument(
        fmt::format("the port of '{}' is not a number from 1 to {}", text, highest_port));
  }
  return {std::string(host == "*" ? "" : host), std::string(port)};
}

std::string HostPort::text() const {
  return (host.find(':') != std::string::npos ? "[" + host + "]" : host) + ":" + port;
}

}  // namespace farwire::cli
