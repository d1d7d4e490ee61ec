#include "host/port_claim.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "util/random.hpp"

namespace farwire::host {
namespace {

constexpr unsigned first_ephemeral = 32768;
constexpr unsigned ports_per_block = 32;
constexpr unsigned block_count = (65536 - first_ephemeral) / ports_per_block;

std::string name_of(uint16_t space, const IpAddress& ip, uint16_t port) {
  return fmt::format("farwire/port/{:x}/{}/{}", space, port, ip.text());
}

// The addresses whose names stand for the binding.
std::vector<IpAddress> own_addresses(const Binding& binding) {
  const IpAddress any_ipv4 = IpAddress::wildcard(true);
  if (binding.ip == any_ipv4 || !binding.covers(any_ipv4)) return {binding.ip};
  return {binding.ip, any_ipv4};
}

// The other addresses on which a claim would overlap it.
std::vector<IpAddress> rival_addresses(const Binding& binding, const Network& network) {
  if (!binding.ip.is_wildcard()) return {IpAddress::wildcard(binding.ip.is_ipv4())};
  std::vector rivals{IpAddress::loopback(true), IpAddress::loopback(false)};
  for (const Interface& interface : network.interfaces) {
    for (const InterfaceAddress& address : interface.addresses) rivals.push_back(address.ip);
  }
  std::erase_if(rivals, [&](const IpAddress& ip) { return !binding.covers(ip); });
  return rivals;
}

}  // namespace

// Holding first and looking second means that of two racing rivals, at most one succeeds.
Result<PortClaim> PortClaim::take(const Binding& binding, const Network& network) {
  const auto in_use = [&](const IpAddress& ip) {
    return fail(EADDRINUSE, "port {} is in use on {}", binding.port, ip.text());
  };
  PortClaim claim;
  for (const IpAddress& ip : own_addresses(binding)) {
    auto hold = hold_name(claim.names_.emplace_back(name_of(binding.space, ip, binding.port)));
    if (!hold) return hold.error().code == EADDRINUSE ? in_use(ip) : pass_on(hold);
    claim.holds_.push_back(std::move(*hold));
  }
  for (const IpAddress& ip : rival_addresses(binding, network)) {
    auto held = is_name_held(name_of(binding.space, ip, binding.port));
    if (!held) return pass_on(held);
    if (*held) return in_use(ip);
  }
  return claim;
}

Result<std::vector<Descriptor>> PortClaim::listen() const {
  std::vector<Descriptor> listeners;
  for (const std::string& name : names_) {
    auto listener = listen_locally(name);
    if (!listener) return pass_on(listener);
    listeners.push_back(std::move(*listener));
  }
  return listeners;
}

Result<LocalSocket> connect_to_port(uint16_t space, const IpAddress& ip, uint16_t port,
                                    Users users) {
  auto socket = LocalSocket::connect(name_of(space, ip, port), users);
  if (socket ? socket->is_of_own_user() : socket.error().code != ECONNREFUSED) return socket;
  auto wildcard =
      LocalSocket::connect(name_of(space, IpAddress::wildcard(ip.is_ipv4()), port), users);
  if (!socket) return wildcard;
  if (!wildcard)
    return wildcard.error().code == ECONNREFUSED ? std::move(socket) : std::move(wildcard);
  // Claims never overlap, so one of the two has taken its name without a claim.
  if (wildcard->is_of_own_user() || wildcard->is_roots()) return wildcard;
  if (socket->is_roots()) return socket;
  return fail(EACCES, "two processes of other users both listen on port {}", port);
}

Result<uint16_t> EphemeralPorts::take() {
  const uint64_t start = free_.empty() ? random_bits() % block_count : 0;
  for (unsigned step = 0; free_.empty() && step < block_count; ++step) {
    const uint64_t first = first_ephemeral + (start + step) % block_count * ports_per_block;
    auto hold = hold_name(fmt::format("farwire/ports-from/{}", first));
    if (!hold && hold.error().code == EADDRINUSE) continue;
    if (!hold) return pass_on(hold);
    blocks_.push_back(std::move(*hold));
    // Servers favour round numbers, so a block's first port must be no likelier than the others.
    const uint64_t turn = random_bits();
    for (unsigned offset = 0; offset < ports_per_block; ++offset) {
      free_.push_back(static_cast<uint16_t>(first + (turn + offset) % ports_per_block));
    }
  }
  if (free_.empty()) return fail(EADDRNOTAVAIL, "all source ports are in use");
  const uint16_t port = free_.front();
  free_.pop_front();
  return port;
}

}  // namespace farwire::host
