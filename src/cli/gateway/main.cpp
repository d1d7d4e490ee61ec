// The program behind `farwire nfs-gateway`. It is apart from the launcher so that it uses the
// installed library just as a user's program does.
#include <sys/resource.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "cli/gateway/advice.hpp"
#include "cli/gateway/options.hpp"
#include "cli/host_port.hpp"
#include "nfs/gateway.hpp"
#include "settings/settings.hpp"
#include "util/log.hpp"
#include "util/text.hpp"

namespace farwire::cli::gateway {
namespace {

std::string_view text_of(const Option& option) {
  const char* text = std::getenv(option.variable);
  return text == nullptr ? "" : trimmed(text);
}

[[noreturn]] void refuse(const Option& option, std::string_view text, std::string_view advice) {
  throw std::invalid_argument(
      fmt::format("{}: '{}' is not valid; use {}", option.name, text, advice));
}

// Leaves `value` alone if the option was not given.
template <class Value, class Parse>
void read(const Option& option, Value& value, Parse parse, Value least, Value most,
          std::string_view advice) {
  const std::string_view text = text_of(option);
  if (text.empty()) return;
  const auto parsed = parse(text);
  if (!parsed || *parsed < least || *parsed > most) refuse(option, text, advice);
  value = static_cast<Value>(*parsed);
}

void read_address(const Option& option, std::string& host, uint16_t& port) try {
  const HostPort place = HostPort::parse(text_of(option), std::to_string(port));
  host = place.host;
  port = static_cast<uint16_t>(std::stoi(place.port));
} catch (const std::invalid_argument& error) {
  throw std::invalid_argument(fmt::format("{}: {}", option.name, error.what()));
}

std::vector<nfs::Subnet> read_subnets() {
  constexpr std::string_view advice = "subnets such as 192.0.2.0/24 or 2001:db8::/64";
  std::vector<nfs::Subnet> subnets;
  for (std::string_view rest = text_of(allow); !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find_first_of(", \t"));
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    if (item.empty()) continue;
    const auto subnet = nfs::Subnet::parse(item);
    if (!subnet) refuse(allow, item, advice);
    subnets.push_back(*subnet);
  }
  if (subnets.empty() && std::getenv(allow.variable) != nullptr) {
    refuse(allow, text_of(allow), advice);
  }
  return subnets;
}

nfs::Settings read_settings() {
  nfs::Settings settings{.allowed = read_subnets(), .counter_file = std::string(text_of(counters))};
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

// Each client takes about ten.
void allow_many_descriptors() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

// systemd's journal adds the time itself.
void write_log(const std::string& line) {
  std::array<char, 32> stamp{};
  const std::time_t now = std::time(nullptr);
  if (std::tm utc{}; std::getenv("JOURNAL_STREAM") == nullptr) {
    std::strftime(stamp.data(), stamp.size(), "%FT%TZ ", gmtime_r(&now, &utc));
  }
  std::fprintf(stderr, "%s%s\n", stamp.data(), printable(line).c_str());
}

void complain(const std::vector<std::string>& lines) {
  std::string text = "farwire: ";
  for (const std::string& line : lines) text += printable(line) + "\n";
  std::fputs(text.c_str(), stderr);
}

}  // namespace
}  // namespace farwire::cli::gateway

int main() {
  namespace gateway = farwire::cli::gateway;
  try {
    const farwire::nfs::Settings settings = gateway::read_settings();
    if (settings.allowed.empty()) {
      gateway::complain(gateway::ask_for_allow(settings.listen_host));
      return 2;
    }
    gateway::allow_many_descriptors();
    farwire::nfs::run_gateway(settings, gateway::write_log);
    return 0;
  } catch (const std::exception& error) {
    gateway::complain({error.what()});
    return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
  }
}
