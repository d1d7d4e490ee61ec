#include "gateway/common/counter_file.hpp"

#include <cstdio>
#include <system_error>
#include <utility>

namespace farwire::gateway {

std::string counters_as_json(std::initializer_list<std::pair<const char*, uint64_t>> counters) {
  std::string text;
  for (const auto& [name, count] : counters) {
    text += fmt::format("{}\"{}\": {}", text.empty() ? "{" : ", ", name, count);
  }
  return text + "}";
}

CounterFile::CounterFile(std::string path, const std::string& json) : path_(std::move(path)) {
  write(json);
}

// By renaming, so that a reader never sees half of it.
void CounterFile::write(const std::string& json) {
  if (path_.empty() || json == written_) return;
  const std::string draft = path_ + ".new";
  std::remove(draft.c_str());
  std::FILE* file = std::fopen(draft.c_str(), "wxe");
  const bool is_written = file != nullptr && std::fputs((json + '\n').c_str(), file) != EOF;
  if (file == nullptr || std::fclose(file) != 0 || !is_written ||
      std::rename(draft.c_str(), path_.c_str()) != 0) {
    const int code = errno;
    std::remove(draft.c_str());
    throw std::system_error(code, std::generic_category(),
                            fmt::format("cannot write the counters to '{}'", path_));
  }
  written_ = json;
}

void CounterFile::update(const std::string& json, Log& log) {
  try {
    write(json);
    has_complained_ = false;
  } catch (const std::system_error& error) {
    if (!std::exchange(has_complained_, true)) log.say("{}", error.what());
  }
}

}  // namespace farwire::gateway
