#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

// The functions that we stand in front of, with the version to ask for where glibc has several.
// clang-format off
#define FARWIRE_NEXT_FUNCTIONS(X) \
  X(access) X(chdir) X(closedir) X(dirfd) X(euidaccess) X(faccessat) X(fchdir) X(fdopendir) \
  X(fopen) X(freopen) X(fstat) X(fstatat) X(getcwd) X(getxattr) X(glob, "GLIBC_2.27") \
  X(lgetxattr) X(listxattr) X(llistxattr) X(lstat) X(open) X(openat) X(opendir) X(readdir) \
  X(readdir_r) X(readlink) X(readlinkat) X(realpath, "GLIBC_2.3") X(rewinddir) X(scandir) \
  X(seekdir) X(stat) X(statx) X(telldir)
// clang-format on

// Exports the extern "C" function `discovery_##function` as `name`. Going by an alias frees the
// definitions from the attributes of glibc's declarations, such as that a path is never null.
#define FARWIRE_EXPORT(function, name)      \
  extern "C"                                \
      [[gnu::alias("discovery_" #function), \
        gnu::visibility("default")]] decltype(discovery_##function) exported_##name asm(#name)

// On 64-bit Linux each large-file call is the plain call by another name.
static_assert(sizeof(long) == 8, "the discovery library supports only 64-bit systems");

namespace farwire::discovery {

// The definition of a symbol that comes after ours: glibc's, a sanitizer's or another preload's.
class NextSymbol {
 public:
  constexpr explicit NextSymbol(const char* name, const char* version = nullptr)
      : name_(name), version_(version) {}

  void* address() {
    void* known = address_.load(std::memory_order_relaxed);
    return known != nullptr ? known : look_up();
  }

 private:
  void* look_up();

  const char* name_;
  const char* version_;
  std::atomic<void*> address_{nullptr};
};

template <class Function>
struct Next : NextSymbol {
  using NextSymbol::NextSymbol;

  template <class... Args>
  auto operator()(Args... arguments) {
    return reinterpret_cast<Function*>(address())(arguments...);
  }
};

namespace next {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#pragma GCC diagnostic ignored "-Wignored-attributes"
#define FARWIRE_DECLARE(name, ...) \
  inline constinit Next<decltype(::name)> name{#name __VA_OPT__(, ) __VA_ARGS__};
FARWIRE_NEXT_FUNCTIONS(FARWIRE_DECLARE)
#undef FARWIRE_DECLARE
#pragma GCC diagnostic pop
}  // namespace next

}  // namespace farwire::discovery
