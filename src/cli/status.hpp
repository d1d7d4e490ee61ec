#pragma once

#include <cstdio>
#include <string>

#include "util/error.hpp"
#include "util/log.hpp"

// How the command ends.
namespace farwire::cli {

enum Status : int {
  success = 0,
  failure = 1,
  bad_usage = 2,
  cannot_execute = 126,
  not_found = 127
};

inline Status complain(const SystemError& error, Status status) {
  std::fprintf(stderr, "farwire: %s\n", printable(error.cause).c_str());
  return status;
}

inline Status print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) != EOF && std::fflush(stdout) == 0) return success;
  return complain(fail_errno("cannot write the output").value(), failure);
}

}  // namespace farwire::cli
