#include "cli/junit.hpp"

#include <fmt/format.h>

#include "util/text.hpp"

namespace farwire::cli {
namespace {

std::string as_xml(std::string_view text) {
  constexpr std::string_view markup = "<>&\"'";
  std::string xml;
  const std::string plain = printable(text);
  for (std::string_view rest = plain; !rest.empty(); rest.remove_prefix(1)) {
    // U+FFFE and U+FFFF are UTF-8, but not XML.
    if (rest.starts_with("\xef\xbf\xbe") || rest.starts_with("\xef\xbf\xbf")) {
      xml += '?';
      rest.remove_prefix(2);
    } else if (markup.find(rest[0]) != std::string_view::npos) {
      xml += fmt::format("&#{};", int{rest[0]});
    } else {
      xml += rest[0];
    }
  }
  return xml;
}

std::string stacks_as_xml(const std::vector<Trace>& traces) {
  std::string xml;
  for (const Trace& trace : traces) {
    xml += as_xml(trace.title) + ":\n";
    for (const std::string& frame : trace.frames) xml += "  " + as_xml(frame) + '\n';
  }
  return xml;
}

struct Suite {
  std::string cases;
  size_t count = 0, failures = 0, skipped = 0;

  void add(std::string_view name, std::string_view body = {}) {
    ++count;
    cases += fmt::format("  <testcase classname=\"farwire\" name=\"{}\">{}</testcase>\n",
                         as_xml(name), body);
  }
  void add_failure(std::string_view name, std::string_view message, std::string_view xml = {}) {
    ++failures;
    add(name, fmt::format("<failure message=\"{0}\">{0}\n{1}</failure>", as_xml(message), xml));
  }
};

}  // namespace

std::string outcome_as_junit(const RunOutcome& outcome) {
  Suite suite;
  if (outcome.status == 0) {
    suite.add("command");
  } else {
    suite.add_failure(
        "command", outcome.signal ? fmt::format("it was ended by signal {}", *outcome.signal)
                                  : fmt::format("it exited with {}", outcome.status.value_or(0)));
  }
  for (const std::string& shortfall : outcome.shortfalls) suite.add_failure("traffic", shortfall);
  if (outcome.error_count() == 0) suite.add("findings");
  std::string notes;
  for (const JournalEntry& entry : outcome.findings) {
    const auto& finding = entry.finding;
    const std::string name =
        fmt::format("{} in {} (pid {})", finding.kind, entry.process, entry.pid);
    if (finding.is_error) {
      suite.add_failure(name, finding.message, stacks_as_xml(finding.traces));
    } else {
      notes += as_xml(name + ": " + finding.message) + '\n';
    }
  }
  for (const auto& [line, count] : outcome.suppressions) {
    ++suite.skipped;
    suite.add(line.text(),
              fmt::format("<skipped message=\"line {} suppressed {}\"/>", line.line_number, count));
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
      "<testsuite name=\"farwire\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\">\n"
      "{}  <system-out>{}</system-out>\n</testsuite>\n",
      suite.count, suite.failures, suite.skipped, suite.cases, notes);
}

}  // namespace farwire::cli
