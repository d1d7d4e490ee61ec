#include "cli/bench/tables.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "util/log.hpp"

namespace farwire::cli::bench {
namespace {

constexpr const char* caveat =
    "The builtin provider is software: its figures do not predict those of an adapter.";

std::string cells_of(const Percentiles& times) {
  if (times.median == 0) return fmt::format("{:>8}{:>8}{:>8}", "-", "-", "-");
  const auto cell = [](double seconds) {
    return fmt::format(" {:7.{}f}", seconds * 1e6, seconds < 1e-5 ? 2 : seconds < 1e-3 ? 1 : 0);
  };
  return cell(times.median) + cell(times.p99) + cell(times.p999);
}

nlohmann::ordered_json json_of(const Percentiles& times) {
  if (times.median == 0) return nullptr;
  return {{"p50", times.median * 1e6}, {"p99", times.p99 * 1e6}, {"p99_9", times.p999 * 1e6}};
}

}  // namespace

std::string rows_as_table(std::span<const Row> rows, const std::string& peer) {
  std::string text = fmt::format("{:<28}{:>24}{:>24}{:>11}{:>18}\n", "To " + printable(peer),
                                 "Round trip, us", "One-sided get, us", "Bandwidth", "CPU, s/GB");
  text += fmt::format("{:<11}{:<17}{:>8}{:>8}{:>8}{:>8}{:>8}{:>8}{:>11}{:>9}{:>9}\n", "Wire",
                      "Provider", "50%", "99%", "99.9%", "50%", "99%", "99.9%", "GB/s", "sender",
                      "receiver");
  for (const auto& [contender, outcome] : rows) {
    if (const std::string problem = outcome.problem.get(); !problem.empty()) {
      text += fmt::format("{:<11}not measured: {}\n", name_of(contender), printable(problem));
      continue;
    }
    text += fmt::format("{:<11}{:<17}{}{}{:11.2f}{:9.3f}{:9.3f}\n", outcome.wire.get(),
                        outcome.provider.get() + " " + outcome.device.get(),
                        cells_of(outcome.round_trip), cells_of(outcome.get),
                        outcome.bytes_per_second / 1e9, outcome.sender_cpu, outcome.receiver_cpu);
  }
  return text + fmt::format("\nLatencies are for 8 bytes, and bandwidth for blocks of 1 MiB.\n{}\n",
                            caveat);
}

std::string rows_as_json(std::span<const Row> rows, const std::string& peer) {
  auto list = nlohmann::ordered_json::array();
  for (const auto& [contender, outcome] : rows) {
    if (const std::string problem = outcome.problem.get(); !problem.empty()) {
      list.push_back({{"name", name_of(contender)}, {"error", printable(problem)}});
      continue;
    }
    list.push_back({{"name", name_of(contender)},
                    {"wire", outcome.wire.get()},
                    {"provider", outcome.provider.get()},
                    {"device", outcome.device.get()},
                    {"round_trip_us", json_of(outcome.round_trip)},
                    {"get_us", json_of(outcome.get)},
                    {"gigabytes_per_second", outcome.bytes_per_second / 1e9},
                    {"sender_cpu_seconds_per_gigabyte", outcome.sender_cpu},
                    {"receiver_cpu_seconds_per_gigabyte", outcome.receiver_cpu}});
  }
  const nlohmann::ordered_json all{{"peer", printable(peer)}, {"rows", list}, {"note", caveat}};
  return all.dump(2) + "\n";
}

}  // namespace farwire::cli::bench
