#include "util/findings.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "util/log.hpp"
#include "util/text.hpp"

// The journal has a line for each finding, with fields that end in a tab: the process id, its name,
// "error", "note" or "suppressed", the kind, the message, a suppression, and then for each trace
// "=TITLE" and " FRAME"s. A file of counters has a line of one field.
namespace farwire {
namespace {

constexpr uint64_t most_journal_entries = 1000;

struct KnownFindings {
  std::vector<Suppression> lines;
  std::vector<std::atomic<uint64_t>> uses = std::vector<std::atomic<uint64_t>>(lines.size());
};

// Never destroyed, since findings come until the very end.
const std::string* journal_path = nullptr;
KnownFindings* known_findings = nullptr;
Tracer call_tracer = nullptr;
std::atomic<uint64_t> errors{0};
std::atomic<uint64_t> notes{0};

void append_to_journal(const std::vector<std::string>& fields) {
  std::string line;
  for (const std::string& field : fields) line += printable(field) + '\t';
  line += '\n';
  // Not the C library's calls, which are cancellation points.
  const long fd =
      syscall(SYS_openat, AT_FDCWD, journal_path->c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (fd < 0) return;
  syscall(SYS_write, fd, line.data(), line.size());
  syscall(SYS_close, fd);
}

void append_to_journal(const Finding& finding, const char* severity, const Suppression& line) {
  std::vector<std::string> fields{std::to_string(getpid()),
                                  program_invocation_short_name,
                                  severity,
                                  finding.kind,
                                  finding.message,
                                  line.text()};
  for (const Trace& trace : finding.traces) {
    fields.push_back('=' + trace.title);
    for (const std::string& frame : trace.frames) fields.push_back(' ' + frame);
  }
  append_to_journal(fields);
}

// The one that tells it best from other findings comes first.
std::vector<std::string> places_of(const Finding& finding) {
  std::vector<std::string> places;
  for (const Trace& trace : finding.traces) {
    if (places.empty() && !trace.origin.empty()) places.push_back(trace.origin);
    places.insert(places.end(), trace.places.begin(), trace.places.end());
  }
  places.emplace_back(program_invocation_short_name);
  return places;
}

bool suppress(const Finding& finding, std::span<const std::string> places) {
  if (known_findings == nullptr) return false;
  for (size_t index = 0; index < known_findings->lines.size(); ++index) {
    const Suppression& line = known_findings->lines[index];
    if (!line.covers(finding.kind, places)) continue;
    if (++known_findings->uses[index] <= most_journal_entries && journal_path != nullptr) {
      append_to_journal(finding, "suppressed", line);
    }
    return true;
  }
  return false;
}

std::vector<std::string_view> parts_ending_in(char end, std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t at = 0; (at = text.find(end)) != std::string_view::npos; text.remove_prefix(at + 1)) {
    parts.push_back(text.substr(0, at));
  }
  return parts;
}

}  // namespace

Journal parse_journal(std::string_view text) {
  constexpr size_t fixed_fields = 6;
  Journal journal;
  for (const std::string_view line : parts_ending_in('\n', text)) {
    const auto fields = parts_ending_in('\t', line);
    if (fields.size() == 1) journal.counter_files.emplace_back(fields[0]);
    if (fields.size() < fixed_fields) continue;
    Finding finding{std::string(fields[3]), std::string(fields[4]), {}, fields[2] == "error"};
    for (size_t index = fixed_fields; index < fields.size(); ++index) {
      if (fields[index].starts_with('=')) {
        finding.traces.push_back({std::string(fields[index].substr(1))});
      } else if (fields[index].starts_with(' ') && !finding.traces.empty()) {
        finding.traces.back().frames.emplace_back(fields[index].substr(1));
      }
    }
    (fields[2] == "suppressed" ? journal.suppressed : journal.findings)
        .push_back({static_cast<int>(count_from(fields[0]).value_or(0)), std::string(fields[1]),
                    std::move(finding), std::string(fields[5])});
  }
  return journal;
}

void note_counter_file(const std::string& path) {
  if (journal_path != nullptr) append_to_journal({path});
}

void configure_findings(std::string journal, Tracer tracer, std::vector<Suppression> suppressions) {
  if (journal_path == nullptr && !journal.empty())
    journal_path = new std::string(std::move(journal));
  if (known_findings == nullptr && !suppressions.empty())
    known_findings = new KnownFindings{std::move(suppressions)};
  call_tracer = tracer;
  errors = notes = 0;
}

uint64_t error_count() { return errors; }

void record(const Finding& finding) noexcept {
  // Whoever runs a tool wants to hear of all.
  if (finding.is_error && !explains_failures() && journal_path == nullptr && call_tracer == nullptr)
    return;
  const KeptErrno kept;
  try {
    const std::vector<std::string> places = places_of(finding);
    if (suppress(finding, places)) return;
    // Each kind has its own share of the journal, or notes could crowd out the first error.
    const uint64_t count = finding.is_error ? ++errors : ++notes;
    std::vector<std::string> lines{finding.message};
    for (const Trace& trace : finding.traces) {
      lines.push_back("  " + trace.title + ":");
      for (const std::string& frame : trace.frames) lines.push_back("    " + frame);
    }
    // The checker says each thing once, and its leaks come all together.
    const bool is_urgent = !finding.traces.empty() && count < most_journal_entries;
    write_lines(lines, is_urgent && finding.is_error ? Pacing::always : Pacing::limited);
    if (journal_path != nullptr && count <= most_journal_entries) {
      append_to_journal(finding, finding.is_error ? "error" : "note",
                        Suppression::of(finding.kind, places.front()));
    }
  } catch (const std::exception&) {
    // With no memory to describe it, the failure has to speak for itself.
  }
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
