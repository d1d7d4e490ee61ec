#include "util/log.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>

#include "util/time.hpp"

namespace farwire {
namespace {

constexpr int lines_per_second = 20;
std::atomic<bool> is_quiet{false};
std::atomic<bool> has_api{false};
std::atomic<bool> user_insists{false};

bool within_rate() {
  static std::atomic<int64_t> second{0};
  static std::atomic<int> lines{0};
  const int64_t current = Clock::now().time_since_epoch() / 1s;
  if (second.exchange(current) != current) lines = 0;
  return ++lines <= lines_per_second;
}

}  // namespace

void set_quiet(bool quiet) { is_quiet = quiet; }

void leave_failures_to_api() { has_api = true; }

void insist_on_failures(bool insists) { user_insists = insists; }

bool explains_failures() { return !has_api || user_insists; }

void write_lines(std::span<const std::string> lines, Pacing pacing) {
  if (is_quiet || (pacing == Pacing::limited && !within_rate())) return;
  std::string text;
  for (const std::string& line : lines) {
    text += fmt::format("farwire[{}]: {}\n", getpid(), printable(line));
  }
  // Not write(): it is a cancellation point, and callers hold locks.
  syscall(SYS_write, STDERR_FILENO, text.data(), text.size());
}

void warn_from_handler(std::string_view line) noexcept {
  if (is_quiet) return;
  std::array<char, 256> text;
  const char* end =
      fmt::format_to_n(text.data(), text.size(), "farwire[{}]: {}\n", getpid(), line).out;
  syscall(SYS_write, STDERR_FILENO, text.data(), end - text.data());
}

void write_warning(fmt::string_view format, fmt::format_args arguments) noexcept {
  const int saved = errno;
  try {
    const std::string line = fmt::vformat(format, arguments);
    write_lines({&line, 1}, Pacing::limited);
  } catch (const std::exception&) {
    // With no memory to format the line, the caller's error code has to speak for itself.
  }
  errno = saved;
}

}  // namespace farwire
