#include "cli/gateway/program.hpp"

#include <fmt/format.h>
#include <sys/resource.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "util/text.hpp"

namespace farwire::cli::gateway {

std::string_view text_of(const Option& option) {
  const char* text = std::getenv(option.variable);
  return text == nullptr ? "" : trimmed(text);
}

void refuse(const Option& option, std::string_view text, std::string_view advice) {
  throw std::invalid_argument(
      fmt::format("{}: '{}' is not valid; use {}", option.name, text, advice));
}

std::vector<Subnet> read_subnets(const Option& option) {
  constexpr std::string_view advice = "subnets such as 192.0.2.0/24 or 2001:db8::/64";
  std::vector<Subnet> subnets;
  for (std::string_view rest = text_of(option); !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find_first_of(", \t"));
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    if (item.empty()) continue;
    const auto subnet = Subnet::parse(item);
    if (!subnet) refuse(option, item, advice);
    subnets.push_back(*subnet);
  }
  if (subnets.empty() && std::getenv(option.variable) != nullptr) {
    refuse(option, text_of(option), advice);
  }
  return subnets;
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

int run_program(const std::function<int()>& body) try {
  // Each connection takes about ten descriptors.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  return body();
} catch (const std::exception& error) {
  complain({error.what()});
  return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
}

}  // namespace farwire::cli::gateway
