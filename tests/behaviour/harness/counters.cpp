#include "harness/counters.hpp"

#include <unistd.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "harness/check.hpp"
#include "harness/device.hpp"

namespace behaviour {
namespace {

using nlohmann::json;

json entry_of(pid_t pid) {
  const char* command = R"("${BEHAVIOUR_LAUNCHER:-farwire}" stat --json)";
  FILE* output = check(popen(command, "re"));
  const auto report = json::parse(output, nullptr, false);
  if (pclose(output) != 0 || report.is_discarded()) fail("farwire stat --json failed");
  for (const auto& process : report.at("processes")) {
    if (process.at("pid") == pid) return process;
  }
  fail("farwire stat does not list this process");
}

uint64_t number_at(const json& entry, const std::string& path) {
  return entry.at(json::json_pointer(path)).get<uint64_t>();
}

}  // namespace

uint64_t counter(const std::string& path, pid_t pid) { return number_at(entry_of(pid), path); }

uint64_t shm_counter(const std::string& path) {
  const auto entry = entry_of(getpid());
  uint64_t sum = 0;
  for (const auto& tier : entry.at("wires").at("shm")) sum += number_at(tier, "/" + path);
  return sum;
}

uint64_t wire_counter(const std::string& path) {
  if (on_iwarp()) return counter("/wires/iwarp/" + path);
  return on_roce() ? counter("/wires/roce/" + path) : shm_counter(path);
}

}  // namespace behaviour
