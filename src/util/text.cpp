#include "util/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace farwire {
namespace {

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

std::string keyword(std::string_view text) {
  std::string word = lower_case(text);
  std::ranges::replace(word, '_', '-');
  return word;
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

std::vector<std::string_view> items_of(std::string_view list) {
  std::vector<std::string_view> items;
  for (size_t begin = 0; begin < list.size();) {
    const size_t end = std::min(list.find(',', begin), list.size());
    items.push_back(trimmed(list.substr(begin, end - begin)));
    begin = end + 1;
  }
  return items;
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
