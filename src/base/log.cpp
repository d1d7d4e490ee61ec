#include "base/log.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>

#include "base/time.hpp"

namespace farwire {
namespace {

constexpr int lines_per_second = 20;
std::atomic<bool> is_quiet{false};

// The length of the well-formed, printable character that starts `text`, or 0.
size_t printable_prefix(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = 2 + size_t{lead >= 0xe0} + size_t{lead >= 0xf0};
  if (text.size() < length) return 0;
  uint32_t point = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    point = point << 6 | (next & 0x3f);
  }
  const bool control = point < 0xa0;
  const bool overlong = (length == 3 && point < 0x800) || (length == 4 && point < 0x10000);
  const bool invalid = (point >= 0xd800 && point <= 0xdfff) || point > 0x10ffff;
  return control || overlong || invalid ? 0 : length;
}

bool within_rate() {
  static std::atomic<int64_t> second{0};
  static std::atomic<int> lines{0};
  const int64_t current = Clock::now().time_since_epoch() / 1s;
  if (second.exchange(current) != current) lines = 0;
  return ++lines <= lines_per_second;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = printable_prefix(text);
    if (length == 0) {
      result += fmt::format("\\x{:02x}", static_cast<uint8_t>(text.front()));
      text.remove_prefix(1);
    } else {
      result += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  return result;
}

void set_quiet(bool quiet) { is_quiet = quiet; }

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
