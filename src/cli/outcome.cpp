#include "cli/outcome.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/stat.hpp"
#include "util/log.hpp"

namespace farwire::cli {

size_t RunOutcome::error_count() const {
  return std::ranges::count_if(findings, [](const auto& entry) { return entry.finding.is_error; });
}

size_t RunOutcome::suppressed_count() const {
  size_t sum = 0;
  for (const auto& [line, count] : suppressions) sum += count;
  return sum;
}

uint64_t RunOutcome::operations() const {
  uint64_t sum = 0;
  for (const host::ProcessCounters& process : processes) {
    if (!process.totals) continue;
    for (const auto& path : process.totals->traffic) {
      for (const auto& traffic : path) sum += traffic.operations;
    }
  }
  return sum;
}

std::string outcome_as_json(const RunOutcome& outcome) {
  using Json = nlohmann::ordered_json;
  Json findings = Json::array();
  for (const auto& [pid, process, finding, suppression] : outcome.findings) {
    Json stacks = Json::array();
    for (const Trace& trace : finding.traces) {
      stacks.push_back({{"title", printable(trace.title)}, {"frames", Json::array()}});
      for (const std::string& frame : trace.frames)
        stacks.back()["frames"].push_back(printable(frame));
    }
    findings.push_back({{"pid", pid},
                        {"process", printable(process)},
                        {"severity", finding.is_error ? "error" : "note"},
                        {"kind", printable(finding.kind)},
                        {"message", printable(finding.message)},
                        {"stacks", stacks},
                        {"suppression", printable(suppression)}});
  }
  Json suppressions = Json::array();
  for (const auto& [line, count] : outcome.suppressions) {
    suppressions.push_back(
        {{"line", line.line_number}, {"text", printable(line.text())}, {"count", count}});
  }
  const auto or_null = [](std::optional<int> number) { return number ? Json(*number) : Json(); };
  return Json{{"version", 1},
              {"status", or_null(outcome.status)},
              {"signal", or_null(outcome.signal)},
              {"errors", outcome.error_count()},
              {"suppressed", outcome.suppressed_count()},
              {"operations", outcome.operations()},
              {"findings", findings},
              {"suppressions", suppressions},
              {"processes", processes_as_json(outcome.processes, {})}}
             .dump(2) +
         "\n";
}

}  // namespace farwire::cli
