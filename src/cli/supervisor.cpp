#include "cli/supervisor.hpp"

#include <fmt/ranges.h>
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
#include "cli/junit.hpp"
#include "cli/scratch_folder.hpp"
#include "cli/status.hpp"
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

Result<RunOutcome> observe(std::string counter_folder, const std::vector<Suppression>& suppressions,
                           const std::function<int()>& execute) {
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
  auto [findings, suppressed, counter_files] = parse_journal(entries);
  RunOutcome outcome{.processes = counters_in(counter_folder), .findings = std::move(findings)};
  std::erase_if(outcome.processes, [&](const auto& one) { return earlier.contains(one.file); });
  for (const std::string& file : counter_files) {
    std::error_code gone;
    if (std::filesystem::equivalent(std::filesystem::path(file).parent_path(), counter_folder,
                                    gone))
      continue;
    if (auto kept = host::read_kept_file(file)) outcome.processes.push_back(std::move(*kept));
  }
  // Of two equal lines, the second goes unused.
  for (const Suppression& line : suppressions) {
    const std::string text = printable(line.text());
    outcome.suppressions.emplace_back(line, std::erase_if(suppressed, [&](const auto& entry) {
                                        return entry.suppression == text;
                                      }));
  }
  if (WIFSIGNALED(*status)) {
    outcome.signal = WTERMSIG(*status);
  } else {
    outcome.status = WEXITSTATUS(*status);
  }
  return outcome;
}

void say(const std::string& line) { complain({0, line}, success); }

void summarise(const RunOutcome& outcome) {
  if (outcome.error_count() != 0) say(fmt::format("{} error(s) in all", outcome.error_count()));
  if (outcome.suppressed_count() != 0)
    say(fmt::format("{} finding(s) suppressed", outcome.suppressed_count()));
  for (const auto& [line, count] : outcome.suppressions) {
    if (count == 0)
      say(fmt::format("suppression unused: line {}, {}", line.line_number, line.text()));
  }
  for (const std::string& shortfall : outcome.shortfalls) say(shortfall);
}

// They begin on a line of their own, since the file may not end in one.
std::string suppressions_for(const RunOutcome& outcome) {
  std::set<std::string> lines;
  for (const JournalEntry& entry : outcome.findings) {
    if (entry.finding.is_error) lines.insert(entry.suppression + '\n');
  }
  return lines.empty() ? "" : fmt::format("\n# From --gen-suppressions\n{}", fmt::join(lines, ""));
}

// The text is ASCII, and the file may be UTF-16.
std::string in_encoding_of(const std::string& path, const std::string& text) {
  std::string mark(2, '\0');
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path, ignored)) std::ifstream(path).read(mark.data(), 2);
  if (mark != "\xff\xfe" && mark != "\xfe\xff") return text;
  std::string wide(2 * text.size(), '\0');
  const size_t low_byte = mark[0] == '\xff' ? 0 : 1;
  for (size_t index = 0; index < text.size(); ++index) wide[2 * index + low_byte] = text[index];
  return wide;
}

Result<> write_file(const std::string& path, const std::string& text, std::ios::openmode mode,
                    std::string_view what) {
  if (std::ofstream(path, mode) << text << std::flush) return {};
  return fail_errno(fmt::format("cannot write {} '{}'", what, path));
}

// With no outcome it only tries the files, which is better done before a long run.
Result<> write_results(const Supervision& supervision, const RunOutcome* outcome) {
  const std::string lines = outcome != nullptr ? suppressions_for(*outcome) : "";
  if (const auto& path = supervision.new_suppressions; path && path->empty()) {
    std::fputs(lines.c_str(), stderr);
  } else if (auto added = path ? write_file(*path, in_encoding_of(*path, lines), std::ios::app,
                                            "the suppressions")
                               : Result<>();
             !added) {
    return added;
  }
  if (!supervision.report) return {};
  const auto format =
      lower_case(*supervision.report).ends_with(".xml") ? outcome_as_junit : outcome_as_json;
  return write_file(*supervision.report, outcome != nullptr ? format(*outcome) : "", std::ios::out,
                    "the report");
}

}  // namespace

Result<int> supervise(const Supervision& supervision, std::string counter_folder,
                      const std::vector<Suppression>& suppressions,
                      const std::function<int()>& execute) {
  if (auto tried = write_results(supervision, nullptr); !tried) return pass_on(tried);
  auto outcome = observe(std::move(counter_folder), suppressions, execute);
  if (!outcome) return pass_on(outcome);
  for (const TrafficDemand& demand : supervision.demands) {
    std::string shortfall = demand.shortfall(outcome->processes);
    if (!shortfall.empty()) outcome->shortfalls.push_back(std::move(shortfall));
  }
  summarise(*outcome);
  const auto written = write_results(supervision, &*outcome);
  if (!written) say(written.error().cause);

  if (outcome->signal) die_of(*outcome->signal);
  if (outcome->signal) return 128 + *outcome->signal;
  const bool lacks_traffic = !outcome->shortfalls.empty();
  if (supervision.error_status && (outcome->error_count() != 0 || lacks_traffic))
    return *supervision.error_status;
  return outcome->status == 0 && (lacks_traffic || !written) ? 1 : *outcome->status;
}

}  // namespace farwire::cli
