#include "transport/roce/udp/path_errors.hpp"

#include <linux/errqueue.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "transport/roce/udp/sockets.hpp"
#include "util/bytes.hpp"

namespace farwire::roce {
namespace {

using BaseHeader = std::array<std::byte, 12>;

PathError::Quote quote_of(const BaseHeader& header) {
  // The opcodes from RC's Read Response First to its Atomic Acknowledge.
  const bool is_response = header[0] >= std::byte{0x0d} && header[0] <= std::byte{0x12};
  return {wire::Psn(ntohl(load<uint32_t>(&header[8]))), is_response};
}

}  // namespace

Result<> PathErrors::watch(int socket) {
  socket_ = socket;
  return set_waking(true);
}

Result<> PathErrors::set_waking(bool waking) {
  if (socket_ < 0 || waking == is_waking_) return {};
  if (!waking) {
    worker_.unwatch(socket_);
  } else if (auto watched = worker_.watch(socket_, *this); !watched) {
    return watched;
  }
  is_waking_ = waking;
  return {};
}

void PathErrors::note_refusal(const PathError& error) {
  const bool known =
      std::ranges::any_of(std::span(refusals_).first(refusal_count_), [&](const PathError& other) {
        return other.destination == error.destination &&
               other.destination_qp == error.destination_qp;
      });
  if (known || refusal_count_ == refusals_.size()) return;
  refusals_[refusal_count_++] = error;
  schedule_now();
}

void PathErrors::on_readable() {
  constexpr int errors_per_round = 256;
  for (int count = 0; count < errors_per_round && read_error_queue();) ++count;
  // An error that found the queue full is pending all the same, and would wake us for ever.
  int pending = 0;
  socklen_t size = sizeof pending;
  getsockopt(socket_, SOL_SOCKET, SO_ERROR, &pending, &size);

  const auto refusals = refusals_;  // The handler may cause more.
  for (const PathError& error : std::span(refusals).first(std::exchange(refusal_count_, 0))) {
    handler_.on_path_error(error);
  }
  sink_.flush();
}

bool PathErrors::read_error_queue() {
  sockaddr_in6 name{};
  BaseHeader quoted{};
  iovec data{quoted.data(), quoted.size()};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(sock_extended_err) + sizeof name)>
      control{};
  msghdr header{.msg_name = &name,
                .msg_namelen = sizeof name,
                .msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
  const ssize_t size = recvmsg(socket_, &header, MSG_ERRQUEUE | MSG_DONTWAIT);
  if (size < 0) return false;
  const cmsghdr* message = CMSG_FIRSTHDR(&header);
  const auto destination = host::SocketAddress::from(reinterpret_cast<sockaddr*>(&name));
  if (message == nullptr || !destination) return true;

  const auto error =
      load<sock_extended_err>(reinterpret_cast<const std::byte*>(CMSG_DATA(message)));
  const uint32_t mtu = error.ee_errno == EMSGSIZE ? error.ee_info : 0;
  if (error.ee_origin != SO_EE_ORIGIN_LOCAL) {
    // One that quotes less cannot be checked. The kernel still learns the path's MTU from it.
    if (size < std::ssize(quoted)) return true;
    handler_.on_path_error({destination->ip, destination_qp_of(quoted),
                            static_cast<int>(error.ee_errno), mtu, quote_of(quoted)});
    return true;
  }
  // This is the kernel's record of a refusal. It lacks the QP, but has the MTU.
  for (PathError& refusal : std::span(refusals_).first(refusal_count_)) {
    if (refusal.code == EMSGSIZE && refusal.destination == destination->ip) refusal.mtu = mtu;
  }
  return true;
}

}  // namespace farwire::roce
