#include "cli/traffic_demand.hpp"

#include <fmt/format.h>

#include "settings/settings.hpp"
#include "util/text.hpp"

namespace farwire::cli {

Result<std::vector<TrafficDemand>> TrafficDemand::parse(std::string_view text) {
  if (const auto is_on = switch_from(text)) return std::vector<TrafficDemand>(*is_on ? 1 : 0);
  std::vector<TrafficDemand> demands;
  for (const std::string_view item : items_of(text)) {
    const size_t colon = item.find(':');
    const auto size = size_from(trimmed(item.substr(0, colon)));
    const bool has_size =
        colon != std::string_view::npos || item.find_first_of("-.0123456789") == 0;
    if (item.empty() || (has_size && !size)) {
      return fail(EINVAL, "'{}' is not valid; use a size, a program or both, as in 10M:fio", item);
    }
    const std::string_view rest = colon == std::string_view::npos ? "" : item.substr(colon + 1);
    const uint64_t last_size = demands.empty() ? 0 : demands.back().least_bytes;
    demands.push_back({has_size ? *size : last_size, std::string(has_size ? trimmed(rest) : item)});
  }
  return demands;
}

// A message counts at both ends, so the sum over all programs leaves its arrival out.
std::string TrafficDemand::shortfall(Processes processes) const {
  uint64_t operations = 0, bytes = 0;
  const auto add = [&](const auto& traffic, bool is_arrival) {
    operations += traffic.operations;
    if (!is_arrival || !program.empty()) bytes += traffic.bytes;
  };
  for (const host::ProcessCounters& process : processes) {
    if (!process.totals || !(program.empty() || is_named(process, program))) continue;
    for (const auto& path : process.totals->traffic) {
      for (const auto& traffic : path) add(traffic, &traffic == &path.back());
    }
    add(process.served.written, true);
    add(process.served.read, true);
  }
  const std::string where = program.empty() ? "" : fmt::format(" in '{}'", printable(program));
  if (operations == 0) return "no RDMA operation took place" + where;
  if (bytes >= least_bytes) return {};
  return fmt::format("RDMA moved {} bytes{}, and {} were required", bytes, where, least_bytes);
}

}  // namespace farwire::cli
