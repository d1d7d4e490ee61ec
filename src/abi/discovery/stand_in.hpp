#pragma once

#include <sys/stat.h>

#include <ctime>
#include <optional>

#include "abi/discovery/tree.hpp"

// What the kernel holds for a program that has one of our nodes open, or is in one of our
// directories. Nothing is written to any file system, so nothing can be left behind.
namespace farwire::discovery {

// As open(2). A file or directory is a memfd whose modification time names the node, so it stays
// recognisable through dup, fork and exec. A device is /dev/null.
int open_node(const Node& node, int flags);

inline constexpr long stand_in_nanoseconds = 479'147'914;

inline bool is_stand_in(const struct stat& status) {
  return status.st_nlink == 0 && status.st_mtim.tv_nsec == stand_in_nanoseconds;
}
inline bool is_stand_in(const struct statx& status) {
  return status.stx_nlink == 0 && status.stx_mtime.tv_nsec == stand_in_nanoseconds;
}
inline Inode inode_marked_in(const struct stat& status) {
  return static_cast<Inode>(status.st_mtim.tv_sec);
}
inline Inode inode_marked_in(const struct statx& status) {
  return static_cast<Inode>(status.stx_mtime.tv_sec);
}

// The node that a descriptor stands in for, if it does.
std::optional<Inode> inode_behind(int fd);

// As chdir(2). The kernel's working directory becomes a fixed one that nobody has a use for, and we
// remember the node. A new program learns it from PWD.
int enter(const Node& node);

// Whether current_inode() is worth asking.
bool may_have_entered();
std::optional<Inode> current_inode();

}  // namespace farwire::discovery
