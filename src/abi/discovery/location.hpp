#pragma once

#include <optional>
#include <string>

#include "abi/discovery/tree.hpp"

namespace farwire::discovery {

// Where a path leads. With nothing set, it never touches our tree.
struct Location {
  std::optional<Node> node;
  std::string way_out;  // The real path, for one that enters our tree and leaves it by "..".
  int error = 0;
};

// Follows `path` from `directory`, as the *at calls do. These leave errno alone.
Location locate(int directory, const char* path) noexcept;
Location locate(Inode inode) noexcept;

}  // namespace farwire::discovery
