// Leads dlopen to farwire's libraries, by whatever name or path a program asks for rdma-core's.

#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstring>

#include "abi/interposing.hpp"

namespace farwire::hooks {
namespace {

struct Library {
  const char* stem;
  std::array<char, PATH_MAX> path;
};

constinit std::array<Library, 2> libraries{{{"libibverbs.so", {}}, {"librdmacm.so", {}}}};
constinit abi::Next<void*(const char*, int)> next_dlopen{"dlopen"};

// By their full paths, so that a user's wrapper with the same name can load them in its turn.
[[gnu::constructor]] void find_libraries() {
  next_dlopen.address();
  Dl_info self{};
  if (dladdr(&libraries, &self) == 0) return;
  const char* const slash = std::strrchr(self.dli_fname, '/');
  const auto length = static_cast<int>(slash != nullptr ? slash + 1 - self.dli_fname : 0);
  for (Library& library : libraries) {
    std::snprintf(library.path.data(), library.path.size(), "%.*s%s.1", length, self.dli_fname,
                  library.stem);
  }
}

[[gnu::noinline]] const char* path_for(const char* name) {
  if (name == nullptr) return name;
  const char* const slash = std::strrchr(name, '/');
  const char* const file = slash != nullptr ? slash + 1 : name;
  for (const Library& library : libraries) {
    const size_t length = std::strlen(library.stem);
    if (library.path[0] != '\0' && std::strncmp(file, library.stem, length) == 0 &&
        (file[length] == '\0' || file[length] == '.')) {
      return library.path.data();
    }
  }
  return name;
}

}  // namespace

// This must end in a jump. The loader takes RUNPATH and $ORIGIN from whoever it will return to.
extern "C" void* hook_dlopen(const char* name, int flags) {
  auto* const real = reinterpret_cast<void* (*)(const char*, int)>(next_dlopen.address());
  return real(path_for(name), flags);
}

FARWIRE_EXPORT_AS(hook_dlopen, dlopen);

}  // namespace farwire::hooks
