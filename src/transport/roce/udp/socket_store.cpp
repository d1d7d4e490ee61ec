#include "transport/roce/udp/socket_store.hpp"

#include <sys/socket.h>

#include <cstring>

namespace farwire::roce {
namespace {

// The sockets, then both ends of the next store.
using Numbers = std::array<int, SocketStore::capacity + 2>;

struct Message {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Numbers))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

}  // namespace

Result<SocketStore> SocketStore::make() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return fail_errno("cannot create a socket pair");
  }
  return SocketStore{Descriptor(ends[0]), Descriptor(ends[1])};
}

Result<> SocketStore::stock(Family family) const {
  std::array<Descriptor, capacity> sockets;
  Numbers numbers{};
  for (size_t index = 0; index < capacity; ++index) {
    auto socket = make_receiving_socket(family);
    if (!socket) return pass_on(socket);
    sockets[index] = std::move(*socket);
    numbers[index] = sockets[index].get();
  }
  auto next = make();
  if (!next) return pass_on(next);
  numbers[capacity] = next->reader.get();
  numbers[capacity + 1] = next->writer.get();

  Message message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof numbers);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), numbers.data(), sizeof numbers);
  if (sendmsg(writer.get(), &message.header, MSG_NOSIGNAL) < 0 && errno != EPIPE) {
    if (errno != ETOOMANYREFS) return fail_errno("cannot park the sockets of the UDP port");
    return fail(EMFILE,
                "this user has too many descriptors in flight to share the UDP port; "
                "raise ulimit -n");
  }
  // A rival's message would never be seen, but would count as descriptors in flight.
  shutdown(writer.get(), SHUT_WR);
  return {};
}

Result<SocketStore::Contents> SocketStore::look() const {
  Message message;
  if (recvmsg(reader.get(), &message.header, MSG_PEEK | MSG_CMSG_CLOEXEC) < 0) {
    return fail_errno("cannot fetch the sockets of the UDP port");
  }
  Numbers numbers{};
  numbers.fill(-1);
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header)) {
    std::memcpy(numbers.data(), CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
  }
  Contents contents{.next = {Descriptor(numbers[capacity]), Descriptor(numbers[capacity + 1])}};
  for (size_t index = 0; index < capacity; ++index) {
    contents.sockets[index] = Descriptor(numbers[index]);
  }
  if (!contents.next.writer) {
    return fail(EMFILE, "too many files are open to share the UDP port; raise ulimit -n");
  }
  return contents;
}

}  // namespace farwire::roce
