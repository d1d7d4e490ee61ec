// The program behind `farwire nfs-gateway`.
#include <cstdlib>

#include "cli/gateway/advice.hpp"
#include "cli/gateway/program.hpp"
#include "cli/host_port.hpp"
#include "gateway/nfs/gateway.hpp"
#include "settings/settings.hpp"
#include "util/text.hpp"

namespace farwire::cli::gateway {
namespace {

void read_address(const Option& option, std::string& host, uint16_t& port) try {
  const HostPort place = HostPort::parse(text_of(option), std::to_string(port));
  host = place.host;
  port = static_cast<uint16_t>(std::stoi(place.port));
} catch (const std::invalid_argument& error) {
  throw std::invalid_argument(fmt::format("{}: {}", option.name, error.what()));
}

nfs::Settings read_settings() {
  nfs::Settings settings{.allowed = read_subnets(allow),
                         .counter_file = std::string(text_of(counters))};
  if (std::getenv(listen.variable) != nullptr && text_of(listen).empty()) {
    refuse(listen, "", "an address, or * for all");  // More likely a slip than a wish for all.
  }
  read_address(listen, settings.listen_host, settings.listen_port);
  read_address(server, settings.server_host, settings.server_port);
  if (settings.server_host.empty()) {
    throw std::invalid_argument("--server must name the NFS server, as in --server 192.0.2.7:2049");
  }
  read(reserved_port, settings.uses_reserved_port, switch_from, false, true, "on or off");
  read(credits, settings.credits, count_from, 1U, 1024U, "a number from 1 to 1024");
  read(max_message, settings.largest_message, size_from, size_t{8} << 10, size_t{256} << 20,
       "a size from 8 KiB to 256 MiB");
  read(max_clients, settings.most_clients, count_from, size_t{1}, size_t{65536},
       "a number from 1 to 65536");
  const auto time_from = [](std::string_view text) { return duration_from(text, 1s); };
  read(idle_timeout, settings.idle_timeout, time_from, Duration(100ms), Duration(24h),
       "a time from 100 ms to 24 h");
  return settings;
}

int serve() {
  const nfs::Settings settings = read_settings();
  if (settings.allowed.empty()) {
    complain(ask_for_allow(settings.listen_host));
    return 2;
  }
  nfs::run_gateway(settings, write_log);
  return 0;
}

}  // namespace
}  // namespace farwire::cli::gateway

int main() { return farwire::cli::gateway::run_program(farwire::cli::gateway::serve); }
