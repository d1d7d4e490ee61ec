#include "abi/discovery/location.hpp"

#include <algorithm>
#include <array>
#include <climits>

#include "abi/discovery/next.hpp"
#include "abi/discovery/stand_in.hpp"

namespace farwire::discovery {
namespace {

// Follows a path by its spelling. It reads the tree only if the path gets there.
class Walk {
 public:
  void start_at(Inode inode) {
    if (!read_tree()) return;
    arrive(tree_->find(inode));
    if (node_ != nullptr) path_ = node_->path;
  }

  void follow(std::string_view path) {
    for (size_t begin = 0; error_ == 0 && begin <= path.size();) {
      const size_t end = std::min(path.find('/', begin), path.size());
      step(path.substr(begin, end - begin));
      begin = end + 1;
    }
  }

  Location end() const {
    if (error_ != 0) return {.error = error_};
    if (node_ != nullptr) return {.node = *node_};
    if (!tree_) return {};
    return {.way_out = path_.empty() ? "/" : path_};
  }

 private:
  bool read_tree() {
    if (tree_) return true;
    auto tree = Tree::read();
    if (tree) {
      tree_ = std::move(*tree);
    } else {
      error_ = tree.error().code;
    }
    return tree_.has_value();
  }

  void arrive(const Node* node) {
    node_ = node;
    if (node_ == nullptr) error_ = ENOENT;
  }

  void step(std::string_view name) {
    if (node_ != nullptr && !node_->is_directory()) {
      error_ = ENOTDIR;
    } else if (name == "..") {
      path_.resize(parent_of(path_).size());
      if (node_ != nullptr) node_ = tree_->find(path_);
    } else if (!name.empty() && name != ".") {
      path_.append("/").append(name);
      const bool inside = node_ != nullptr || std::ranges::count(roots, path_) != 0;
      if (inside && read_tree()) arrive(tree_->find(path_));
    }
  }

  std::optional<Tree> tree_;
  std::string path_;  // Empty for "/".
  const Node* node_ = nullptr;
  int error_ = 0;
};

// Empty if the kernel will not say.
std::string real_path_of(int directory) {
  std::string path(PATH_MAX, '\0');
  if (directory == AT_FDCWD) {
    return next::getcwd(path.data(), path.size()) != nullptr ? path.c_str() : "";
  }
  const std::string link = "/proc/self/fd/" + std::to_string(directory);
  path.resize(std::max<ssize_t>(next::readlink(link.c_str(), path.data(), path.size()), 0));
  return path;
}

template <class Body>
Location guarded(Body body) noexcept {
  const int saved = errno;
  Location location;
  try {
    location = body();
  } catch (const std::exception&) {
    location.error = ENOMEM;
  }
  errno = saved;
  return location;
}

}  // namespace

Location locate(int directory, const char* path) noexcept {
  return guarded([&] {
    Walk walk;
    if (path[0] != '/') {
      if (const auto inode = directory == AT_FDCWD ? current_inode() : inode_behind(directory)) {
        walk.start_at(*inode);
      } else {
        const std::string start = real_path_of(directory);
        if (!start.starts_with('/')) return Location{};
        walk.follow(start);
      }
    }
    walk.follow(path);
    return walk.end();
  });
}

Location locate(Inode inode) noexcept {
  return guarded([&] {
    Walk walk;
    walk.start_at(inode);
    return walk.end();
  });
}

}  // namespace farwire::discovery
