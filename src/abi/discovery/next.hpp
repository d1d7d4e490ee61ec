#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "abi/interposing.hpp"

// The functions that we stand in front of, with the version to ask for where glibc has several.
// clang-format off
#define FARWIRE_NEXT_FUNCTIONS(X) \
  X(access) X(chdir) X(closedir) X(dirfd) X(euidaccess) X(faccessat) X(fchdir) X(fdopendir) \
  X(fopen) X(freopen) X(getcwd) X(getxattr) X(glob, "GLIBC_2.27") X(lgetxattr) X(listxattr) \
  X(llistxattr) X(open) X(openat) X(opendir) X(readdir) X(readdir_r) X(readlink) X(readlinkat) \
  X(realpath, "GLIBC_2.3") X(rewinddir) X(scandir) X(seekdir) X(statx) X(telldir)
// With the names that these had before glibc 2.33.
#define FARWIRE_NEXT_STATS(X) \
  X(stat, __xstat) X(lstat, __lxstat) X(fstat, __fxstat) X(fstatat, __fxstatat)
// clang-format on

#define FARWIRE_EXPORT(function, name) FARWIRE_EXPORT_AS(discovery_##function, name)

// On 64-bit Linux each large-file call is the plain call by another name.
static_assert(sizeof(long) == 8, "the discovery library supports only 64-bit systems");

namespace farwire::discovery {

using abi::Next;
using abi::NextSymbol;

// The old form takes the version of `struct stat` first.
template <class Function>
class NextStat {
 public:
  constexpr NextStat(const char* name, const char* old_name) : modern_(name), old_(old_name) {}

  void* address() { return modern_.address() != nullptr ? modern_.address() : old_.address(); }
  template <class... Args>
  int operator()(Args... arguments) {
    if (modern_.address() != nullptr) return modern_(arguments...);
#ifdef __x86_64__
    constexpr int version = 1;
#else
    constexpr int version = 0;
#endif
    return reinterpret_cast<int (*)(int, Args...)>(old_.address())(version, arguments...);
  }

 private:
  Next<Function> modern_;
  NextSymbol old_;
};

namespace next {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#pragma GCC diagnostic ignored "-Wignored-attributes"
#define FARWIRE_DECLARE(name, ...) \
  inline constinit Next<decltype(::name)> name{#name __VA_OPT__(, ) __VA_ARGS__};
FARWIRE_NEXT_FUNCTIONS(FARWIRE_DECLARE)
#undef FARWIRE_DECLARE
#define FARWIRE_DECLARE(name, old) inline constinit NextStat<decltype(::name)> name{#name, #old};
FARWIRE_NEXT_STATS(FARWIRE_DECLARE)
#undef FARWIRE_DECLARE
#pragma GCC diagnostic pop
}  // namespace next

}  // namespace farwire::discovery
