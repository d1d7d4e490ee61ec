#include "transport/roce/udp/borrow.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "util/old_headers.hpp"

namespace farwire::roce {
namespace {

bool has_name(const Descriptor& socket, std::string_view name) {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  return getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
         address.sun_family == AF_UNIX &&
         size == offsetof(sockaddr_un, sun_path) + 1 + name.size() && address.sun_path[0] == 0 &&
         std::string_view(&address.sun_path[1], name.size()) == name;
}

bool listens(const Descriptor& socket) {
  int value = 0;
  socklen_t size = sizeof value;
  getsockopt(socket.get(), SOL_SOCKET, SO_ACCEPTCONN, &value, &size);
  return value != 0;
}

}  // namespace

Descriptor borrow_socket(pid_t holder, std::string_view name, bool is_listener) {
  namespace fs = std::filesystem;
  const Descriptor process(static_cast<int>(syscall(SYS_pidfd_open, holder, 0)));
  if (!process) return {};
  std::error_code error;
  for (fs::directory_iterator entry(fmt::format("/proc/{}/fd", holder), error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    // Closing a copy of a file would drop the program's own locks on it.
    if (std::error_code gone; !fs::read_symlink(*entry, gone).string().starts_with("socket:")) {
      continue;
    }
    const long number = std::strtol(entry->path().filename().c_str(), nullptr, 10);
    Descriptor copy(static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), number, 0)));
    if (!copy && errno != EBADF) break;
    if (copy && has_name(copy, name) && listens(copy) == is_listener) return copy;
  }
  return {};
}

}  // namespace farwire::roce
