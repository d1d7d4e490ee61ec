#pragma once

#include <fmt/format.h>

namespace farwire {

// fmt 9 has only the conversion, and fmt 12 deprecates it.
template <class Format>
fmt::string_view pattern_of(const Format& format) {
  if constexpr (requires { format.get(); }) {
    return format.get();
  } else {
    return format;
  }
}

}  // namespace farwire
