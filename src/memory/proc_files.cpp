#include "memory/proc_files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <optional>
#include <string>

#include "host/text_file.hpp"

namespace farwire::memory {
namespace {

std::optional<uint64_t> number_after(std::string_view text, std::string_view label) {
  const size_t found = text.find(label);
  if (found == std::string_view::npos) return std::nullopt;
  text.remove_prefix(found + label.size());
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  uint64_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc()) return std::nullopt;
  return number;
}

}  // namespace

Result<Descriptor> open_for_reading(const char* path) {
  const long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  return Descriptor::from(static_cast<int>(fd), path);
}

Result<std::vector<int>> numbered_entries(const char* directory) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(directory), closedir);
  if (!listing) return fail_errno(directory);
  std::vector<int> numbers;
  while (const dirent* entry = readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    int number = 0;
    if (std::from_chars(name.begin(), name.end(), number).ec == std::errc()) {
      numbers.push_back(number);
    }
  }
  return numbers;
}

// Newer kernels leave io_uring's buffers out of VmPin for a process that has CAP_IPC_LOCK.
static bool has_unaccounted_pins(std::string_view status) {
  constexpr std::string_view field = "\nCapEff:\t";
  constexpr unsigned may_lock = 14;
  uint64_t capabilities = 0;
  if (const size_t at = status.find(field); at != std::string_view::npos) {
    std::from_chars(status.begin() + at + field.size(), status.end(), capabilities, 16);
  }
  if ((capabilities >> may_lock & 1) == 0) return false;
  const auto descriptors = numbered_entries("/proc/thread-self/fd");
  return !descriptors || std::ranges::any_of(*descriptors, [](int fd) {
    std::array<char, 32> target{};
    syscall(SYS_readlinkat, AT_FDCWD, fmt::format("/proc/thread-self/fd/{}", fd).c_str(),
            target.data(), target.size() - 1);
    if (std::string_view(target.data()) != "anon_inode:[io_uring]") return false;
    const auto details = host::read_text_file(fmt::format("/proc/thread-self/fdinfo/{}", fd));
    return number_after(details.value_or(""), "\nUserBufs:") != 0U;
  });
}

Result<ProcessStatus> ProcessStatus::read() {
  constexpr const char* path = "/proc/thread-self/status";
  auto file = open_for_reading(path);
  if (!file) return pass_on(file);
  std::string text;
  std::array<char, 2048> buffer{};
  while (const long count = syscall(SYS_read, file->get(), buffer.data(), buffer.size())) {
    if (count < 0) return fail_errno(path);
    text.append(buffer.data(), count);
  }
  const auto threads = number_after(text, "\nThreads:");
  const auto locked = number_after(text, "\nVmLck:");
  const auto pinned = number_after(text, "\nVmPin:");
  if (!threads || !locked || !pinned) return fail(EPROTO, "{} lacks a field", path);
  return ProcessStatus{static_cast<unsigned>(*threads), *locked != 0,
                       *pinned != 0 || has_unaccounted_pins(text)};
}

uint64_t ipc_namespace() {
  struct stat status {};
  return stat("/proc/thread-self/ns/ipc", &status) == 0 ? status.st_ino : 0;
}

}  // namespace farwire::memory
