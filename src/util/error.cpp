#include "util/error.hpp"

#include <fmt/format.h>

#include <system_error>

namespace farwire {

Failure make_failure(int code, fmt::string_view format, fmt::format_args arguments) {
  return Failure(SystemError{code, fmt::vformat(format, arguments)});
}

Failure fail_errno(std::string_view action) {
  const int code = errno;
  return fail(code, "{}: {}", action, std::generic_category().message(code));
}

}  // namespace farwire
