#include "settings/variables.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "settings/settings.hpp"
#include "util/text.hpp"

namespace farwire {
namespace {

std::vector<std::string_view> users_variables() {
  std::vector<std::string_view> names{
      "FARWIRE_ERROR_EXITCODE",  "FARWIRE_GEN_SUPPRESSIONS",  "FARWIRE_REPORT",
      "FARWIRE_REQUIRE_TRAFFIC", "FARWIRE_PROVIDER",          "FARWIRE_NFS_ALLOW",
      "FARWIRE_NFS_COUNTERS",    "FARWIRE_NFS_CREDITS",       "FARWIRE_NFS_IDLE_TIMEOUT",
      "FARWIRE_NFS_LISTEN",      "FARWIRE_NFS_MAX_CLIENTS",   "FARWIRE_NFS_MAX_MESSAGE",
      "FARWIRE_NFS_SERVER",      "FARWIRE_NFS_RESERVED_PORT", "FARWIRE_LNET_ALLOW",
      "FARWIRE_LNET_BUFFERS",    "FARWIRE_LNET_COUNTERS",     "FARWIRE_LNET_MAX_CONNECTIONS",
      "FARWIRE_LNET_NID",        "FARWIRE_LNET_O2IB_PORT",    "FARWIRE_LNET_PEER_SHARE",
      "FARWIRE_LNET_TCP_PORT"};
  for (const SettingOption& option : setting_options()) names.emplace_back(option.variable);
  return names;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t column = 1; column <= to.size(); ++column) {
      const size_t replaced = diagonal + (letter == to[column - 1] ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::vector<UnknownVariable> unknown_variables() {
  const std::vector<std::string_view> known = users_variables();
  const char* warned = std::getenv(warned_variable);
  std::vector<std::string_view> quiet = items_of(warned != nullptr ? warned : "");
  quiet.insert(quiet.end(),
               {warned_variable, Settings::journal_variable, "FARWIRE_RANK_LOSS_FILE"});
  quiet.insert(quiet.end(), known.begin(), known.end());

  std::vector<UnknownVariable> found;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const std::string_view name = assignment.substr(0, assignment.find('='));
    if (!name.starts_with("FARWIRE_") || std::ranges::count(quiet, name) != 0) continue;
    const std::string typed = lower_case(name.substr(0, 64));
    const std::string_view nearest = *std::ranges::min_element(
        known, {}, [&](std::string_view other) { return edit_distance(typed, lower_case(other)); });
    found.push_back(
        {std::string(name),
         fmt::format("{} is no variable of farwire's; the nearest is {}", name, nearest)});
  }
  return found;
}

}  // namespace farwire
