#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

// Unlike assert, this is in every build.
#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)

static inline void check(_Bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s does not hold (errno %d)\n", file, line, condition, errno);
  _Exit(1);
}
