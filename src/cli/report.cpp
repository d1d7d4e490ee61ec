#include "cli/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "util/log.hpp"

namespace farwire::cli {
namespace {

using fmt::format;

constexpr std::array verdict_names{"ok", "limited", "broken"};
constexpr size_t text_width = 72;

// Breaks lines at spaces. `heading` stands beside the first line.
std::string paragraph(std::string heading, std::string_view text) {
  std::string lines;
  while (!text.empty()) {
    size_t end = text.size() <= text_width ? text.size() : text.rfind(' ', text_width);
    if (end == std::string_view::npos) end = std::min(text.find(' '), text.size());
    lines += format("{:<27}{}\n", std::exchange(heading, ""), text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

}  // namespace

void Report::add(std::string_view subject, const Finding& finding) {
  const char* verdict = verdict_names[static_cast<size_t>(finding.verdict)];
  text_ += paragraph(format("{:<8} {}", verdict, subject), printable(finding.fact));
  text_ += paragraph("", printable(finding.advice));
  usable_ &= finding.verdict != Verdict::broken;
}

void Report::conclude(std::string_view if_usable, std::string_view if_not) {
  text_ += format("\n{}\n", usable_ ? if_usable : if_not);
}

}  // namespace farwire::cli
