#include "settings/rules.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "settings/settings.hpp"
#include "util/text.hpp"

namespace farwire {

Result<uint32_t> rules_from(std::string_view text, std::span<const std::string_view> names) {
  const uint32_t all = (1U << names.size()) - 1;
  if (const auto is_on = switch_from(text)) return *is_on ? all : 0;
  uint32_t chosen = text.starts_with('-') ? all : 0;
  for (std::string_view item : items_of(text)) {
    if (item.empty()) continue;
    const bool removes = item.starts_with('-');
    if (removes || item.starts_with('+')) item = trimmed(item.substr(1));
    const std::string name = keyword(item);
    const auto found = std::ranges::find(names, name);
    if (found == names.end() && name != "all") {
      return fail(EINVAL, "'{}' is not valid; use on, off, or a list such as all,-{} of these: {}",
                  item, names[1], fmt::join(names, ", "));
    }
    const uint32_t named = name == "all" ? all : 1U << (found - names.begin());
    chosen = removes ? chosen & ~named : chosen | named;
  }
  return chosen;
}

}  // namespace farwire
