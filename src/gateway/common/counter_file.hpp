#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

#include "gateway/common/log.hpp"

namespace farwire::gateway {

// One line.
std::string counters_as_json(std::initializer_list<std::pair<const char*, uint64_t>> counters);

// What --counters names. With an empty path it does nothing.
class CounterFile {
 public:
  // It throws if the file cannot be written.
  CounterFile(std::string path, const std::string& json);
  // A failure is logged, once until there has been a success.
  void update(const std::string& json, Log& log);

 private:
  void write(const std::string& json);

  std::string path_;
  std::string written_;
  bool has_complained_ = false;
};

}  // namespace farwire::gateway
