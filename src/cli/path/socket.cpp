#include "cli/path/socket.hpp"

#include <fmt/format.h>
#include <linux/errqueue.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "cli/probes.hpp"

namespace farwire::cli::path {
namespace {

using host::IpAddress;
using host::SocketAddress;

// The ancillary data of one sendmsg or recvmsg: cmsg(3).
class Control {
 public:
  explicit Control(msghdr& header) : header_(header) {
    header.msg_control = bytes_.data();
    header.msg_controllen = bytes_.size();
  }

  template <class Value>
  void set(int level, int type, const Value& value) {
    const cmsghdr item{CMSG_LEN(sizeof value), level, type};
    std::memcpy(bytes_.data(), &item, sizeof item);
    std::memcpy(&bytes_[CMSG_LEN(0)], &value, sizeof value);
    header_.msg_controllen = CMSG_SPACE(sizeof value);
  }

  template <class Value>
  std::optional<Value> find(int level, int type) const {
    for (cmsghdr* item = CMSG_FIRSTHDR(&header_); item != nullptr;
         item = CMSG_NXTHDR(&header_, item)) {
      if (item->cmsg_level != level || item->cmsg_type != type) continue;
      Value value{};
      std::memcpy(&value, CMSG_DATA(item), sizeof value);
      return value;
    }
    return std::nullopt;
  }

 private:
  msghdr& header_;
  alignas(cmsghdr) std::array<std::byte, 256> bytes_{};
};

Failure cannot_bind(uint16_t port) {
  if (errno != EADDRINUSE) return fail_errno(fmt::format("cannot bind UDP port {}", port));
  const auto owner = udp_port_owner(port);
  return fail(EADDRINUSE,
              "UDP port {} is in use{}, and the test needs it to itself; end the program that has "
              "it (`ss -ulpn` names it), or give both ends another --udp-port",
              port, owner ? fmt::format(" by uid {}", *owner) : "");
}

}  // namespace

Result<Socket> Socket::open(bool ipv4, uint16_t port) {
  auto descriptor = Descriptor::from(
      socket(ipv4 ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
      "cannot create a UDP socket");
  if (!descriptor) return pass_on(descriptor);
  Socket made(std::move(*descriptor), ipv4);
  if (auto configured = made.configure(); !configured) return pass_on(configured);

  const SocketAddress wanted = endpoint(IpAddress::wildcard(ipv4), port);
  sockaddr_storage storage = wanted.storage();
  socklen_t length = wanted.length();
  auto* name = reinterpret_cast<sockaddr*>(&storage);
  const int fd = made.descriptor_.get();
  if (bind(fd, name, length) != 0 || getsockname(fd, name, &length) != 0) return cannot_bind(port);
  made.port_ = SocketAddress::from(name).value_or(wanted).port;
  return made;
}

// PMTUDISC_PROBE ignores what the kernel has learnt of the path, which may be out of date.
Result<> Socket::configure() const {
  if (ipv4_) {
    return set(IPPROTO_IP, IP_PKTINFO, 1).and_then([&] {
      return set(IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
    });
  }
  return set(IPPROTO_IPV6, IPV6_V6ONLY, 1)
      .and_then([&] { return set(IPPROTO_IPV6, IPV6_RECVPKTINFO, 1); })
      .and_then([&] { return set(IPPROTO_IPV6, IPV6_DONTFRAG, 1); })
      .and_then([&] { return set(IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE); });
}

Result<> Socket::set(int level, int option, int value) const {
  if (setsockopt(descriptor_.get(), level, option, &value, sizeof value) == 0) return {};
  return fail_errno("cannot set up a UDP socket");
}

void Socket::wait(std::span<const Socket* const> sockets, Instant deadline) {
  std::vector<pollfd> watched;
  for (const Socket* socket : sockets) watched.push_back({socket->descriptor_.get(), POLLIN, 0});
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  poll(watched.data(), watched.size(), static_cast<int>(std::max(left, 0ms).count()));
}

Result<> Socket::send(const Message& message) const {
  std::vector<std::byte> bytes = message.emit();
  iovec payload{bytes.data(), bytes.size()};
  sockaddr_storage to = message.as_sent.to.storage();
  msghdr header{&to, message.as_sent.to.length(), &payload, 1};
  Control control(header);
  const auto& source = message.as_sent.from.ip.bytes;
  if (ipv4_) {
    in_pktinfo info{};
    std::memcpy(&info.ipi_spec_dst, &source[source.size() - sizeof(in_addr)], sizeof(in_addr));
    control.set(IPPROTO_IP, IP_PKTINFO, info);
  } else {
    in6_pktinfo info{.ipi6_ifindex = message.as_sent.to.scope};
    std::memcpy(&info.ipi6_addr, source.data(), source.size());
    control.set(IPPROTO_IPV6, IPV6_PKTINFO, info);
  }
  if (sendmsg(descriptor_.get(), &header, 0) < 0) return fail_errno("cannot send");
  return {};
}

std::optional<Arrival> Socket::receive() const {
  std::vector<std::byte> bytes(UINT16_MAX);
  iovec payload{bytes.data(), bytes.size()};
  sockaddr_storage storage{};
  msghdr header{&storage, sizeof storage, &payload, 1};
  Control control(header);
  const ssize_t size = recvmsg(descriptor_.get(), &header, 0);
  if (size < 0) return std::nullopt;

  std::optional<IpAddress> to;
  if (const auto info = control.find<in_pktinfo>(IPPROTO_IP, IP_PKTINFO)) {
    to = IpAddress::from(info->ipi_addr);
  } else if (const auto info6 = control.find<in6_pktinfo>(IPPROTO_IPV6, IPV6_PKTINFO)) {
    to = IpAddress::from(info6->ipi6_addr);
  }
  const auto from = SocketAddress::from(reinterpret_cast<const sockaddr*>(&storage));
  auto message = Message::parse(std::span(bytes).first(size));
  if (!message || !from || !to) return std::nullopt;
  return Arrival{std::move(*message), {*from, endpoint(*to, port_)}};
}

Result<> Socket::keep_errors() const {
  return ipv4_ ? set(IPPROTO_IP, IP_RECVERR, 1) : set(IPPROTO_IPV6, IPV6_RECVERR, 1);
}

std::optional<int> Socket::take_error() const {
  msghdr header{};
  Control control(header);
  if (recvmsg(descriptor_.get(), &header, MSG_ERRQUEUE) < 0) return std::nullopt;
  const auto error = ipv4_ ? control.find<sock_extended_err>(IPPROTO_IP, IP_RECVERR)
                           : control.find<sock_extended_err>(IPPROTO_IPV6, IPV6_RECVERR);
  return error ? static_cast<int>(error->ee_errno) : EIO;
}

}  // namespace farwire::cli::path
