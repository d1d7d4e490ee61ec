// The calls that ask about a file without opening it.

#include <sys/sysmacros.h>

#include <climits>

#include "abi/discovery/next.hpp"
#include "abi/discovery/route.hpp"

namespace farwire::discovery {
namespace {

int describe(const Node& node, struct stat* status) {
  *status = node.status();
  return 0;
}

int describe(const Node& node, struct statx* extended) {
  const struct stat status = node.status();
  *extended = {};
  extended->stx_mask = STATX_BASIC_STATS;
  extended->stx_blksize = static_cast<uint32_t>(status.st_blksize);
  extended->stx_nlink = static_cast<uint32_t>(status.st_nlink);
  extended->stx_mode = static_cast<uint16_t>(status.st_mode);
  extended->stx_ino = status.st_ino;
  extended->stx_size = status.st_size;
  extended->stx_rdev_major = major(status.st_rdev);
  extended->stx_rdev_minor = minor(status.st_rdev);
  extended->stx_dev_major = major(status.st_dev);
  extended->stx_dev_minor = minor(status.st_dev);
  return 0;
}

template <class Status>
auto describe_in(Status* status) {
  return [status](const Node& node) { return describe(node, status); };
}

// Mends what the kernel has said about a descriptor, if that was a stand-in.
template <class Status>
int mend(int result, Status* status) {
  if (result != 0 || !is_stand_in(*status)) [[likely]] {
    return result;
  }
  const Location location = locate(inode_marked_in(*status));
  return location.node ? describe(*location.node, status) : 0;
}

auto permit(int wanted) {
  return [wanted](const Node& node) { return (wanted & ~node.mode) == 0 ? 0 : refuse(EACCES); };
}

ssize_t is_no_link(const Node& /*node*/) { return refuse(EINVAL); }
ssize_t lacks_attribute(const Node& /*node*/) { return refuse(ENODATA); }
ssize_t lists_no_attributes(const Node& /*node*/) { return 0; }

}  // namespace

extern "C" {

int discovery_stat(const char* path, struct stat* status) {
  return route(
      path, [&](const char* real) { return next::stat(real, status); }, describe_in(status));
}

int discovery_lstat(const char* path, struct stat* status) {
  return route(
      path, [&](const char* real) { return next::lstat(real, status); }, describe_in(status));
}

int discovery_fstat(int fd, struct stat* status) { return mend(next::fstat(fd, status), status); }

int discovery_fstatat(int directory, const char* path, struct stat* status, int flags) {
  const auto ask = [&](const char* real) {
    return mend(next::fstatat(directory, real, status, flags), status);
  };
  return route(directory, path, ask, describe_in(status));
}

int discovery_statx(int directory, const char* path, int flags, unsigned mask,
                    struct statx* status) {
  const auto ask = [&](const char* real) {
    return mend(next::statx(directory, real, flags, mask, status), status);
  };
  return route(directory, path, ask, describe_in(status));
}

// Programs built for glibc 2.32 or older call these four.
int discovery_xstat(int /*version*/, const char* path, struct stat* status) {
  return discovery_stat(path, status);
}

int discovery_lxstat(int /*version*/, const char* path, struct stat* status) {
  return discovery_lstat(path, status);
}

int discovery_fxstat(int /*version*/, int fd, struct stat* status) {
  return discovery_fstat(fd, status);
}

int discovery_fxstatat(int /*version*/, int directory, const char* path, struct stat* status,
                       int flags) {
  return discovery_fstatat(directory, path, status, flags);
}

int discovery_access(const char* path, int wanted) {
  return route(
      path, [&](const char* real) { return next::access(real, wanted); }, permit(wanted));
}

int discovery_euidaccess(const char* path, int wanted) {
  return route(
      path, [&](const char* real) { return next::euidaccess(real, wanted); }, permit(wanted));
}

int discovery_faccessat(int directory, const char* path, int wanted, int flags) {
  const auto ask = [&](const char* real) {
    return next::faccessat(directory, real, wanted, flags);
  };
  return route(directory, path, ask, permit(wanted));
}

ssize_t discovery_readlink(const char* path, char* target, size_t size) {
  return route(
      path, [&](const char* real) { return next::readlink(real, target, size); }, is_no_link);
}

ssize_t discovery_readlinkat(int directory, const char* path, char* target, size_t size) {
  const auto ask = [&](const char* real) {
    return next::readlinkat(directory, real, target, size);
  };
  return route(directory, path, ask, is_no_link);
}

char* discovery_realpath(const char* path, char* resolved) {
  return route(
      path, [&](const char* real) { return next::realpath(real, resolved); },
      [&](const Node& node) {
        if (resolved == nullptr) return strdup(node.path.c_str());
        return static_cast<char*>(std::memcpy(resolved, node.path.c_str(), node.path.size() + 1));
      });
}

char* discovery_realpath_checked(const char* path, char* resolved, size_t room) {
  if (room < PATH_MAX) std::abort();
  return discovery_realpath(path, resolved);
}

char* discovery_canonicalize(const char* path) { return discovery_realpath(path, nullptr); }

ssize_t discovery_getxattr(const char* path, const char* name, void* value, size_t size) {
  const auto ask = [&](const char* real) { return next::getxattr(real, name, value, size); };
  return route(path, ask, lacks_attribute);
}

ssize_t discovery_lgetxattr(const char* path, const char* name, void* value, size_t size) {
  const auto ask = [&](const char* real) { return next::lgetxattr(real, name, value, size); };
  return route(path, ask, lacks_attribute);
}

ssize_t discovery_listxattr(const char* path, char* names, size_t size) {
  const auto ask = [&](const char* real) { return next::listxattr(real, names, size); };
  return route(path, ask, lists_no_attributes);
}

ssize_t discovery_llistxattr(const char* path, char* names, size_t size) {
  const auto ask = [&](const char* real) { return next::llistxattr(real, names, size); };
  return route(path, ask, lists_no_attributes);
}

}  // extern "C"

FARWIRE_EXPORT(stat, stat);
FARWIRE_EXPORT(stat, stat64);
FARWIRE_EXPORT(lstat, lstat);
FARWIRE_EXPORT(lstat, lstat64);
FARWIRE_EXPORT(fstat, fstat);
FARWIRE_EXPORT(fstat, fstat64);
FARWIRE_EXPORT(fstatat, fstatat);
FARWIRE_EXPORT(fstatat, fstatat64);
FARWIRE_EXPORT(statx, statx);
FARWIRE_EXPORT(xstat, __xstat);
FARWIRE_EXPORT(xstat, __xstat64);
FARWIRE_EXPORT(lxstat, __lxstat);
FARWIRE_EXPORT(lxstat, __lxstat64);
FARWIRE_EXPORT(fxstat, __fxstat);
FARWIRE_EXPORT(fxstat, __fxstat64);
FARWIRE_EXPORT(fxstatat, __fxstatat);
FARWIRE_EXPORT(fxstatat, __fxstatat64);
FARWIRE_EXPORT(access, access);
FARWIRE_EXPORT(euidaccess, euidaccess);
FARWIRE_EXPORT(euidaccess, eaccess);
FARWIRE_EXPORT(faccessat, faccessat);
FARWIRE_EXPORT(readlink, readlink);
FARWIRE_EXPORT(readlinkat, readlinkat);
FARWIRE_EXPORT(realpath, realpath);
FARWIRE_EXPORT(realpath_checked, __realpath_chk);
FARWIRE_EXPORT(canonicalize, canonicalize_file_name);
FARWIRE_EXPORT(getxattr, getxattr);
FARWIRE_EXPORT(lgetxattr, lgetxattr);
FARWIRE_EXPORT(listxattr, listxattr);
FARWIRE_EXPORT(llistxattr, llistxattr);

}  // namespace farwire::discovery
