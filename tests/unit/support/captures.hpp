#pragma once

// The traffic of Linux's drivers, which lies outside the project.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "wire/fields.hpp"

namespace farwire::captures {

using Frames = std::vector<std::vector<std::byte>>;

inline bool are_present() { return std::filesystem::is_directory(FARWIRE_CAPTURES); }

// Classic little-endian pcap.
inline Frames read(const std::filesystem::path& path) {
  constexpr size_t file_header_size = 24;
  constexpr size_t record_header_size = 16;
  std::ifstream file(path, std::ios::binary);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  Frames frames;
  for (auto rest = std::as_bytes(std::span(text)).subspan(file_header_size); !rest.empty();) {
    const size_t size = std::to_integer<size_t>(rest[8]) | std::to_integer<size_t>(rest[9]) << 8;
    const auto frame = rest.subspan(record_header_size, size);
    frames.emplace_back(frame.begin(), frame.end());
    rest = rest.subspan(record_header_size + size);
  }
  return frames;
}

// By file name.
inline std::map<std::string, Frames> named(std::string_view prefix) {
  std::map<std::string, Frames> found;
  for (const auto& entry : std::filesystem::directory_iterator(FARWIRE_CAPTURES)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix) && name.ends_with(".pcap")) found[name] = read(entry.path());
  }
  return found;
}

// One direction of a TCP connection.
struct Flow {
  uint32_t first_sequence;
  bool is_clients;
  std::vector<std::byte> bytes;
};
using Ports = std::pair<uint16_t, uint16_t>;

inline std::map<Ports, Flow> flows_in(const Frames& frames) {
  std::map<Ports, Flow> flows;
  for (const std::span<const std::byte> frame : frames) {
    const auto field = [&](wire::At at) {
      uint32_t value = 0;
      wire::FieldReader{frame.subspan(14)}(at, value);
      return value;
    };
    const Ports ports(field({20, 16}), field({22, 16}));
    const uint32_t sequence = field({24, 32});
    const bool is_syn = field({33, 1, 6}) != 0;
    if (is_syn) flows[ports] = {sequence + 1, field({33, 1, 3}) == 0};
    const auto payload = frame.subspan(14, field({2, 16})).subspan(20 + 4 * field({32, 4}));
    if (payload.empty()) continue;
    Flow& flow = flows.at(ports);
    const size_t offset = sequence - flow.first_sequence;
    flow.bytes.resize(std::max(flow.bytes.size(), offset + payload.size()));
    std::ranges::copy(payload, &flow.bytes[offset]);
  }
  return flows;
}

}  // namespace farwire::captures
