#include "host/netlink.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include <vector>

#include "base/cancellation.hpp"
#include "base/descriptor.hpp"

namespace farwire::host::netlink {
namespace {

constexpr std::string_view action = "cannot ask the kernel about the network";
// The kernel fills no datagram of a dump beyond this.
constexpr size_t largest_datagram = 32768;

Bytes after(Bytes bytes, size_t length) {
  return bytes.subspan(std::min<size_t>(NLMSG_ALIGN(length), bytes.size()));
}

Result<> ask(const Descriptor& socket, uint16_t request, uint8_t family, size_t header_size) {
  // Every table's header starts with the family, and a link's is the longest.
  struct {
    nlmsghdr head;
    ifinfomsg body;
  } message{};
  message.head.nlmsg_len = static_cast<uint32_t>(NLMSG_LENGTH(header_size));
  message.head.nlmsg_type = request;
  message.head.nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP;
  message.body.ifi_family = family;
  if (TEMP_FAILURE_RETRY(send(socket.get(), &message, message.head.nlmsg_len, 0)) < 0) {
    return fail_errno(action);
  }
  return {};
}

}  // namespace

Bytes Row::attribute(uint16_t type) const {
  for (Bytes rest = after(bytes_, header_size_); rest.size() >= sizeof(rtattr);) {
    const auto head = load<rtattr>(rest);
    if (head.rta_len < sizeof head || head.rta_len > rest.size()) break;
    if (head.rta_type == type) return rest.first(head.rta_len).subspan(sizeof head);
    rest = after(rest, head.rta_len);
  }
  return {};
}

Result<> dump(uint16_t request, uint8_t family, size_t header_size,
              const std::function<Then(const Row&)>& visit) {
  const NoCancellation no_cancellation;
  auto channel =
      Descriptor::from(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), action);
  if (!channel) return pass_on(channel);
  if (auto asked = ask(*channel, request, family, header_size); !asked) return asked;

  std::vector<std::byte> buffer(largest_datagram);
  for (;;) {
    const ssize_t size = TEMP_FAILURE_RETRY(recv(channel->get(), buffer.data(), buffer.size(), 0));
    if (size < 0) return fail_errno(action);
    Bytes rest = Bytes(buffer).first(size);
    do {
      const auto head = load<nlmsghdr>(rest);
      if (head.nlmsg_len < sizeof head || head.nlmsg_len > rest.size()) {
        return fail(EPROTO, "{}: its answer is cut short", action);
      }
      const Bytes body = rest.first(head.nlmsg_len).subspan(sizeof head);
      if (head.nlmsg_type == NLMSG_DONE) return {};
      if (head.nlmsg_type == NLMSG_ERROR) {
        errno = -load<nlmsgerr>(body).error;
        return fail_errno(action);
      }
      if (visit(Row(body, header_size)) == Then::stop) return {};
      rest = after(rest, head.nlmsg_len);
    } while (!rest.empty());
  }
}

}  // namespace farwire::host::netlink
