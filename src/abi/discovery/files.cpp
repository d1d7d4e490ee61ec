// The calls that open a file.

#include <array>
#include <atomic>
#include <cstdarg>

#include "abi/discovery/next.hpp"
#include "abi/discovery/route.hpp"
#include "util/log.hpp"

namespace farwire::discovery {
namespace {

bool needs_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

int flags_for(const char* mode) {
  const bool writes = mode[0] != 'r' || std::strchr(mode, '+') != nullptr;
  return (writes ? O_RDWR : O_RDONLY) | (std::strchr(mode, 'e') != nullptr ? O_CLOEXEC : 0);
}

// Only to a program that means to use it, as those that merely look do not open it for writing.
void explain_missing_management(const char* path, int flags) {
  constexpr std::string_view device = "/dev/infiniband/umad";
  static constinit std::atomic<bool> is_explained{false};
  if (path == nullptr || (flags & O_ACCMODE) == O_RDONLY ||
      std::strncmp(path, device.data(), device.size()) != 0 || is_explained.exchange(true)) {
    return;
  }
  warn_from_handler(
      "this tool needs a subnet manager and its datagrams, which farwire does not have");
}

void close_keeping_errno(int fd) {
  const int saved = errno;
  close(fd);
  errno = saved;
}

FILE* open_stream(const Node& node, const char* mode) {
  const int fd = open_node(node, flags_for(mode));
  if (fd < 0) return nullptr;
  FILE* stream = fdopen(fd, mode);
  if (stream == nullptr) close_keeping_errno(fd);
  return stream;
}

FILE* reopen_stream(const Node& node, const char* mode, FILE* stream) {
  const int fd = open_node(node, flags_for(mode) | O_CLOEXEC);
  if (fd < 0) return nullptr;
  std::array<char, 32> path{};
  std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", fd);
  FILE* reopened = next::freopen(path.data(), mode, stream);
  close_keeping_errno(fd);
  return reopened;
}

}  // namespace

extern "C" {

int discovery_open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = needs_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  explain_missing_management(path, flags);
  return route(
      path, [&](const char* real) { return next::open(real, flags, mode); },
      [&](const Node& node) { return open_node(node, flags); });
}

int discovery_openat(int directory, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = needs_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return route(
      directory, path, [&](const char* real) { return next::openat(directory, real, flags, mode); },
      [&](const Node& node) { return open_node(node, flags); });
}

// _FORTIFY_SOURCE calls these two where it cannot see that no mode is needed.
int discovery_open_checked(const char* path, int flags) {
  if (needs_mode(flags)) std::abort();
  return discovery_open(path, flags);
}

int discovery_openat_checked(int directory, const char* path, int flags) {
  if (needs_mode(flags)) std::abort();
  return discovery_openat(directory, path, flags);
}

FILE* discovery_fopen(const char* path, const char* mode) {
  return route(
      path, [&](const char* real) { return next::fopen(real, mode); },
      [&](const Node& node) { return open_stream(node, mode); });
}

FILE* discovery_freopen(const char* path, const char* mode, FILE* stream) {
  return route(
      path, [&](const char* real) { return next::freopen(real, mode, stream); },
      [&](const Node& node) { return reopen_stream(node, mode, stream); });
}

}  // extern "C"

FARWIRE_EXPORT(open, open);
FARWIRE_EXPORT(open, open64);
FARWIRE_EXPORT(openat, openat);
FARWIRE_EXPORT(openat, openat64);
FARWIRE_EXPORT(open_checked, __open_2);
FARWIRE_EXPORT(open_checked, __open64_2);
FARWIRE_EXPORT(openat_checked, __openat_2);
FARWIRE_EXPORT(openat_checked, __openat64_2);
FARWIRE_EXPORT(fopen, fopen);
FARWIRE_EXPORT(fopen, fopen64);
FARWIRE_EXPORT(freopen, freopen);
FARWIRE_EXPORT(freopen, freopen64);

}  // namespace farwire::discovery
