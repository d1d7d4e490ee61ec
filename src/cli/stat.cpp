#include "cli/stat.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/log.hpp"

namespace farwire::cli {
namespace {

using Json = nlohmann::ordered_json;
using Totals = host::Tally<uint64_t>;

template <class Visit>
void for_each_traffic(const Totals& totals, Visit visit) {
  for (size_t path = 0; path < host::path_count; ++path) {
    for (size_t operation = 0; operation < host::operation_count; ++operation) {
      visit(host::path_names[path], host::operation_names[operation],
            totals.traffic[path][operation]);
    }
  }
}

std::string traffic_table(const Totals& totals) {
  constexpr std::string_view row = "  {:<6}{:<6}{:<10}{:>14}{:>20}\n";
  std::string rows;
  for_each_traffic(totals, [&](auto path, auto operation, const Totals::Traffic& traffic) {
    if (traffic.operations == 0) return;
    rows += fmt::format(row, path.wire, path.tier, operation, traffic.operations, traffic.bytes);
  });
  if (rows.empty()) return "  no traffic\n";
  return fmt::format(row, "wire", "tier", "operation", "count", "bytes") + rows;
}

std::string error_line(const Totals& totals) {
  std::vector<std::string> errors;
  for (size_t trouble = 0; trouble < host::trouble_count; ++trouble) {
    if (totals.troubles[trouble] == 0) continue;
    errors.push_back(fmt::format("{} {}", totals.troubles[trouble], host::trouble_names[trouble]));
  }
  return errors.empty() ? "" : fmt::format("  errors: {}\n", fmt::join(errors, ", "));
}

Json as_json(const host::ProcessCounters& process) {
  Json json{{"pid", process.pid}, {"name", printable(process.name)}};
  if (!process.totals) {
    json["unreadable"] = process.totals.error().cause;
    return json;
  }
  for_each_traffic(*process.totals, [&](auto path, auto operation, const Totals::Traffic& traffic) {
    auto& wire = json["wires"][path.wire];
    (path.tier.empty() ? wire : wire[path.tier])[operation] = {{"operations", traffic.operations},
                                                               {"bytes", traffic.bytes}};
  });
  for (size_t trouble = 0; trouble < host::trouble_count; ++trouble) {
    json["errors"][host::trouble_names[trouble]] = process.totals->troubles[trouble];
  }
  return json;
}

}  // namespace

std::string counters_as_table(std::span<const host::ProcessCounters> processes) {
  if (processes.empty()) return "No process that this user can see has the device open.\n";
  std::string text;
  for (const auto& [pid, name, totals] : processes) {
    text += fmt::format("{}{} (pid {})\n", text.empty() ? "" : "\n", printable(name), pid);
    text += totals ? traffic_table(*totals) + error_line(*totals)
                   : fmt::format("  unreadable: {}\n", totals.error().cause);
  }
  return text;
}

std::string counters_as_json(std::span<const host::ProcessCounters> processes) {
  Json list = Json::array();
  for (const host::ProcessCounters& process : processes) list.push_back(as_json(process));
  return Json{{"processes", list}}.dump(2) + "\n";
}

}  // namespace farwire::cli
