#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/counter_reader.hpp"
#include "util/findings.hpp"

namespace farwire::cli {

// What became of a command and its descendants.
struct RunOutcome {
  std::optional<int> status;
  std::optional<int> signal;
  std::vector<host::ProcessCounters> processes;
  std::vector<JournalEntry> findings;
  // Each line of the file, with the number of findings that it has suppressed.
  std::vector<std::pair<Suppression, size_t>> suppressions;
  std::vector<std::string> shortfalls;  // Of --require-traffic.

  size_t error_count() const;
  size_t suppressed_count() const;
  uint64_t operations() const;
};
std::string outcome_as_json(const RunOutcome& outcome);

}  // namespace farwire::cli
