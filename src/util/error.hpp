#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include <utility>

#include "util/format.hpp"

namespace farwire {

// Why something failed: the errno that the C boundary reports, and the cause in plain words.
struct SystemError {
  int code;
  std::string cause;
  bool is_expected = false;  // The program is only trying, or has been told the cause already.
};

template <class T = void>
using Result = tl::expected<T, SystemError>;
using Failure = tl::unexpected<SystemError>;

[[gnu::cold]] Failure make_failure(int code, fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[nodiscard]] Failure fail(int code, fmt::format_string<Args...> format, Args&&... arguments) {
  return make_failure(code, pattern_of(format), fmt::make_format_args(arguments...));
}

// For a failure that a correct program can meet, which is therefore not explained unasked.
[[nodiscard]] inline Failure blameless(Failure failure) {
  failure.value().is_expected = true;
  return failure;
}

// The failure of the system call that has just set errno, as "`action`: reason".
[[nodiscard, gnu::cold]] Failure fail_errno(std::string_view action);

// Restores errno, for work of ours between a call of the program's and its look at errno.
class KeptErrno {
 public:
  KeptErrno() = default;
  ~KeptErrno() { errno = value_; }
  KeptErrno(const KeptErrno&) = delete;
  KeptErrno& operator=(const KeptErrno&) = delete;

 private:
  int value_ = errno;
};

// Hands the error of `result` on to a caller that returns another kind of result.
template <class T>
[[nodiscard]] Failure pass_on(Result<T>& result) {
  return Failure(std::move(result.error()));
}

}  // namespace farwire
