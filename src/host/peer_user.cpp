#include "host/peer_user.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <charconv>
#include <csignal>
#include <cstring>
#include <optional>

#include "host/blocked_signals.hpp"
#include "host/text_file.hpp"
#include "util/cancellation.hpp"
#include "util/descriptor.hpp"
#include "util/old_headers.hpp"

// glibc's other name for clone, which ThreadSanitizer does not take for a fork.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" int __clone(int (*body)(void*), void* stack, int flags, void* argument, ...);

namespace farwire::host {
namespace {

uid_t overflow_uid() {
  constexpr uid_t unread = -1, usual = 65534;
  static std::atomic<uid_t> known = unread;
  uid_t uid = known;
  if (uid != unread) return uid;
  const Descriptor file(open("/proc/sys/kernel/overflowuid", O_RDONLY | O_CLOEXEC));
  std::array<char, 16> text{};
  if (!file || read(file.get(), text.data(), text.size()) <= 0 ||
      std::from_chars(text.data(), text.data() + text.size(), uid).ec != std::errc{}) {
    return usual;
  }
  return known = uid;
}

// That one maps every user. A kernel without user namespaces has no file for it.
bool is_in_initial_user_namespace() {
  constexpr ino_t initial = 0xeffffffd;
  struct stat status {};
  if (stat("/proc/self/ns/user", &status) == 0) return status.st_ino == initial;
  return errno == ENOENT && stat("/proc/self/ns", &status) == 0;
}

// The kernel decides who may send a signal by the users themselves, not by their numbers here.
PeerUser judge_by_signal(pid_t pid) {
  if (pid == 0) return PeerUser::unknown;
  if (kill(pid, 0) == 0) return PeerUser::same;
  return errno == EPERM ? PeerUser::other : PeerUser::unknown;
}

enum class PeerLife { alive, ended, untold };

// Once the peer has ended, its pid may be anybody's. Linux tells from 6.5 on.
PeerLife life_of_peer(int socket) {
  int fd = -1;
  socklen_t size = sizeof fd;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &fd, &size) != 0) {
    const bool cannot_tell = errno == ENOPROTOOPT || errno == EMFILE || errno == ENFILE;
    return cannot_tell ? PeerLife::untold : PeerLife::ended;
  }
  const Descriptor process(fd);
  pollfd end{.fd = fd, .events = POLLIN};
  return TEMP_FAILURE_RETRY(poll(&end, 1, 0)) == 0 ? PeerLife::alive : PeerLife::ended;
}

struct Inquiry {
  int socket;
  uid_t alias;
  std::array<char, 32> uid_map{};
  size_t uid_map_size = 0;
};

// It runs on its parent's memory, so it calls nothing that a program or a sanitizer hooks.
__attribute__((no_sanitize("address", "thread"))) int inquire(void* argument) {
  const auto& inquiry = *static_cast<const Inquiry*>(argument);
  const long map = syscall(SYS_openat, AT_FDCWD, "/proc/self/uid_map", O_WRONLY);
  ucred peer{};
  socklen_t size = sizeof peer;
  PeerUser verdict = PeerUser::unknown;
  if (map >= 0 && syscall(SYS_write, map, &inquiry.uid_map, inquiry.uid_map_size) > 0 &&
      syscall(SYS_getsockopt, inquiry.socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) {
    verdict = peer.uid == inquiry.alias ? PeerUser::same : PeerUser::other;
  }
  return static_cast<int>(verdict);
}

// A child looks at the socket from a new user namespace, in which our user alone has another
// number. That needs no process at the other end. The child raises no SIGCHLD, and the program's
// wait() does not see it.
PeerUser judge_from_new_namespace(int socket, uid_t own) {
  Inquiry inquiry{.socket = socket, .alias = own ^ 1};
  auto& map = inquiry.uid_map;
  inquiry.uid_map_size =
      fmt::format_to_n(map.data(), map.size(), "{} {} 1", inquiry.alias, own).size;
  alignas(16) std::array<std::byte, 16 * 1024> stack;
  const BlockedSignals blocked;
  const pid_t child = __clone(inquire, stack.data() + stack.size(),
                              CLONE_NEWUSER | CLONE_VM | CLONE_VFORK, &inquiry);
  int status = 0;
  if (child < 0 || waitpid(child, &status, __WALL) != child || !WIFEXITED(status)) {
    return PeerUser::unknown;
  }
  return static_cast<PeerUser>(WEXITSTATUS(status));
}

// The effective one, from the line "Uid: REAL EFFECTIVE ...".
std::optional<uid_t> present_uid_of(pid_t pid) {
  std::array<char, 512> text{};
  fmt::format_to(text.data(), "/proc/{}/status", pid);
  const Descriptor file(open(text.data(), O_RDONLY | O_CLOEXEC));
  if (!file || read(file.get(), text.data(), text.size() - 1) <= 0) return std::nullopt;
  const char* line = std::strstr(text.data(), "\nUid:\t");
  const char* field = line != nullptr ? std::strchr(line + std::strlen("\nUid:\t"), '\t') : nullptr;
  uid_t uid = 0;
  if (field == nullptr || std::from_chars(field + 1, &text.back(), uid).ec != std::errc{}) {
    return std::nullopt;
  }
  return uid;
}

PeerUser user_of_peer(int socket, const ucred& peer) {
  if (peer.uid != geteuid()) return PeerUser::other;
  const NoCancellation no_cancellation;
  if (peer.uid != overflow_uid() || is_in_initial_user_namespace()) return PeerUser::same;

  // In this order, a peer that is alive had its pid when it was asked for.
  const PeerUser by_signal = judge_by_signal(peer.pid);
  const PeerLife life = life_of_peer(socket);
  if (life == PeerLife::alive && by_signal != PeerUser::unknown) return by_signal;
  const PeerUser by_namespace = judge_from_new_namespace(socket, peer.uid);
  return by_namespace == PeerUser::unknown && life == PeerLife::untold ? by_signal : by_namespace;
}

}  // namespace

PeerUser user_of_listener(int socket, ucred& peer) {
  const NoCancellation no_cancellation;
  if (peer.uid == 0 && peer.pid != 0 && is_proc_ours() && life_of_peer(socket) != PeerLife::ended) {
    peer.uid = present_uid_of(peer.pid).value_or(0);
  }
  return user_of_peer(socket, peer);
}

PeerUser user_of_caller(int socket, const ucred& peer) {
  return peer.uid == 0 ? PeerUser::same : user_of_peer(socket, peer);
}

}  // namespace farwire::host
