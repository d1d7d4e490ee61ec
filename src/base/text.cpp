#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/log.hpp"

namespace farwire {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+,-./:@_";
  if (!text.empty() && text.find_first_not_of(plain) == text.npos) return std::string(text);
  const bool is_text = printable(text) == text;
  std::string word = is_text ? "'" : "$'";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (is_text) {
      word += letter == '\'' ? R"('\'')" : std::string(1, letter);
    } else if (byte < ' ' || byte > '~' || letter == '\'' || letter == '\\' || letter == '!') {
      word += fmt::format("\\{:03o}", byte);
    } else {
      word += letter;
    }
  }
  return word + "'";
}

std::optional<uint64_t> count_from(std::string_view text) {
  uint64_t count = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), count);
  return error == std::errc{} && stop == text.end() ? std::optional(count) : std::nullopt;
}

std::optional<uint64_t> size_from(std::string_view text) {
  constexpr std::array<std::string_view, 11> units{"k", "kb", "kib", "m", "mb", "mib",
                                                   "g", "gb", "gib", "",  "b"};
  double number = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number);
  const auto* unit = std::ranges::find(units, lower_case(trimmed({stop, text.end()})));
  if (error != std::errc{} || unit == units.end()) return std::nullopt;
  const auto power = static_cast<int>((unit - units.begin()) / 3 + 1) % 4;
  const double bytes = std::ldexp(number, 10 * power);
  return bytes >= 0 && bytes < 0x1p63 ? std::optional(static_cast<uint64_t>(bytes)) : std::nullopt;
}

std::optional<Duration> duration_from(std::string_view text, Duration bare) {
  using Unit = std::pair<std::string_view, Duration>;
  const auto units = std::to_array<Unit>({{"", bare},
                                          {"us", 1us},
                                          {"µs", 1us},
                                          {"ms", 1ms},
                                          {"s", 1s},
                                          {"sec", 1s},
                                          {"m", 1min},
                                          {"min", 1min},
                                          {"h", 1h}});
  double number = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number);
  const auto* unit =
      std::ranges::find(units, lower_case(trimmed({stop, text.end()})), &Unit::first);
  if (error != std::errc{} || unit == units.end() || unit->second == Duration{} ||
      !std::isfinite(number) || number < 0 || number * unit->second > 24h) {
    return std::nullopt;
  }
  return std::chrono::round<Duration>(number * unit->second);
}

}  // namespace farwire
