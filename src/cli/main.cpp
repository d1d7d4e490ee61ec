#include <unistd.h>

#include <thread>

#include "cli/doctor.hpp"
#include "cli/fault_command.hpp"
#include "cli/launch.hpp"
#include "cli/path/examination.hpp"
#include "cli/path/listener.hpp"
#include "cli/stat.hpp"
#include "settings/variables.hpp"

namespace farwire::cli {
namespace {

Status start_bench(const Request& request) {
  const char* const measuring = request.peer ? "connect" : "local";
  return start_helper(
      request,
      {"farwire-bench", request.listen ? "listen" : measuring,
       request.peer.value_or(request.listen_address), std::to_string(request.trial_seconds),
       request.json ? "json" : "table", std::string(name_of(request.settings.wire))});
}

Status present(const Report& report) {
  return print(report.text()) == success && report.usable() ? success : failure;
}

Status test_path(const Request& request) {
  if (request.settings.wire == Wire::shm) {
    return complain({EINVAL, "the shm wire has no path to another host; use --wire auto or roce"},
                    bad_usage);
  }
  if (request.settings.wire == Wire::iwarp) {
    return complain(
        {EINVAL, "this tests the path of RoCEv2; iWARP needs only the program's own TCP port"},
        bad_usage);
  }
  if (request.peer) {
    const auto report = path::examine(request.settings, *request.peer,
                                      std::chrono::seconds(request.wait_seconds.value_or(3)));
    return report ? present(*report) : complain(report.error(), failure);
  }
  const auto passed =
      path::listen(request.settings, std::chrono::seconds(request.wait_seconds.value_or(300)),
                   [](const std::string& line) { print(line + "\n"); });
  return passed ? success : complain(passed.error(), failure);
}

Result<std::vector<host::ProcessCounters>> read_counters(const Request& request) {
  const auto& folder = request.counter_folder;
  auto all = folder ? host::read_kept_counters(*folder) : host::read_published_counters();
  const std::string process(trimmed(request.process_filter));
  const std::string_view node = trimmed(request.node_filter);
  const auto is_unwanted = [&](const host::ProcessCounters& one) {
    return (!node.empty() && one.node != node) ||
           (!process.empty() && std::to_string(one.pid) != process && !is_named(one, process));
  };
  if (all) std::erase_if(*all, is_unwanted);
  return all;
}

Status show_counters(const Request& request) {
  auto processes = read_counters(request);
  StatView view{.has_detail = request.has_detail};
  const auto show = [&] {
    if (!processes) return complain(processes.error(), failure);
    if (request.json) return print(counters_as_json(*processes, view));
    if (processes->empty() && !(request.process_filter + request.node_filter).empty())
      return print("No process fits the filter.\n");
    if (request.counter_folder && processes->empty())
      return print("No process has left its counters there.\n");
    return print(counters_as_table(*processes, view));
  };
  if (!request.watch_interval || !processes) return show();

  Instant last = Clock::now();
  for (uint64_t count = 0; count != request.watch_count; ++count) {
    std::this_thread::sleep_for(*request.watch_interval);
    const auto earlier = std::exchange(processes, read_counters(request));
    const Instant now = Clock::now();
    view.earlier = *earlier;
    view.interval = now - std::exchange(last, now);
    if (!request.json) print(isatty(STDOUT_FILENO) == 1 ? "\x1b[H\x1b[2J" : count == 0 ? "" : "\n");
    if (const Status status = show(); status != success) return status;
  }
  return success;
}

void warn_of_unknown_variables() {
  const char* earlier = std::getenv(warned_variable);
  std::string names = earlier != nullptr ? earlier : "";
  for (const auto& [name, warning] : unknown_variables()) {
    complain({EINVAL, warning}, success);
    setenv(warned_variable, (names += name + ',').c_str(), 1);
  }
}

Status serve(const Request& request) {
  if (!request.settings.quiet) warn_of_unknown_variables();
  switch (request.action) {
    case Action::print: return print(request.text);
    case Action::run:
    case Action::env: return launch(request);
    case Action::doctor:
      return request.listen || request.peer ? test_path(request)
                                            : present(diagnose(request.settings));
    case Action::stat: return show_counters(request);
    case Action::fault: return run_fault_command(request);
    case Action::bench: return start_bench(request);
    case Action::gateway: return start_helper(request, {"farwire-nfs-gateway"});
    case Action::router: return start_helper(request, {"farwire-lnet"});
    case Action::ping:
      return start_helper(
          request, {"farwire-lnet", request.peer.value_or(""), request.json ? "json" : "text"});
  }
  return failure;
}

}  // namespace
}  // namespace farwire::cli

int main(int argc, char** argv) {
  namespace cli = farwire::cli;
  try {
    const auto request = cli::parse_command_line({argv, static_cast<size_t>(argc)});
    return request ? cli::serve(*request) : cli::complain(request.error(), cli::bad_usage);
  } catch (const std::exception& error) {
    return cli::complain({EIO, error.what()}, cli::failure);
  }
}
