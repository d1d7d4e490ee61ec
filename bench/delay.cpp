// A link with a delay, for kernels without netem: bench-delay INTERFACE MICROSECONDS. It makes the
// interface here and in FAR_NAMESPACE, and relays their frames until it is killed.
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "process.hpp"

namespace bench {
namespace {

int open_tap(Side side, std::string_view name) {
  enter_network(side);
  const int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  require(tap >= 0, "open /dev/net/tun");
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  require(ioctl(tap, TUNSETIFF, &request) == 0, "TUNSETIFF");
  // A batch of segments then passes as one frame, as on a veth. That takes Linux 6.2 for UDP.
  constexpr unsigned udp_segmentation = 0x20 | 0x40;
  require(ioctl(tap, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | udp_segmentation) == 0,
          "TUNSETOFFLOAD");
  return tap;
}

[[noreturn]] void relay(std::string_view name, double delay) {
  struct Frame {
    double due;
    int to;
    std::vector<std::byte> bytes;
  };
  std::array<pollfd, 2> taps{
      {{open_tap(Side::client, name), POLLIN}, {open_tap(Side::server, name), POLLIN}}};
  prctl(PR_SET_TIMERSLACK, 1);
  std::fputs("ready\n", stderr);
  std::deque<Frame> frames;
  std::vector<std::byte> buffer(size_t{128} << 10);
  for (;;) {
    const double left = frames.empty() ? 0.5 : std::max(frames.front().due - wall_seconds(), 0.0);
    const timespec timeout{.tv_nsec = static_cast<long>(left * 1e9)};
    ppoll(taps.data(), taps.size(), &timeout, nullptr);
    for (size_t side = 0; side < taps.size(); ++side) {
      const ssize_t size = read(taps[side].fd, buffer.data(), buffer.size());
      if (size <= 0) continue;
      frames.push_back(
          {wall_seconds() + delay, taps[1 - side].fd, {buffer.begin(), buffer.begin() + size}});
    }
    for (; !frames.empty() && frames.front().due <= wall_seconds(); frames.pop_front()) {
      const Frame& frame = frames.front();
      // EIO while the other end is not up yet.
      require(write(frame.to, frame.bytes.data(), frame.bytes.size()) > 0 || errno == EIO, "write");
    }
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const double microseconds = argc == 3 ? std::strtod(argv[2], nullptr) : 0;
  if (microseconds <= 0 || microseconds > 5e5 || std::getenv("FAR_NAMESPACE") == nullptr) {
    std::fputs("usage: FAR_NAMESPACE=FILE bench-delay INTERFACE MICROSECONDS\n", stderr);
    return 2;
  }
  bench::relay(argv[1], microseconds / 1e6);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
