#include "cli/path/message.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>

namespace farwire::cli::path {
namespace {

// The first byte is no opcode of RoCEv2, so a device that gets a probe by mistake drops it. The
// last is the version of this format.
constexpr uint64_t magic = 0xff66'7770'6174'6801;

// Numbers are big-endian.
template <class Number>
void put(std::vector<std::byte>& out, Number number) {
  for (size_t left = sizeof number; left-- > 0;) {
    out.push_back(static_cast<std::byte>(uint64_t{number} >> left * 8));
  }
}

template <class Number>
Number take(std::span<const std::byte>& in) {
  uint64_t number = 0;
  for (const std::byte byte : in.first(sizeof(Number))) {
    number = number << 8 | std::to_integer<uint8_t>(byte);
  }
  in = in.subspan(sizeof(Number));
  return static_cast<Number>(number);
}

void put_flow(std::vector<std::byte>& out, const Flow& flow) {
  for (const host::SocketAddress& end : {flow.from, flow.to}) {
    for (const uint8_t byte : end.ip.bytes) put(out, byte);
    put(out, end.port);
  }
}

Flow take_flow(std::span<const std::byte>& in) {
  Flow flow;
  for (host::SocketAddress* end : {&flow.from, &flow.to}) {
    host::IpAddress ip;
    for (uint8_t& byte : ip.bytes) byte = take<uint8_t>(in);
    *end = endpoint(ip, take<uint16_t>(in));
  }
  return flow;
}

bool is_roce_mtu(unsigned bytes) {
  return std::has_single_bit(bytes) && bytes >= host::smallest_roce_mtu &&
         bytes <= host::largest_roce_mtu;
}

bool is_padded(Message::Kind kind) {
  return kind == Message::Kind::probe || kind == Message::Kind::echo;
}

}  // namespace

bool Flow::operator==(const Flow& other) const {
  return from.ip == other.from.ip && from.port == other.from.port && to.ip == other.to.ip &&
         to.port == other.to.port;
}

Introduction Introduction::of_this_host(const host::PortIdentity& identity) {
  std::array<char, longest_name + 1> name{};
  gethostname(name.data(), longest_name);
  return {name.data(), identity.lid, static_cast<uint16_t>(identity.mtu)};
}

std::optional<Message> Message::parse(std::span<const std::byte> datagram) {
  std::span<const std::byte> in = datagram;
  if (in.size() < size || take<uint64_t>(in) != magic) return std::nullopt;
  Message message{.kind = Kind{take<uint8_t>(in)},
                  .test = take<uint64_t>(in),
                  .probe_bytes = take<uint16_t>(in),
                  .as_sent = take_flow(in),
                  .probe_as_seen = take_flow(in),
                  .sender = {.lid = take<uint16_t>(in), .port_mtu = take<uint16_t>(in)}};
  for (const std::byte letter : in.first(Introduction::longest_name)) {
    if (letter == std::byte{0}) break;
    message.sender.name += std::to_integer<char>(letter);
  }
  // An echo is thus never longer than the probe that drew it.
  const size_t expected = is_padded(message.kind) ? message.probe_bytes : size;
  if (message.kind > Kind::failed || datagram.size() != expected ||
      !is_roce_mtu(message.sender.port_mtu)) {
    return std::nullopt;
  }
  return message;
}

std::vector<std::byte> Message::emit() const {
  std::vector<std::byte> out;
  put(out, magic);
  put(out, static_cast<uint8_t>(kind));
  put(out, test);
  put(out, probe_bytes);
  put_flow(out, as_sent);
  put_flow(out, probe_as_seen);
  put(out, sender.lid);
  put(out, sender.port_mtu);
  for (const char letter : sender.name.substr(0, Introduction::longest_name)) {
    put(out, static_cast<uint8_t>(letter));
  }
  out.resize(is_padded(kind) ? probe_bytes : size);
  return out;
}

host::SocketAddress endpoint(const host::IpAddress& ip, uint16_t port, uint32_t scope) {
  return {static_cast<sa_family_t>(ip.is_ipv4() ? AF_INET : AF_INET6), ip, port, scope};
}

}  // namespace farwire::cli::path
