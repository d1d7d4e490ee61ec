#include "transport/roce/udp/datagram_reader.hpp"

#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "util/bytes.hpp"
#include "util/old_headers.hpp"

namespace farwire::roce {
namespace {

// Room for any datagram. The extra line keeps the buffers from sharing cache sets.
constexpr size_t buffer_size = 65536 + cache_line;

void note(const cmsghdr& message, Datagram& datagram) {
  const auto* data = reinterpret_cast<const std::byte*>(CMSG_DATA(&message));
  const auto is = [&](int level, int type) {
    return message.cmsg_level == level && message.cmsg_type == type;
  };
  Route& route = datagram.route;
  if (is(SOL_IPV6, IPV6_PKTINFO)) {
    const auto info = load<in6_pktinfo>(data);
    route.destination = host::IpAddress::from(info.ipi6_addr);
    if (route.destination.is_link_local()) route.scope = info.ipi6_ifindex;
  } else if (is(SOL_IP, IP_PKTINFO)) {
    route.destination = host::IpAddress::from(load<in_pktinfo>(data).ipi_addr);
  } else if (is(SOL_IP, IP_TOS)) {
    route.traffic_class = load<uint8_t>(data);
  } else if (is(SOL_IPV6, IPV6_TCLASS)) {
    route.traffic_class = static_cast<uint8_t>(load<int>(data));
  } else if (is(SOL_IP, IP_TTL) || is(SOL_IPV6, IPV6_HOPLIMIT)) {
    route.hop_limit = static_cast<uint8_t>(load<int>(data));
  } else if (is(SOL_UDP, UDP_GRO)) {
    datagram.segment_size = std::max(load<int>(data), 1);
  }
}

}  // namespace

Result<> DatagramReader::open(int socket, size_t batch) {
  auto buffers = Mapping::anonymous(batch * buffer_size);
  if (!buffers) return pass_on(buffers);
  socket_ = socket;
  batch_ = batch;
  buffers_ = std::move(*buffers);
  for (size_t index = 0; index < batch; ++index) {
    Entry& entry = entries_[index];
    entry.data = {buffers_.data() + index * buffer_size, buffer_size};
    headers_[index].msg_hdr = {.msg_name = &entry.source,
                               .msg_iov = &entry.data,
                               .msg_iovlen = 1,
                               .msg_control = entry.control.data()};
    reset(index);
  }
  return {};
}

void DatagramReader::reset(size_t index) {
  headers_[index].msg_hdr.msg_namelen = sizeof(Entry::source);
  headers_[index].msg_hdr.msg_controllen = sizeof(Entry::control);
}

size_t DatagramReader::read() {
  for (size_t index = 0; index < filled_; ++index) reset(index);
  // After a lull a datagram is likely to be alone, and looking for a second would delay it.
  if (filled_ == 0) {
    const long size = syscall(SYS_recvmsg, socket_, &headers_[0].msg_hdr, MSG_DONTWAIT);
    if (size < 0) return 0;
    headers_[0].msg_len = static_cast<unsigned>(size);
    return filled_ = 1;
  }
  const long count = syscall(SYS_recvmmsg, socket_, headers_.data(), batch_, MSG_DONTWAIT, nullptr);
  return filled_ = std::max(count, 0L);
}

Datagram DatagramReader::datagram(size_t index) const {
  const Entry& entry = entries_[index];
  msghdr header = headers_[index].msg_hdr;
  const size_t size = headers_[index].msg_len;
  const auto source = host::SocketAddress::from(reinterpret_cast<const sockaddr*>(&entry.source))
                          .value_or(host::SocketAddress{});
  Datagram datagram{.route = {.source = source.ip, .scope = source.scope},
                    .source_port = source.port,
                    .segment_size = size,
                    .bytes = {static_cast<const std::byte*>(entry.data.iov_base), size}};
  for (cmsghdr* at = CMSG_FIRSTHDR(&header); at != nullptr; at = CMSG_NXTHDR(&header, at)) {
    note(*at, datagram);
  }
  return datagram;
}

}  // namespace farwire::roce
