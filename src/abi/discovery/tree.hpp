#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "util/error.hpp"

namespace farwire::discovery {

// Everything at or under these paths is ours, and hides what the kernel has there.
inline constexpr auto roots =
    std::to_array<std::string_view>({"/dev/infiniband", "/sys/class/infiniband",
                                     "/sys/class/infiniband_mad", "/sys/class/infiniband_verbs"});

// Names a node in every process, since it follows from the path alone. Never 0.
enum class Inode : uint32_t {};
Inode inode_of(std::string_view path);

std::string_view parent_of(std::string_view path);
std::string_view name_of(std::string_view path);

struct Node {
  enum class Content : uint8_t {
    fixed,
    counter,     // Its text is found when it is opened.
    unreadable,  // As with Linux, it opens, and a read fails with EINVAL.
  };

  std::string path;
  mode_t mode;
  std::string text;  // Of a regular file.
  dev_t device;      // Of a character device.
  Content content = Content::fixed;

  bool is_directory() const { return S_ISDIR(mode); }
  struct stat status() const;
};

// The files by which the kernel would show our device, at one moment.
class Tree {
 public:
  // From the settings and the network as they are now, which is how verbs would find them.
  static Result<Tree> read();

  const Node* find(std::string_view path) const;
  const Node* find(Inode inode) const;
  std::vector<const Node*> children_of(std::string_view path) const;

  // Each also adds the directories that lead to it.
  void add_directory(const std::string& path);
  void add_file(const std::string& path, std::string_view line,
                Node::Content content = Node::Content::fixed);
  void add_device(const std::string& path, dev_t device);

 private:
  void add(Node node);

  std::map<std::string, Node, std::less<>> nodes_;
};

}  // namespace farwire::discovery
