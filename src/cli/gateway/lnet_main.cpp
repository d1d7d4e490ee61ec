// The program behind `farwire lnet-router`, and with a NID and a format behind `farwire lnet-ping`.
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "cli/gateway/program.hpp"
#include "gateway/lnet/ping.hpp"
#include "gateway/lnet/router.hpp"
#include "util/text.hpp"

namespace farwire::cli::gateway {
namespace {

using lnet::Nid;

constexpr std::string_view form_of_a_nid =
    "an IPv4 address and its network, as in 192.0.2.1@o2ib or 198.51.100.1@tcp1";

lnet::NodeSettings read_ports() {
  lnet::NodeSettings settings;
  for (const auto& [option, port] :
       {std::pair(tcp_port, &settings.tcp_port), std::pair(o2ib_port, &settings.o2ib_port)}) {
    read(option, *port, count_from, uint16_t{1}, uint16_t{UINT16_MAX}, "a port from 1 to 65535");
  }
  return settings;
}

std::vector<Nid> read_nids() {
  std::vector<Nid> found;
  for (const std::string_view item : items_of(text_of(nids))) {
    if (item.empty()) continue;
    const auto nid = Nid::parse(item);
    if (!nid || nid->address() == 0) refuse(nids, item, form_of_a_nid);
    if (std::ranges::count(found, nid->network(), &Nid::network) != 0)
      refuse(nids, item, "one NID for each network");
    found.push_back(*nid);
  }
  if (found.size() < 2 || found.size() > 16) {
    throw std::invalid_argument(
        "--nid must name from 2 to 16 networks, as in --nid 192.0.2.1@o2ib --nid 198.51.100.1@tcp");
  }
  return found;
}

lnet::RouterSettings read_router_settings() {
  constexpr size_t mib = size_t{1} << 20;
  lnet::RouterSettings settings{read_ports()};
  settings.node.nids = read_nids();
  settings.node.allowed = read_subnets(allow_nodes);
  if (settings.node.allowed.empty()) {
    throw std::invalid_argument(
        "--allow must name the nodes of each side, as in --allow 192.0.2.0/24,198.51.100.0/24, "
        "since Lustre trusts whoever the router admits");
  }
  if (const std::string_view list = text_of(allow_nodes); list.find(':') != std::string_view::npos)
    refuse(allow_nodes, list, "addresses of IPv4, as NIDs have");
  read(max_connections, settings.node.most_connections, count_from, size_t{4}, size_t{65536},
       "a number from 4 to 65536");
  read(buffers, settings.buffer_bytes, size_from, 8 * mib, mib * mib, "a size from 8 MiB to 1 TiB");
  settings.share_bytes = std::min(settings.share_bytes, settings.buffer_bytes / 8);
  read(peer_share, settings.share_bytes, size_from, mib, settings.buffer_bytes / 4,
       "a size from 1 MiB to a quarter of --buffers");
  settings.counter_file = text_of(router_counters);
  return settings;
}

int route() {
  const lnet::RouterSettings settings = read_router_settings();
  try {
    lnet::run_router(settings, write_log);
  } catch (const std::runtime_error& error) {
    if (std::string_view(error.what()).find("Permission denied") == std::string_view::npos ||
        std::string_view(error.what()).find("listen") == std::string_view::npos) {
      throw;
    }
    complain({error.what(), "A port below 1024 needs CAP_NET_BIND_SERVICE. There are two ways out:",
              "  Grant it, as with systemd's AmbientCapabilities, or setpriv --ambient-caps.",
              "  Give --tcp-port a high port, and the TCP nodes the same as lnet's accept_port.",
              "  The router can then call none of them. For iWARP, likewise --o2ib-port."});
    return 1;
  }
  return 0;
}

int ping(std::string_view text, bool as_json) {
  const auto nid = Nid::parse(text);
  if (!nid)
    throw std::invalid_argument(fmt::format("'{}' is not valid; use {}", text, form_of_a_nid));
  if (access("/sys/module/lnet", F_OK) == 0) {
    throw std::runtime_error(
        "this host runs LNet, whose connections a ping with its NID would end; use lnetctl ping");
  }
  const auto [data, round_trip] = lnet::ping(*nid, read_ports(), 10s);
  const bool is_routing = (data.features & lnet::PingData::is_not_routing) == 0;
  const double microseconds = std::chrono::duration<double, std::micro>(round_trip).count();
  std::string list;
  for (const auto& [other, is_up] : data.interfaces) {
    const char* state = is_up ? "up" : "down";
    list += as_json ? fmt::format(R"({}{{"nid": "{}", "state": "{}"}})", list.empty() ? "" : ", ",
                                  other.text(), state)
                    : fmt::format("  {} {}\n", other.text(), state);
  }
  const std::string answer =
      as_json
          ? fmt::format(R"({{"nid": "{}", "round_trip_us": {:.0f}, "routing": {}, "nids": [{}]}})"
                        "\n",
                        nid->text(), microseconds, is_routing, list)
          : fmt::format("{} answers in {:.0f} us{}\n{}", nid->text(), microseconds,
                        is_routing ? ", and is a router" : "", list);
  return std::fputs(answer.c_str(), stdout) != EOF && std::fflush(stdout) == 0 ? 0 : 1;
}

}  // namespace
}  // namespace farwire::cli::gateway

int main(int argc, char** argv) {
  namespace gateway = farwire::cli::gateway;
  return gateway::run_program([&] {
    return argc == 3 ? gateway::ping(argv[1], std::string_view(argv[2]) == "json")
                     : gateway::route();
  });
}
