// Preloaded, this caps socket buffers as most machines do. The real cap, net.core.rmem_max and
// wmem_max, holds for the whole machine, so a benchmark must not change it.
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

extern "C" [[gnu::visibility("default")]] int setsockopt(int fd, int level, int optname,
                                                         const void* optval,
                                                         socklen_t optlen) noexcept {
  constexpr unsigned usual_cap = 208 * 1024;
  if (level == SOL_SOCKET && (optname == SO_RCVBUFFORCE || optname == SO_SNDBUFFORCE)) {
    errno = EPERM;
    return -1;
  }
  unsigned size = 0;
  if (level == SOL_SOCKET && (optname == SO_RCVBUF || optname == SO_SNDBUF) &&
      optlen == sizeof size) {
    std::memcpy(&size, optval, sizeof size);
    size = std::min(size, usual_cap);
    optval = &size;
  }
  return static_cast<int>(syscall(SYS_setsockopt, fd, level, optname, optval, optlen));
}
