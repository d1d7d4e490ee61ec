#include "host/text_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "util/descriptor.hpp"

namespace farwire::host {

std::optional<std::string> read_text_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string text;
  std::array<char, 4096> buffer{};
  for (;;) {
    const ssize_t size = TEMP_FAILURE_RETRY(read(file.get(), buffer.data(), buffer.size()));
    if (size < 0) return std::nullopt;
    if (size == 0) break;
    text.append(buffer.data(), size);
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool is_proc_ours() {
  std::array<char, 16> self{};
  return readlink("/proc/self", self.data(), self.size() - 1) > 0 &&
         std::strtol(self.data(), nullptr, 10) == getpid();
}

}  // namespace farwire::host
