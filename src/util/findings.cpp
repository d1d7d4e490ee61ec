#include "util/findings.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "util/log.hpp"
#include "util/text.hpp"

// The journal has a line for each finding, with fields that end in a tab: the process id, its name,
// "error" or "note", the kind, the message, and then for each trace "=TITLE" and " FRAME"s.
namespace farwire {
namespace {

constexpr uint64_t most_journal_entries = 1000;

// Never destroyed, since findings come until the very end.
const std::string* journal_path = nullptr;
Tracer call_tracer = nullptr;
std::atomic<uint64_t> errors{0};
std::atomic<uint64_t> notes{0};

void append_to_journal(const Finding& finding) {
  std::string line;
  const auto add = [&](const std::string& field) { line += printable(field) + '\t'; };
  add(std::to_string(getpid()));
  add(program_invocation_short_name);
  add(finding.is_error ? "error" : "note");
  add(finding.kind);
  add(finding.message);
  for (const Trace& trace : finding.traces) {
    add('=' + trace.title);
    for (const std::string& frame : trace.frames) add(' ' + frame);
  }
  line += '\n';
  // Not the C library's calls, which are cancellation points.
  const long fd =
      syscall(SYS_openat, AT_FDCWD, journal_path->c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (fd < 0) return;
  syscall(SYS_write, fd, line.data(), line.size());
  syscall(SYS_close, fd);
}

std::vector<std::string_view> parts_ending_in(char end, std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t at = 0; (at = text.find(end)) != std::string_view::npos; text.remove_prefix(at + 1)) {
    parts.push_back(text.substr(0, at));
  }
  return parts;
}

}  // namespace

std::vector<JournalEntry> parse_journal(std::string_view text) {
  constexpr size_t fixed_fields = 5;
  std::vector<JournalEntry> entries;
  for (const std::string_view line : parts_ending_in('\n', text)) {
    const auto fields = parts_ending_in('\t', line);
    if (fields.size() < fixed_fields) continue;
    Finding finding{std::string(fields[3]), std::string(fields[4]), {}, fields[2] == "error"};
    for (size_t index = fixed_fields; index < fields.size(); ++index) {
      if (fields[index].starts_with('=')) {
        finding.traces.push_back({std::string(fields[index].substr(1))});
      } else if (fields[index].starts_with(' ') && !finding.traces.empty()) {
        finding.traces.back().frames.emplace_back(fields[index].substr(1));
      }
    }
    entries.push_back({static_cast<int>(count_from(fields[0]).value_or(0)), std::string(fields[1]),
                       std::move(finding)});
  }
  return entries;
}

void configure_findings(std::string journal, Tracer tracer) {
  if (journal_path == nullptr && !journal.empty())
    journal_path = new std::string(std::move(journal));
  call_tracer = tracer;
  errors = notes = 0;
}

uint64_t error_count() { return errors; }

void record(const Finding& finding) noexcept {
  // Whoever runs a tool wants to hear of all.
  if (finding.is_error && !explains_failures() && journal_path == nullptr && call_tracer == nullptr)
    return;
  const int saved = errno;
  // Each kind has its own share of the journal, or notes could crowd out the first error.
  const uint64_t count = finding.is_error ? ++errors : ++notes;
  try {
    std::vector<std::string> lines{finding.message};
    for (const Trace& trace : finding.traces) {
      lines.push_back("  " + trace.title + ":");
      for (const std::string& frame : trace.frames) lines.push_back("    " + frame);
    }
    // The checker says each thing once, and its leaks come all together.
    const bool is_urgent = !finding.traces.empty() && count < most_journal_entries;
    write_lines(lines, is_urgent && finding.is_error ? Pacing::always : Pacing::limited);
    if (journal_path != nullptr && count <= most_journal_entries) {
      append_to_journal(finding);
    }
  } catch (const std::exception&) {
    // With no memory to describe it, the failure has to speak for itself.
  }
  errno = saved;
}

void record(std::string_view kind, bool traces_call, fmt::string_view format,
            fmt::format_args arguments) noexcept {
  const int saved = errno;
  try {
    Finding finding{std::string(kind), fmt::vformat(format, arguments)};
    if (traces_call && call_tracer != nullptr) finding.traces.push_back(call_tracer());
    record(finding);
  } catch (const std::exception&) {
    ++errors;
  }
  errno = saved;
}

}  // namespace farwire
