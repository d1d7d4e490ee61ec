#include "host/text_file.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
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

std::string_view read_start_of(const char* path, std::span<char> buffer) {
  const long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  const long size = syscall(SYS_read, file, buffer.data(), buffer.size());
  syscall(SYS_close, file);
  return {buffer.data(), static_cast<size_t>(std::max(size, 0L))};
}

bool is_proc_ours() {
  std::array<char, 16> self{};
  return readlink("/proc/self", self.data(), self.size() - 1) > 0 &&
         std::strtol(self.data(), nullptr, 10) == getpid();
}

}  // namespace farwire::host
