#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "util/format.hpp"
#include "util/suppressions.hpp"

// What farwire has to say about a program's mistakes. Each finding is printed, and is written to
// the launcher's journal if there is one.
namespace farwire {

// A call stack, innermost frame first.
struct Trace {
  std::string title;
  std::vector<std::string> frames;
  std::vector<std::string> places{};  // Their functions and files, as suppressions name them.
  std::string origin{};               // The one of those that tells it best from others.
};

struct Finding {
  std::string kind;  // docs/debugging.md lists them.
  std::string message;
  std::vector<Trace> traces;
  bool is_error = true;  // Or a note, which fails no run.
};

// A finding as the launcher reads it.
struct JournalEntry {
  int pid;
  std::string process;
  Finding finding;
  std::string suppression;  // The line that has suppressed it, or else one that would.
};
struct Journal {
  std::vector<JournalEntry> findings;
  std::vector<JournalEntry> suppressed;
  std::vector<std::string> counter_files;
};
// A line that a killed process left unfinished is dropped.
Journal parse_journal(std::string_view text);

// Before any finding. `journal` may be empty, and `tracer` null.
using Tracer = Trace (*)();
void configure_findings(std::string journal, Tracer tracer,
                        std::vector<Suppression> suppressions = {});
// Tells the launcher, which may have chosen another folder.
void note_counter_file(const std::string& path);
uint64_t error_count();

void record(const Finding& finding) noexcept;
[[gnu::cold]] void record(std::string_view kind, bool traces_call, fmt::string_view format,
                          fmt::format_args arguments) noexcept;

template <class... Args>
void explain(std::string_view kind, fmt::format_string<Args...> format,
             Args&&... arguments) noexcept {
  record(kind, false, pattern_of(format), fmt::make_format_args(arguments...));
}

// For the call that this thread is in. Under --check it gets that call's stack.
template <class... Args>
void explain_call(std::string_view kind, fmt::format_string<Args...> format,
                  Args&&... arguments) noexcept {
  record(kind, true, pattern_of(format), fmt::make_format_args(arguments...));
}

}  // namespace farwire
