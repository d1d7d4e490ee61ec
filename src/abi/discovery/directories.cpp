// The calls that list a directory.

#include <algorithm>

#include "abi/discovery/listing.hpp"
#include "abi/discovery/next.hpp"
#include "abi/discovery/route.hpp"

namespace farwire::discovery {
namespace {

using Filter = int (*)(const dirent*);
using Order = int (*)(const dirent**, const dirent**);

// The real directory with roots of ours that `path` spells, such as "/dev" for "/dev/"; else "".
std::string_view holder_of_roots(const char* path) {
  if (path == nullptr) return {};
  std::string_view spelling = path;
  if (spelling.ends_with('/')) spelling.remove_suffix(1);
  for (const std::string_view root : roots) {
    if (root.starts_with(spelling) && root.rfind('/') == spelling.size()) return spelling;
  }
  return {};
}

DIR* open_real(const char* path) {
  DIR* stream = next::opendir(path);
  const std::string_view holder = stream != nullptr ? holder_of_roots(path) : "";
  return holder.empty() ? stream : Listing::with_roots(holder, stream);
}

// The caller of scandir frees each entry and then the array.
int scan(const Node& node, dirent*** result, Filter filter, Order order) {
  Listing* listing = Listing::behind(Listing::of_node(node));
  if (listing == nullptr) return -1;
  auto** entries = static_cast<dirent**>(std::calloc(listing->size(), sizeof(dirent*)));
  bool enough_memory = entries != nullptr;
  int count = 0;
  for (const dirent* entry = nullptr; enough_memory && (entry = listing->read()) != nullptr;) {
    if (filter != nullptr && filter(entry) == 0) continue;
    auto* copy = static_cast<dirent*>(std::malloc(sizeof *entry));
    enough_memory = copy != nullptr;
    if (enough_memory) entries[count++] = &(*copy = *entry);
  }
  listing->close();
  if (!enough_memory) {
    while (count > 0) std::free(entries[--count]);
    std::free(entries);
    return refuse(ENOMEM);
  }
  if (order != nullptr) {
    std::stable_sort(entries, entries + count,
                     [&](const dirent* a, const dirent* b) { return order(&a, &b) < 0; });
  }
  *result = entries;
  return count;
}

}  // namespace

extern "C" {

DIR* discovery_opendir(const char* path) {
  return route(path, open_real, [](const Node& node) { return Listing::of_node(node); });
}

DIR* discovery_fdopendir(int fd) {
  if (DIR* stream = next::fdopendir(fd)) return stream;
  const auto inode = inode_behind(fd);
  if (!inode) return nullptr;
  return answer(locate(*inode), [&](const Node& node) { return Listing::of_node(node, fd); });
}

int discovery_closedir(DIR* stream) {
  Listing* listing = Listing::behind(stream);
  return listing != nullptr ? listing->close() : next::closedir(stream);
}

dirent* discovery_readdir(DIR* stream) {
  Listing* listing = Listing::behind(stream);
  return listing != nullptr ? listing->read() : next::readdir(stream);
}

int discovery_readdir_r(DIR* stream, dirent* room, dirent** result) {
  Listing* listing = Listing::behind(stream);
  if (listing == nullptr) return next::readdir_r(stream, room, result);
  const dirent* entry = listing->read();
  *result = entry != nullptr ? room : nullptr;
  if (entry != nullptr) {
    std::memcpy(room, entry, offsetof(dirent, d_name) + std::strlen(entry->d_name) + 1);
  }
  return 0;
}

int discovery_dirfd(DIR* stream) {
  const Listing* listing = Listing::behind(stream);
  return listing != nullptr ? listing->fd() : next::dirfd(stream);
}

long discovery_telldir(DIR* stream) {
  const Listing* listing = Listing::behind(stream);
  return listing != nullptr ? listing->tell() : next::telldir(stream);
}

void discovery_seekdir(DIR* stream, long position) {
  Listing* listing = Listing::behind(stream);
  return listing != nullptr ? listing->seek(position) : next::seekdir(stream, position);
}

void discovery_rewinddir(DIR* stream) {
  Listing* listing = Listing::behind(stream);
  return listing != nullptr ? listing->seek(0) : next::rewinddir(stream);
}

int discovery_scandir(const char* path, dirent*** result, Filter filter, Order order) {
  return route(
      path, [&](const char* real) { return next::scandir(real, result, filter, order); },
      [&](const Node& node) { return scan(node, result, filter, order); });
}

// The C library's glob calls its own opendir and stat unless it is handed others.
int discovery_glob(const char* pattern, int flags, int (*on_error)(const char*, int),
                   glob_t* found) {
  if ((flags & GLOB_ALTDIRFUNC) != 0 || found == nullptr || !may_be_ours(AT_FDCWD, pattern)) {
    return next::glob(pattern, flags, on_error, found);
  }
  found->gl_opendir = [](const char* path) -> void* { return discovery_opendir(path); };
  found->gl_readdir = [](void* stream) { return discovery_readdir(static_cast<DIR*>(stream)); };
  found->gl_closedir = [](void* stream) { discovery_closedir(static_cast<DIR*>(stream)); };
  found->gl_stat = ::stat;
  found->gl_lstat = ::lstat;
  const int result = next::glob(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
  found->gl_flags &= ~GLOB_ALTDIRFUNC;
  return result;
}

}  // extern "C"

FARWIRE_EXPORT(opendir, opendir);
FARWIRE_EXPORT(fdopendir, fdopendir);
FARWIRE_EXPORT(closedir, closedir);
FARWIRE_EXPORT(readdir, readdir);
FARWIRE_EXPORT(readdir, readdir64);
FARWIRE_EXPORT(readdir_r, readdir_r);
FARWIRE_EXPORT(readdir_r, readdir64_r);
FARWIRE_EXPORT(dirfd, dirfd);
FARWIRE_EXPORT(telldir, telldir);
FARWIRE_EXPORT(seekdir, seekdir);
FARWIRE_EXPORT(rewinddir, rewinddir);
FARWIRE_EXPORT(scandir, scandir);
FARWIRE_EXPORT(scandir, scandir64);
FARWIRE_EXPORT(glob, glob);
FARWIRE_EXPORT(glob, glob64);

}  // namespace farwire::discovery
