#include "transport/roce/udp/packet_sender.hpp"

#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "util/bytes.hpp"
#include "util/old_headers.hpp"
#include "util/sanitizer.hpp"
#include "util/valgrind.hpp"
#include "wire/icrc.hpp"

namespace farwire::roce {
namespace {

// Small enough to stay in the cache between being filled, sealed and sent.
constexpr size_t send_buffer_size = size_t{256} << 10;
// The kernel's limits on one send. It cuts up a train that, with its link, IP and UDP headers,
// reaches 64 KiB.
constexpr size_t most_segments = 64;
constexpr size_t longest_train = 65536 - 128;
constexpr int send_flags = MSG_DONTWAIT | MSG_NOSIGNAL;

template <class T>
void append(msghdr& header, int level, int type, const T& value) {
  auto* at = static_cast<std::byte*>(header.msg_control) + header.msg_controllen;
  store(at, cmsghdr{.cmsg_len = CMSG_LEN(sizeof value), .cmsg_level = level, .cmsg_type = type});
  store(at + CMSG_LEN(0), value);
  header.msg_controllen += CMSG_SPACE(sizeof value);
}

void append_route(msghdr& header, const Route& route, bool ipv4) {
  const auto source = std::as_bytes(std::span(route.source.bytes));
  if (ipv4) {
    append(header, SOL_IP, IP_PKTINFO,
           in_pktinfo{.ipi_spec_dst = load<in_addr>(source.last<sizeof(in_addr)>().data())});
  } else {
    const bool scoped = route.source.is_link_local() || route.destination.is_link_local() ||
                        route.destination.is_multicast();
    append(header, SOL_IPV6, IPV6_PKTINFO,
           in6_pktinfo{load<in6_addr>(source.data()), scoped ? route.scope : 0});
  }
  const int level = ipv4 ? SOL_IP : SOL_IPV6;
  if (route.traffic_class != default_traffic_class) {
    append(header, level, ipv4 ? IP_TOS : IPV6_TCLASS, int{route.traffic_class});
  }
  // Programs leave the hop limit 0 for a peer on the same subnet, but IP has no use for that.
  if (route.hop_limit != default_hop_limit && route.hop_limit != 0) {
    append(header, level, ipv4 ? IP_TTL : IPV6_HOPLIMIT, int{route.hop_limit});
  }
}

// Returns the errno, or 0.
int send_one(const Descriptor& socket, const msghdr& header) {
  if (!socket) return EAFNOSUPPORT;
  return syscall(SYS_sendmsg, socket.get(), &header, send_flags) < 0 ? errno : 0;
}

// Sent, or lost as a packet may be anywhere: to a full queue, or with EPERM to a firewall.
bool is_settled(int error) {
  return error == 0 || error == EAGAIN || error == ENOBUFS || error == ENOMEM || error == EPERM;
}

}  // namespace

Result<> PacketSender::open(Family family) {
  auto buffer = Mapping::anonymous(send_buffer_size);
  if (!buffer) return pass_on(buffer);
  buffer_ = std::move(*buffer);
  family_ = family;
  Outlet& first = *(outlets_[0] = std::make_unique<Outlet>(worker_, handler_, owner_));
  auto socket = SendingSocket::open(family);
  if (!socket) return socket.error().code == EAFNOSUPPORT ? Result<>() : pass_on(socket);
  first.socket = std::move(*socket);
  return first.errors.watch(first.socket.socket.get());
}

void PacketSender::open_outlet(uint8_t number) {
  if (outlets_.at(number)) return;
  auto socket = SendingSocket::open(family_);
  if (!socket) return;
  auto outlet = std::make_unique<Outlet>(worker_, handler_, owner_);
  outlet->socket = std::move(*socket);
  if (outlet->errors.watch(outlet->socket.socket.get()) &&
      outlet->errors.set_waking(errors_wake_)) {
    outlets_[number] = std::move(outlet);
  }
}

Result<> PacketSender::let_errors_wake(bool waking) {
  if (waking == errors_wake_) return {};
  for (const auto& outlet : outlets_) {
    if (!outlet) continue;
    if (auto set = outlet->errors.set_waking(waking); !set) return set;
  }
  errors_wake_ = waking;
  return {};
}

void PacketSender::look_for_errors() {
  for (const auto& outlet : outlets_) {
    if (outlet) outlet->errors.look_soon();
  }
}

// A train that reaches its host in one piece is steered by its first packet, so it is for one slot.
bool PacketSender::can_extend(const Train& train, const Route& route, host::SlotNumber slot,
                              size_t size) const {
  const size_t length = train.bytes.size();
  return outlets_[0]->socket.can_segment && train.slot == slot && size <= train.segment_size &&
         length % train.segment_size == 0 && length < most_segments * train.segment_size &&
         length + size <= longest_train && train.route == route;
}

std::span<std::byte> PacketSender::add(const Route& route, const wire::Headers& headers,
                                       size_t payload_size) {
  const LikeDma like_dma;
  const size_t header_size = headers.size();
  const size_t padded = (payload_size + 3) & ~size_t{3};
  const size_t size = header_size + padded + wire::Packet::icrc_size;
  const host::SlotNumber slot = host::slot_of(headers.destination_qp);

  if (train_count_ != 0 && can_extend(trains_[train_count_ - 1], route, slot, size)) {
    std::span<std::byte>& bytes = trains_[train_count_ - 1].bytes;
    bytes = {bytes.data(), bytes.size() + size};
  } else {
    if (train_count_ == most_trains || used_ + longest_train > send_buffer_size) send_trains();
    trains_[train_count_++] = {route, slot, size, {buffer_.data() + used_, size}};
  }
  const std::span packet(buffer_.data() + used_, size);
  used_ += size;
  last_size_ = size;
  if (padded != payload_size) store(&packet[header_size + padded - 4], uint32_t{0});
  headers.emit(packet, payload_size);
  return packet.subspan(header_size, payload_size);
}

void PacketSender::take_back() {
  std::span<std::byte>& bytes = trains_[train_count_ - 1].bytes;
  bytes = bytes.first(bytes.size() - last_size_);
  used_ -= last_size_;
  if (bytes.empty()) --train_count_;
}

msghdr PacketSender::prepare(const Train& train, Label& label) const {
  const Route& route = train.route;
  const uint16_t source_port = outlet_of(route).socket.port;
  const wire::Envelope envelope{route.source.bytes, route.destination.bytes, source_port, port_};
  mark_defined(train.bytes);
  uint16_t identification = 0;
  for (size_t offset = 0; offset < train.bytes.size(); offset += train.segment_size) {
    wire::seal(envelope, identification++, train.segment_at(offset));
    if (observer_ != nullptr) [[unlikely]] {
      observer_->on_packet({{.ip = route.source, .port = source_port},
                            {.ip = route.destination, .port = port_},
                            true},
                           static_cast<uint16_t>(identification - 1), train.segment_at(offset));
    }
  }

  const bool ipv4 = route.destination.is_ipv4();
  const host::SocketAddress destination{ipv4 ? sa_family_t{AF_INET} : sa_family_t{AF_INET6},
                                        route.destination, port_, route.scope};
  label.destination = destination.storage();
  label.data = {train.bytes.data(), train.bytes.size()};
  msghdr header{.msg_name = &label.destination,
                .msg_namelen = destination.length(),
                .msg_iov = &label.data,
                .msg_iovlen = 1,
                .msg_control = label.control.data()};
  append_route(header, route, ipv4);
  if (!train.is_single()) {
    append(header, SOL_UDP, UDP_SEGMENT, static_cast<uint16_t>(train.segment_size));
  }
  return header;
}

void PacketSender::send_trains() {
  const LikeDma like_dma;
  const size_t count = std::exchange(train_count_, 0);
  used_ = 0;
  for (size_t index = 0; index < count; ++index) {
    headers_[index].msg_hdr = prepare(trains_[index], labels_[index]);
  }
  for (size_t begin = 0, end = 0; begin < count; begin = end) {
    Outlet& outlet = outlet_of(trains_[begin].route);
    while (end < count && &outlet_of(trains_[end].route) == &outlet) ++end;
    send_run(outlet, begin, end);
  }
}

void PacketSender::send_run(Outlet& outlet, size_t begin, size_t end) {
  const Descriptor& socket = outlet.socket.socket;
  for (size_t next = begin; next < end;) {
    int error = 0;
    if (end - next == 1 || !socket) {
      error = send_one(socket, headers_[next].msg_hdr);
    } else {
      const long sent =
          syscall(SYS_sendmmsg, socket.get(), &headers_[next], end - next, send_flags);
      if (sent > 0) {
        next += sent;  // If a message failed, its error is not told, and it is tried again.
        if (next != end) outlet.errors.look_soon();
        continue;
      }
      error = errno;
    }
    if (!is_settled(error)) recover(trains_[next], headers_[next].msg_hdr, error);
    ++next;
  }
}

// An ICMP error about an earlier packet fails the next send, wherever that is going. Only an error
// that keeps coming back is this packet's own.
int PacketSender::send_again(const Outlet& outlet, const msghdr& header, int error) {
  constexpr int most_tries = 4;
  for (int tries = 0; tries < most_tries && !is_settled(error); ++tries) {
    const int previous = std::exchange(error, send_one(outlet.socket.socket, header));
    const bool never_from_icmp = error == EIO || error == EINVAL;
    if (error == previous && never_from_icmp) break;
  }
  return error;
}

void PacketSender::recover(const Train& train, const msghdr& header, int error) {
  Outlet& outlet = outlet_of(train.route);
  outlet.errors.look_soon();
  error = send_again(outlet, header, error);
  if (is_settled(error)) return;
  if (train.is_single()) {
    // The kernel refuses for the route, so "port unreachable" is always another packet's.
    if (error == ECONNREFUSED) return;
    outlet.errors.note_refusal({train.route.destination, destination_qp_of(train.bytes), error, 0});
    return;
  }
  // Some routes cannot segment, such as those through IPsec.
  for (size_t offset = 0; offset < train.bytes.size(); offset += train.segment_size) {
    const Train single{train.route, train.slot, train.segment_size, train.segment_at(offset)};
    Label label{};
    const msghdr alone = prepare(single, label);
    recover(single, alone, send_one(outlet.socket.socket, alone));
  }
}

}  // namespace farwire::roce
