#include "host/udp_obstacles.hpp"

#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "settings/settings.hpp"
#include "util/cancellation.hpp"
#include "util/descriptor.hpp"

namespace farwire::host {

std::string adapter_in_the_way(std::string_view interface, uint16_t udp_port) {
  const std::string folder = fmt::format("/sys/class/net/{}/device/infiniband", interface);
  if (udp_port != standard_udp_port || access(folder.c_str(), F_OK) != 0) return {};
  return fmt::format(
      "{} belongs to an RDMA adapter, whose driver may take the packets for UDP port {}; give "
      "every host another --udp-port",
      interface, udp_port);
}

std::string steering_fault() {
  const NoCancellation no_cancellation;
  const auto make = [] { return Descriptor(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)); };
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const std::array pair{make(), make()};
  for (const Descriptor& member : pair) {
    const int on = 1;
    setsockopt(member.get(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
    if (bind(member.get(), name, size) != 0 || getsockname(member.get(), name, &size) != 0)
      return {};
  }

  // Without the program, each source port has an even chance of going to the first socket.
  constexpr int tries = 24;
  static sock_filter choose_second = BPF_STMT(BPF_RET | BPF_K, 1);
  static const sock_fprog program{1, &choose_second};  // Valgrind checks its padding too.
  const bool is_attached = setsockopt(pair[0].get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
                                      sizeof program) == 0;
  for (int count = 0; count < tries; ++count) sendto(make().get(), "", 1, 0, name, size);
  if (is_attached && recv(pair[0].get(), nullptr, 0, MSG_DONTWAIT) < 0) return {};
  return "this kernel or sandbox, such as gVisor, ignores the program that steers a UDP port's "
         "packets; use --wire iwarp or shm";
}

}  // namespace farwire::host
