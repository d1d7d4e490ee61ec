#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "util/time.hpp"

// Reads values as people type them, whatever the program's locale.
namespace farwire {

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
// In lower case, with hyphens for underscores.
std::string keyword(std::string_view text);
// Replaces control characters and invalid UTF-8 with \xNN, so that text from a user or a peer
// cannot drive a terminal.
std::string printable(std::string_view text);

// What a user types to give a shell this one word. It is printable, whatever `text` holds.
std::string shell_word(std::string_view text);

// The items of a list, between commas, each trimmed. Some may be empty.
std::vector<std::string_view> items_of(std::string_view list);

// Decimal, with nothing after it.
std::optional<uint64_t> count_from(std::string_view text);
// Bytes, as in "4096", "64k" or "1.5 MiB". K, M and G are powers of 1,024 however they are spelt.
std::optional<uint64_t> size_from(std::string_view text);
// A number and a unit, as in "30s" or "1.5 MS". A number alone has the unit `bare`, unless that is
// zero. At most a day.
std::optional<Duration> duration_from(std::string_view text, Duration bare = {});

}  // namespace farwire
