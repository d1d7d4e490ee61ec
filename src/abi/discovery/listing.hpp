#pragma once

#include <dirent.h>

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "abi/discovery/tree.hpp"

namespace farwire::discovery {

// What a program holds as a DIR for one of our directories, or for a real one that has our roots in
// it. It owns its descriptor once it has been made.
class Listing {
 public:
  // These two return null and set errno when they fail. Given no `fd`, this opens the node.
  static DIR* of_node(const Node& node, int fd = -1) noexcept;
  // Reads and closes `real`, the stream of the directory at `path`.
  static DIR* with_roots(std::string_view path, DIR* real) noexcept;

  // Null for a stream of the C library's, which starts with a descriptor where ours has a tag.
  static Listing* behind(DIR* stream) {
    int32_t start = 0;
    if (stream != nullptr) std::memcpy(&start, stream, sizeof start);
    return start == tag ? reinterpret_cast<Listing*>(stream) : nullptr;
  }

  dirent* read() { return position_ < entries_.size() ? &entries_[position_++] : nullptr; }
  long tell() const { return static_cast<long>(position_); }
  void seek(long position) { position_ = position; }
  size_t size() const { return entries_.size(); }
  int fd() const { return fd_; }
  // Destroys the listing, as closedir does.
  int close();

 private:
  static constexpr int32_t tag = -4791;

  void add(std::string_view name, ino_t inode, unsigned char type);

  [[maybe_unused]] int32_t tag_ = tag;
  int fd_ = -1;
  size_t position_ = 0;
  std::vector<dirent> entries_;
};

}  // namespace farwire::discovery
