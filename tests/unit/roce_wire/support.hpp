#pragma once

#include <algorithm>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "wire/ib_packet.hpp"

namespace farwire::wire {

using Bytes = std::vector<std::byte>;

// Spaces may stand between bytes.
inline Bytes from_hex(std::string_view text) {
  Bytes bytes;
  for (size_t at = 0; (at = text.find_first_not_of(' ', at)) != std::string_view::npos; at += 2) {
    bytes.push_back(
        static_cast<std::byte>(std::stoi(std::string(text.substr(at, 2)), nullptr, 16)));
  }
  return bytes;
}

inline Bytes random_bytes(std::mt19937& random, size_t size) {
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

// A whole UDP payload, with zeros for its ICRC.
inline Bytes assemble(const Headers& headers, std::span<const std::byte> payload) {
  Bytes bytes(headers.size() + (payload.size() + 3) / 4 * 4 + Packet::icrc_size);
  headers.emit(bytes, payload.size());
  std::ranges::copy(payload, &bytes[headers.size()]);
  return bytes;
}

}  // namespace farwire::wire
