#include "abi/discovery/listing.hpp"

#include <algorithm>
#include <memory>

#include "abi/discovery/next.hpp"
#include "abi/discovery/route.hpp"

namespace farwire::discovery {
namespace {

ino_t number_of(std::string_view path) { return static_cast<ino_t>(inode_of(path)); }

}  // namespace

DIR* Listing::of_node(const Node& node, int fd) noexcept try {
  if (!node.is_directory()) return refuse<DIR*>(ENOTDIR);
  const auto tree = Tree::read();
  if (!tree) return refuse<DIR*>(tree.error().code);
  auto listing = std::make_unique<Listing>();
  listing->add(".", number_of(node.path), DT_DIR);
  listing->add("..", number_of(parent_of(node.path)), DT_DIR);
  for (const Node* child : tree->children_of(node.path)) {
    listing->add(name_of(child->path), number_of(child->path),
                 static_cast<unsigned char>(IFTODT(child->mode)));
  }
  listing->fd_ = fd >= 0 ? fd : open_node(node, O_RDONLY | O_CLOEXEC);
  return listing->fd_ < 0 ? nullptr : reinterpret_cast<DIR*>(listing.release());
} catch (const std::exception&) {
  return refuse<DIR*>(ENOMEM);
}

DIR* Listing::with_roots(std::string_view path, DIR* real) noexcept try {
  const auto close_real = [](DIR* stream) { next::closedir(stream); };
  const std::unique_ptr<DIR, decltype(close_real)> owner(real);
  auto listing = std::make_unique<Listing>();
  while (const dirent* entry = next::readdir(real)) {
    const std::string entry_path = std::string(path).append("/").append(entry->d_name);
    if (std::ranges::count(roots, entry_path) != 0) continue;
    listing->add(entry->d_name, entry->d_ino, entry->d_type);
  }
  for (const std::string_view root : roots) {
    if (parent_of(root) == path) listing->add(name_of(root), number_of(root), DT_DIR);
  }
  listing->fd_ = fcntl(next::dirfd(real), F_DUPFD_CLOEXEC, 0);
  return listing->fd_ < 0 ? nullptr : reinterpret_cast<DIR*>(listing.release());
} catch (const std::exception&) {
  return refuse<DIR*>(ENOMEM);
}

int Listing::close() {
  const NoCancellation no_cancellation;
  const std::unique_ptr<Listing> self(this);
  return ::close(fd_);
}

void Listing::add(std::string_view name, ino_t inode, unsigned char type) {
  dirent& entry = entries_.emplace_back();
  entry.d_ino = inode;
  entry.d_off = static_cast<off_t>(entries_.size());
  entry.d_reclen = sizeof entry;
  entry.d_type = type;
  name.copy(entry.d_name, sizeof entry.d_name - 1);
}

}  // namespace farwire::discovery
