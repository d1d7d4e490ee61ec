#include "host/netlink.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include <vector>

#include "util/cancellation.hpp"
#include "util/descriptor.hpp"

namespace farwire::host::netlink {
namespace {

constexpr std::string_view action = "cannot ask the kernel about the network";
// The kernel fills no datagram of a dump beyond this.
constexpr size_t largest_datagram = 32768;

Bytes after(Bytes bytes, size_t length) {
  return bytes.subspan(std::min<size_t>(NLMSG_ALIGN(length), bytes.size()));
}

Result<Descriptor> send_request(uint16_t request, uint16_t flags, Bytes body) {
  auto channel =
      Descriptor::from(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), action);
  if (!channel) return channel;
  const nlmsghdr head{.nlmsg_len = static_cast<uint32_t>(NLMSG_LENGTH(body.size())),
                      .nlmsg_type = request,
                      .nlmsg_flags = static_cast<uint16_t>(NLM_F_REQUEST | flags)};
  std::vector<std::byte> message(head.nlmsg_len);
  std::memcpy(message.data(), &head, sizeof head);
  std::ranges::copy(body, message.begin() + sizeof head);
  if (TEMP_FAILURE_RETRY(send(channel->get(), message.data(), message.size(), 0)) < 0) {
    return fail_errno(action);
  }
  return channel;
}

Result<> read_rows(const Descriptor& channel, size_t header_size,
                   const std::function<Then(const Row&)>& visit) {
  std::vector<std::byte> buffer(largest_datagram);
  for (;;) {
    const ssize_t size = TEMP_FAILURE_RETRY(recv(channel.get(), buffer.data(), buffer.size(), 0));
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
  // Every table's header starts with the family.
  std::vector<std::byte> header(header_size);
  header.front() = std::byte{family};
  auto channel = send_request(request, NLM_F_DUMP, header);
  if (!channel) return pass_on(channel);
  return read_rows(*channel, header_size, visit);
}

void Question::append(Bytes bytes) {
  body_.insert(body_.end(), bytes.begin(), bytes.end());
  body_.resize(NLMSG_ALIGN(body_.size()));
}

void Question::add(uint16_t type, Bytes value) {
  const rtattr head{static_cast<uint16_t>(RTA_LENGTH(value.size())), type};
  append(std::as_bytes(std::span(&head, 1)));
  append(value);
}

Result<> Question::ask(const std::function<void(const Row&)>& visit) const {
  const NoCancellation no_cancellation;
  auto channel = send_request(request_, 0, body_);
  if (!channel) return pass_on(channel);
  return read_rows(*channel, header_size_, [&](const Row& row) {
    visit(row);
    return Then::stop;
  });
}

}  // namespace farwire::host::netlink
