#include <gtest/gtest.h>

#include <iostream>

#include "harness/device.hpp"
#include "harness/process.hpp"

// Without this, ThreadSanitizer makes each process of each test sleep for a second at its exit.
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_options() {
  return "atexit_sleep_ms=0:halt_on_error=1";
}

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  behaviour::Process probe([](const behaviour::Link&) {
    if (behaviour::open_device() == nullptr) _exit(1);
    behaviour::leave();
  });
  if (!GTEST_FLAG_GET(list_tests) && !probe.passed()) {
    std::cerr << "cannot open " << behaviour::device_name()
              << ": use `farwire run --`, or name another device in BEHAVIOUR_DEVICE\n";
    return 1;
  }
  return RUN_ALL_TESTS();
}
