#include "cli/gateway/advice.hpp"

#include <fmt/format.h>
#include <netdb.h>

#include <cstdlib>

#include "cli/gateway/program.hpp"
#include "host/port_identity.hpp"
#include "settings/settings.hpp"
#include "util/text.hpp"

namespace farwire::cli::gateway {
namespace {

struct Neighbours {
  Subnet subnet;
  std::string interface;
};

Subnet subnet_of(const host::InterfaceAddress& address) {
  return Subnet::parse(fmt::format("{}/{}", address.ip.text(), address.prefix_length)).value();
}

std::optional<host::IpAddress> resolve(const std::string& name) {
  addrinfo* list = nullptr;
  if (name.empty() || getaddrinfo(name.c_str(), nullptr, nullptr, &list) != 0) return std::nullopt;
  const auto first = host::SocketAddress::from(list->ai_addr);
  freeaddrinfo(list);
  return first ? std::optional(first->ip) : std::nullopt;
}

// Always one subnet: that of the address, or else of the device's interface. A host's others, such
// as a bridge for containers, seldom hold its NFS clients.
std::optional<Neighbours> neighbours_of(const std::string& listen_host) {
  const auto network = host::Network::read();
  const auto settings = Settings::from_environment();
  if (!network || !settings) return std::nullopt;
  const auto ip = resolve(listen_host);
  for (const host::Interface& interface : network->interfaces) {
    for (const host::InterfaceAddress& address : interface.addresses) {
      if (address.ip == ip) return Neighbours{subnet_of(address), interface.name};
    }
  }
  if (ip && ip->is_loopback()) return Neighbours{subnet_of({*ip, 8}), "lo"};
  const auto port = host::PortIdentity::derive(*settings, *network);
  if (!port) return std::nullopt;
  return Neighbours{subnet_of(port->front().address), port->front().interface_name};
}

// The launcher has turned the options into variables, and this turns them back.
std::string command_so_far() {
  std::string command = "farwire nfs-gateway";
  const auto add = [&](const char* name, const char* variable, bool takes_value) {
    const char* value = std::getenv(variable);
    if (value == nullptr || trimmed(value).empty()) return;
    if (takes_value) {
      command += fmt::format(" {}{}{}", name, value[0] == '-' ? '=' : ' ', shell_word(value));
    } else if (switch_from(trimmed(value)).value_or(false)) {
      command += fmt::format(" {}", name);
    }
  };
  for (const SettingOption& it : setting_options()) {
    add(it.option, it.variable, it.value_name != nullptr);
  }
  for (const Option& it : nfs_options) add(it.name, it.variable, it.value_name != nullptr);
  return command;
}

}  // namespace

std::vector<std::string> ask_for_allow(const std::string& listen_host) {
  const auto near = neighbours_of(listen_host);
  const std::string subnet = near ? near->subnet.text() : "127.0.0.1";
  const std::string whom = near ? "the subnet of " + near->interface : "this host alone";
  return {"--allow must name the clients, since each gets all that the server exports to this host",
          fmt::format("To admit {}, type:", whom),
          fmt::format("  {} --allow {}", command_so_far(), subnet)};
}

}  // namespace farwire::cli::gateway
