// The calls that change and report the working directory.

#include "abi/discovery/next.hpp"
#include "abi/discovery/route.hpp"

namespace farwire::discovery {
namespace {

// With no buffer, getcwd allocates one: of `size` bytes, or of just enough if that is 0.
char* copy_path(const std::string& path, char* buffer, size_t size) {
  if (size == 0) return buffer == nullptr ? strdup(path.c_str()) : refuse<char*>(EINVAL);
  if (size <= path.size()) return refuse<char*>(ERANGE);
  if (buffer == nullptr) buffer = static_cast<char*>(std::malloc(size));
  if (buffer != nullptr) std::memcpy(buffer, path.c_str(), path.size() + 1);
  return buffer;
}

}  // namespace

extern "C" {

int discovery_chdir(const char* path) {
  return route(
      path, [](const char* real) { return next::chdir(real); }, enter);
}

int discovery_fchdir(int fd) {
  if (next::fchdir(fd) == 0) return 0;
  const auto inode = inode_behind(fd);
  return inode ? answer(locate(*inode), enter) : -1;
}

char* discovery_getcwd(char* buffer, size_t size) {
  const auto inode = current_inode();
  if (!inode) return next::getcwd(buffer, size);
  return answer(locate(*inode),
                [&](const Node& node) { return copy_path(node.path, buffer, size); });
}

}  // extern "C"

FARWIRE_EXPORT(chdir, chdir);
FARWIRE_EXPORT(fchdir, fchdir);
FARWIRE_EXPORT(getcwd, getcwd);

}  // namespace farwire::discovery
