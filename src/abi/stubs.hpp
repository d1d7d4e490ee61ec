#pragma once

#include <cerrno>

// Each defines a C function that fails with EOPNOTSUPP, in one of the conventions of the manual
// pages. It reads no argument, so use them where its real prototype is not declared.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FARWIRE_FAILS_WITH(type, name, value) \
  extern "C" type name() {                    \
    errno = EOPNOTSUPP;                       \
    return value;                             \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define FARWIRE_RETURNS_NULL(name) FARWIRE_FAILS_WITH(void*, name, nullptr)
#define FARWIRE_RETURNS_ERRNO(name) FARWIRE_FAILS_WITH(int, name, EOPNOTSUPP)
#define FARWIRE_RETURNS_MINUS_ONE(name) FARWIRE_FAILS_WITH(long, name, -1)
#define FARWIRE_DOES_NOTHING(name) \
  extern "C" void name() {}
