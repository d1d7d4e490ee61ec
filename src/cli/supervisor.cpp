#include "cli/supervisor.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <set>

#include "cli/children.hpp"
#include "cli/outcome.hpp"
#include "cli/scratch_folder.hpp"
#include "host/text_file.hpp"
#include "util/findings.hpp"
#include "util/log.hpp"

namespace farwire::cli {
namespace {

// For descendants that outlive the command. A daemon would never end.
constexpr Duration patience_for_orphans = 2s;

// Returns the command's wait status.
int wait_for_family(pid_t command, const sigset_t& signals) {
  std::optional<int> outcome;
  for (Instant deadline = never; Clock::now() < deadline;) {
    int status = 0;
    const pid_t ended = waitpid(-1, &status, WNOHANG);
    if (ended < 0) break;
    if (ended == command) {
      outcome = status;
      deadline = Clock::now() + patience_for_orphans;
    }
    if (ended != 0) continue;
    siginfo_t signal{};
    const timespec moment{.tv_nsec = 50ms / 1ns};
    const int number =
        outcome ? sigtimedwait(&signals, &signal, &moment) : sigwaitinfo(&signals, &signal);
    if (number > 0 && is_to_be_passed_on(signal) && !outcome) kill(command, number);
  }
  return outcome.value_or(0);
}

Result<int> run_to_the_end(const std::function<int()>& execute) {
  const ChildSignals signals;
  const pid_t command = signals.start_child(execute);
  if (command < 0) return fail_errno("cannot start the command");
  return wait_for_family(command, signals.awaited());
}

void die_of(int number) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(number, SIG_DFL);
  sigset_t just_that;
  sigemptyset(&just_that);
  sigaddset(&just_that, number);
  sigprocmask(SIG_UNBLOCK, &just_that, nullptr);
  raise(number);
}

std::vector<host::ProcessCounters> counters_in(const std::string& folder) {
  return host::read_kept_counters(folder).value_or(std::vector<host::ProcessCounters>());
}

Result<RunOutcome> observe(std::string counter_folder, const std::function<int()>& execute) {
  const ScratchFolder scratch;
  const std::string journal = scratch.path() + "/journal";
  if (scratch.path().empty() || !std::ofstream(journal)) {
    return fail_errno("cannot make a temporary folder for the results; set TMPDIR");
  }
  if (counter_folder.empty()) counter_folder = scratch.path();
  std::set<std::string> earlier;  // Not by process id, which repeats in each new container.
  for (const auto& process : counters_in(counter_folder)) earlier.insert(process.file);

  const auto status = run_to_the_end([&] {
    setenv(Settings::journal_variable, journal.c_str(), 1);
    setenv("FARWIRE_KEEP_COUNTERS", counter_folder.c_str(), 1);
    return execute();
  });
  if (!status) return Failure(status.error());
  const std::string entries = host::read_text_file(journal).value_or("") + '\n';
  if (const char* outer = std::getenv(Settings::journal_variable)) {
    std::ofstream(outer, std::ios::app) << entries;
  }
  RunOutcome outcome{.processes = counters_in(counter_folder), .findings = parse_journal(entries)};
  std::erase_if(outcome.processes, [&](const auto& one) { return earlier.contains(one.file); });
  if (WIFSIGNALED(*status)) {
    outcome.signal = WTERMSIG(*status);
  } else {
    outcome.status = WEXITSTATUS(*status);
  }
  return outcome;
}

}  // namespace

Result<int> supervise(const Supervision& supervision, std::string counter_folder,
                      const std::function<int()>& execute) {
  const std::string action =
      fmt::format("cannot write the report '{}'", supervision.report.value_or(""));
  // Better to fail now than after a long run.
  if (supervision.report && !std::ofstream(*supervision.report)) return fail_errno(action);
  auto outcome = observe(std::move(counter_folder), execute);
  if (!outcome) return pass_on(outcome);

  const size_t errors = outcome->error_count();
  const bool lacks_traffic = supervision.requires_traffic && outcome->operations() == 0;
  if (errors != 0) std::fprintf(stderr, "farwire: %zu error(s) in all\n", errors);
  if (lacks_traffic) std::fputs("farwire: no RDMA operation took place\n", stderr);
  const bool is_reported =
      !supervision.report ||
      (std::ofstream(*supervision.report) << outcome_as_json(*outcome) << std::flush).good();
  if (!is_reported)
    std::fprintf(stderr, "farwire: %s\n", printable(fail_errno(action).value().cause).c_str());

  if (outcome->signal) die_of(*outcome->signal);
  if (outcome->signal) return 128 + *outcome->signal;
  if (supervision.error_status && (errors != 0 || lacks_traffic)) return *supervision.error_status;
  return outcome->status == 0 && (lacks_traffic || !is_reported) ? 1 : *outcome->status;
}

}  // namespace farwire::cli
