#pragma once

#include <string>

#include "base/settings.hpp"

namespace farwire::cli {

struct Diagnosis {
  std::string text;
  bool usable;  // False if programs would get no working device.
};

// What this machine allows with these settings, and what to do about each restriction.
Diagnosis diagnose(const Settings& settings);

}  // namespace farwire::cli
