#pragma once

#include <fcntl.h>

#include <cerrno>
#include <cstring>
#include <type_traits>

#include "abi/discovery/location.hpp"
#include "abi/discovery/stand_in.hpp"
#include "util/cancellation.hpp"

namespace farwire::discovery {

// What a call returns when it fails: -1 or null.
template <class Value>
constexpr Value failed() {
  if constexpr (std::is_pointer_v<Value>) {
    return nullptr;
  } else {
    return -1;
  }
}

template <class Value = int>
Value refuse(int code) {
  errno = code;
  return failed<Value>();
}

// The test that every call of every program pays for: no system call, lock or allocation.
inline bool may_be_ours(int directory, const char* path) {
  if (path == nullptr || path[0] == '\0') return false;
  if (path[0] != '/' && directory == AT_FDCWD && may_have_entered()) return true;
  if (std::strstr(path, "infiniband") == nullptr) return false;
  return path[0] != '/' || std::strstr(path, "/sys/") != nullptr ||
         std::strstr(path, "/dev/") != nullptr;
}

// Gives the node at `location` to `ours`, or fails as the search for it did.
template <class Ours>
auto answer(const Location& location, Ours ours) {
  using Value = decltype(ours(*location.node));
  if (!location.node) return refuse<Value>(location.error);
  const NoCancellation no_cancellation;
  return ours(*location.node);
}

// Calls `ours` with the node that `path` leads to, or else `real` with a path for the kernel.
template <class Real, class Ours>
auto route(int directory, const char* path, Real real, Ours ours) {
  using Value = decltype(real(path));
  if (!may_be_ours(directory, path)) [[likely]] {
    const Value result = real(path);
    // The kernel takes the descriptor of one of our directories for a file's.
    const bool ours_after_all =
        result == failed<Value>() && errno == ENOTDIR && directory >= 0 && inode_behind(directory);
    if (!ours_after_all) [[likely]] {
      return result;
    }
  }
  const Location location = locate(directory, path);
  if (location.node || location.error != 0) return static_cast<Value>(answer(location, ours));
  return real(location.way_out.empty() ? path : location.way_out.c_str());
}

template <class Real, class Ours>
auto route(const char* path, Real real, Ours ours) {
  return route(AT_FDCWD, path, real, ours);
}

}  // namespace farwire::discovery
