#include "abi/discovery/stand_in.hpp"

#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <array>
#include <atomic>
#include <cstring>

#include "abi/discovery/next.hpp"
#include "abi/discovery/port_counters.hpp"
#include "abi/discovery/route.hpp"

namespace farwire::discovery {
namespace {

constexpr const char* stand_in_directory = "/proc/driver";

// Counts only while the kernel's directory is the stand-in. So leaving needs no record, and the
// child of a vfork, which shares this word, cannot move its parent.
constinit std::atomic<Inode> entered{};

[[gnu::constructor]] void inherit_working_directory() {
  const char* path = std::getenv("PWD");
  if (path == nullptr) return;
  for (const std::string_view root : roots) {
    if (std::string_view(path).starts_with(root)) entered = inode_of(path);
  }
}

bool fill(int fd, const Node& node) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && node.text.size() > limit.rlim_cur) {
    errno = EFBIG;  // Writing would raise SIGXFSZ.
    return false;
  }
  const timespec mark{static_cast<time_t>(inode_of(node.path)), stand_in_nanoseconds};
  const std::array times{mark, mark};
  return pwrite(fd, node.text.data(), node.text.size(), 0) >= 0 &&
         fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) == 0 &&
         futimens(fd, times.data()) == 0;
}

int open_counter(const Node& node, int flags) try {
  return open_node({node.path, node.mode, std::to_string(read_port_counter(node.path)) + "\n"},
                   flags);
} catch (const std::exception&) {
  return refuse(ENOMEM);
}

}  // namespace

int open_node(const Node& node, int flags) {
  if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) return refuse(EEXIST);
  if ((flags & O_DIRECTORY) != 0 && !node.is_directory()) return refuse(ENOTDIR);
  if (S_ISCHR(node.mode)) return next::open("/dev/null", flags & ~O_CREAT);
  if ((flags & O_ACCMODE) != O_RDONLY) return refuse(node.is_directory() ? EISDIR : EACCES);
  if (node.content == Node::Content::unreadable) return epoll_create1(flags & O_CLOEXEC);
  if (node.content == Node::Content::counter) return open_counter(node, flags);

  const int fd = memfd_create("farwire-discovery",
                              MFD_ALLOW_SEALING | ((flags & O_CLOEXEC) != 0 ? MFD_CLOEXEC : 0));
  if (fd < 0 || fill(fd, node)) return fd;
  const int code = errno;
  close(fd);
  return refuse(code);
}

std::optional<Inode> inode_behind(int fd) {
  const int saved = errno;
  struct stat status {};
  const bool ours = next::fstat(fd, &status) == 0 && is_stand_in(status);
  errno = saved;
  if (!ours) return std::nullopt;
  return inode_marked_in(status);
}

int enter(const Node& node) {
  if (!node.is_directory()) return refuse(ENOTDIR);
  if (next::chdir(stand_in_directory) != 0) return -1;
  entered = inode_of(node.path);
  return 0;
}

bool may_have_entered() { return entered.load(std::memory_order_relaxed) != Inode{}; }

std::optional<Inode> current_inode() {
  if (!may_have_entered()) return std::nullopt;
  const int saved = errno;
  std::array<char, 32> path{};
  const bool there = next::getcwd(path.data(), path.size()) != nullptr &&
                     std::strcmp(path.data(), stand_in_directory) == 0;
  errno = saved;
  if (!there) return std::nullopt;
  return entered.load();
}

}  // namespace farwire::discovery
