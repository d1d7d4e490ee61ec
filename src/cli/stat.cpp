#include "cli/stat.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "util/log.hpp"

namespace farwire::cli {
namespace {

using Json = nlohmann::ordered_json;
using Totals = host::Tally<uint64_t>;

// Calls `visit(path, operation)` with indexes.
template <class Visit>
void for_each_traffic(Visit visit) {
  for (size_t path = 0; path < host::path_count; ++path) {
    for (size_t operation = 0; operation < host::operation_count; ++operation)
      visit(path, operation);
  }
}

std::string_view type_of(const host::QpLabel& label) {
  if (label.type == IBV_QPT_UD) return "UD";
  return label.type == IBV_QPT_UC ? "UC" : "RC";
}

std::string_view state_of(const host::QpLabel& label) {
  constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return label.state < names.size() ? names[label.state] : "?";
}

// A process that is new since the earlier reading counts from zero.
struct Rates {
  Rates(const StatView& view, const host::ProcessCounters& process) {
    const auto found = std::ranges::find_if(view.earlier, [&](const auto& earlier) {
      return earlier.pid == process.pid && earlier.device == process.device;
    });
    if (found != view.earlier.end()) before = found->totals.value_or(Totals{});
    seconds = std::chrono::duration<double>(view.interval.value_or(1s)).count();
  }
  double of(uint64_t now, uint64_t then) const {
    return static_cast<double>(now - std::min(now, then)) / seconds;
  }
  Totals before{};
  double seconds;
};

std::string traffic_table(const Totals& totals, const StatView& view, const Rates& rates) {
  constexpr std::string_view row = "  {:<6}{:<6}{:<10}{:>14}{:>20}";
  std::string rows;
  for_each_traffic([&](size_t path, size_t operation) {
    const auto [operations, bytes] = totals.traffic[path][operation];
    if (operations == 0) return;
    rows += fmt::format(row, host::path_names[path].wire, host::path_names[path].tier,
                        host::operation_names[operation], operations, bytes);
    const Totals::Traffic& before = rates.before.traffic[path][operation];
    if (view.interval) {
      rows += fmt::format("{:>12.0f}{:>12.1f}", rates.of(operations, before.operations),
                          rates.of(bytes, before.bytes) / (1 << 20));
    }
    rows += '\n';
  });
  if (rows.empty()) return "  no traffic\n";
  return fmt::format(row, "wire", "tier", "operation", "count", "bytes") +
         (view.interval ? fmt::format("{:>12}{:>12}\n", "count/s", "MiB/s") : "\n") + rows;
}

// Empty if all are zero.
std::string counts_line(std::string_view title, std::span<const uint64_t> counts,
                        std::span<const std::string_view> names) {
  std::vector<std::string> parts;
  for (size_t index = 0; index < counts.size(); ++index) {
    if (counts[index] != 0) parts.push_back(fmt::format("{} {}", counts[index], names[index]));
  }
  return parts.empty() ? "" : fmt::format("  {}: {}\n", title, fmt::join(parts, ", "));
}

std::string qp_table(std::span<const host::QpCounters> qps) {
  constexpr std::string_view row = "  {:<10}{:<5}{:<7}{:<28}{:<14}{:>12}{:>16}{:>7}{:>8}{:>8}\n";
  if (qps.empty()) return "";
  std::string rows = fmt::format(row, "QP", "type", "state", "peer", "by", "count", "bytes", "rnr",
                                 "resent", "dropped");
  for (const host::QpCounters& qp : qps) {
    Totals::Traffic sum{};
    std::vector<std::string_view> ways;
    for_each_traffic([&](size_t path, size_t operation) {
      const auto [wire, tier] = host::path_names[path];
      const auto [operations, bytes] = qp.traffic[path][operation];
      const std::string_view way = tier.empty() ? wire : tier;
      if (operations != 0 && (ways.empty() || ways.back() != way)) ways.push_back(way);
      sum = {sum.operations + operations, sum.bytes + bytes};
    });
    const auto trouble = [&](host::Trouble kind) { return qp.troubles[static_cast<size_t>(kind)]; };
    const host::QpLabel& label = qp.label;
    rows += fmt::format(row, fmt::format("{:#x}", label.number), type_of(label), state_of(label),
                        label.peer_number == 0
                            ? "-"
                            : fmt::format("{:#x} {}", label.peer_number, label.peer.text()),
                        ways.empty() ? "-" : fmt::format("{}", fmt::join(ways, ",")),
                        sum.operations, sum.bytes, trouble(host::Trouble::rnr),
                        trouble(host::Trouble::retransmitted), trouble(host::Trouble::dropped));
  }
  return rows;
}

void add_totals(Json& json, const Totals& totals, const Rates* rates) {
  for_each_traffic([&](size_t path, size_t operation) {
    const auto [wire, tier] = host::path_names[path];
    const auto [operations, bytes] = totals.traffic[path][operation];
    Json& entry = (tier.empty() ? json["wires"][wire]
                                : json["wires"][wire][tier])[host::operation_names[operation]];
    entry = {{"operations", operations}, {"bytes", bytes}};
    if (rates == nullptr) return;
    const Totals::Traffic& before = rates->before.traffic[path][operation];
    entry["operations_per_second"] = rates->of(operations, before.operations);
    entry["bytes_per_second"] = rates->of(bytes, before.bytes);
  });
  for (size_t trouble = 0; trouble < host::trouble_count; ++trouble) {
    json["errors"][host::trouble_names[trouble]] = totals.troubles[trouble];
  }
  for (size_t drop = 0; drop < host::drop_count; ++drop) {
    json["drops"][host::drop_names[drop]] = totals.drops[drop];
  }
}

Json qp_as_json(const host::QpCounters& qp) {
  const host::QpLabel& label = qp.label;
  Json json{{"number", label.number},
            {"type", type_of(label)},
            {"state", state_of(label)},
            {"peer", nullptr}};
  if (label.peer_number != 0) {
    json["peer"] = {{"number", label.peer_number}, {"address", label.peer.text()}};
  }
  add_totals(json, qp, nullptr);
  return json;
}

}  // namespace

// The kernel keeps only the start of a long name.
bool is_named(const host::ProcessCounters& process, const std::string& glob) {
  constexpr size_t longest_name = 15;
  return fnmatch(glob.c_str(), process.name.c_str(), 0) == 0 ||
         (process.name.size() == longest_name && glob.starts_with(process.name));
}

Json processes_as_json(Processes processes, const StatView& view) {
  Json list = Json::array();
  for (const host::ProcessCounters& process : processes) {
    Json& json = list.emplace_back(Json{{"pid", process.pid}, {"name", printable(process.name)}});
    if (!process.device.empty()) json["device"] = printable(process.device);
    if (!process.node.empty()) json["node"] = printable(process.node);
    if (!process.totals) {
      json["unreadable"] = process.totals.error().cause;
      continue;
    }
    const Rates rates(view, process);
    add_totals(json, *process.totals, view.interval ? &rates : nullptr);
    json["regions"] = {{"count", process.regions}, {"bytes", process.registered_bytes}};
    if (!view.has_detail) continue;
    json["qps"] = Json::array();
    for (const host::QpCounters& qp : process.qps) json["qps"].push_back(qp_as_json(qp));
  }
  return list;
}

std::string counters_as_table(Processes processes, const StatView& view) {
  if (processes.empty()) return "No process that this user can see has the device open.\n";
  std::string text;
  for (const host::ProcessCounters& process : processes) {
    const bool has_several_devices = std::ranges::any_of(processes, [&](const auto& other) {
      return other.pid == process.pid && other.device != process.device;
    });
    text +=
        fmt::format("{}{} (pid {}{}){}\n", text.empty() ? "" : "\n", printable(process.name),
                    process.pid, process.node.empty() ? "" : ", node " + printable(process.node),
                    has_several_devices ? " on " + printable(process.device) : "");
    if (!process.totals) {
      text += fmt::format("  unreadable: {}\n", process.totals.error().cause);
      continue;
    }
    text += traffic_table(*process.totals, view, Rates(view, process)) +
            counts_line("errors", process.totals->troubles, host::trouble_names) +
            counts_line("drops", process.totals->drops, host::drop_names);
    if (!view.has_detail) continue;
    text += fmt::format("  regions: {}, of {} bytes\n", process.regions, process.registered_bytes) +
            qp_table(process.qps);
  }
  return text;
}

std::string counters_as_json(Processes processes, const StatView& view) {
  return Json{{"processes", processes_as_json(processes, view)}}.dump(view.interval ? -1 : 2) +
         "\n";
}

}  // namespace farwire::cli
