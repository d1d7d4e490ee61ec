// Loads a library that only this program's own run path leads to.

#include <dlfcn.h>

#include "check.h"

int main(void) {
  CHECK(dlopen("libplug-in.so", RTLD_NOW) != NULL);
  return 0;
}
