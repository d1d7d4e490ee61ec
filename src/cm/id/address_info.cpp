#include "cm/id/address_info.hpp"

#include <netdb.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace farwire::cm {
namespace {

// Fills an address that is still empty. False if memory has run out.
bool fill(sockaddr*& to, socklen_t& to_length, const sockaddr* from, socklen_t length) {
  if (to != nullptr || from == nullptr || length == 0) return true;
  to = static_cast<sockaddr*>(std::malloc(length));
  if (to == nullptr) return false;
  std::memcpy(to, from, length);
  to_length = length;
  return true;
}

int out_of_memory() {
  errno = ENOMEM;
  return -1;
}

int look_up(const char* node, const char* service, rdma_addrinfo& info) {
  const bool is_passive = (info.ai_flags & RAI_PASSIVE) != 0;
  addrinfo hints{};
  hints.ai_flags =
      (is_passive ? AI_PASSIVE : 0) | ((info.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0);
  hints.ai_family = info.ai_family;
  hints.ai_socktype = info.ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(node, service, &hints, &first); error != 0) return error;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> found(first, freeaddrinfo);
  const bool is_filled =
      is_passive ? fill(info.ai_src_addr, info.ai_src_len, found->ai_addr, found->ai_addrlen)
                 : fill(info.ai_dst_addr, info.ai_dst_len, found->ai_addr, found->ai_addrlen);
  info.ai_family = found->ai_family;
  return is_filled ? 0 : out_of_memory();
}

}  // namespace

int get_address_info(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo*& result) {
  if (node == nullptr && service == nullptr && hints == nullptr) {
    errno = EINVAL;
    return -1;
  }
  std::unique_ptr<rdma_addrinfo, decltype(&free_address_info)> info(
      static_cast<rdma_addrinfo*>(std::calloc(1, sizeof(rdma_addrinfo))), free_address_info);
  if (!info) return out_of_memory();

  const rdma_addrinfo given = hints != nullptr ? *hints : rdma_addrinfo{};
  const bool is_datagram = given.ai_qp_type == IBV_QPT_UD || given.ai_port_space == RDMA_PS_UDP ||
                           given.ai_port_space == RDMA_PS_IPOIB;
  const int usual_type = is_datagram ? IBV_QPT_UD : IBV_QPT_RC;
  const int usual_space = is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
  info->ai_flags = given.ai_flags;
  info->ai_family = given.ai_family;
  info->ai_qp_type = given.ai_qp_type != 0 ? given.ai_qp_type : usual_type;
  info->ai_port_space = given.ai_port_space != 0 ? given.ai_port_space : usual_space;

  if (node != nullptr || service != nullptr) {
    if (const int error = look_up(node, service, *info); error != 0) return error;
  }
  if (!fill(info->ai_src_addr, info->ai_src_len, given.ai_src_addr, given.ai_src_len) ||
      !fill(info->ai_dst_addr, info->ai_dst_len, given.ai_dst_addr, given.ai_dst_len)) {
    return out_of_memory();
  }
  result = info.release();
  return 0;
}

void free_address_info(rdma_addrinfo* list) {
  while (list != nullptr) {
    rdma_addrinfo* next = list->ai_next;
    for (void* part : std::initializer_list<void*>{list->ai_src_addr, list->ai_dst_addr,
                                                   list->ai_src_canonname, list->ai_dst_canonname,
                                                   list->ai_route, list->ai_connect, list}) {
      std::free(part);
    }
    list = next;
  }
}

}  // namespace farwire::cm
