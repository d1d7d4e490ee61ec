// Answers the RDMA netlink requests of iproute2's `rdma`, which it makes through libmnl. Its socket
// becomes one of the family for user programs, to which any process may send the answers.

#include <dlfcn.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>

#include <atomic>
#include <cstring>
#include <span>
#include <vector>

#include "abi/discovery/next.hpp"
#include "host/port_identity.hpp"
#include "util/bytes.hpp"

namespace farwire::discovery {
namespace {

using host::PortIdentity;

constinit std::atomic<bool> has_stand_in_socket{false};

// By name, since the caller's copy may be in no scope that this library sees.
template <class Function>
Function* in_libmnl(const char* name) {
  void* const library = dlopen("libmnl.so.0", RTLD_LAZY | RTLD_NOLOAD);
  void* const function = library != nullptr ? dlsym(library, name) : dlsym(RTLD_NEXT, name);
  if (library != nullptr) dlclose(library);
  return reinterpret_cast<Function*>(function);
}

class Answer {
 public:
  Answer(const nlmsghdr& request, uint32_t port) : request_(request), port_(port) {}

  void begin(uint16_t type, uint16_t flags) {
    start_ = bytes_.size();
    append(nlmsghdr{0, type, flags, request_.nlmsg_seq, port_});
  }
  template <class T>
  void append(const T& value) {
    append_bytes(&value, sizeof value);
  }
  template <class Number>
  void add(uint16_t type, Number number) {
    add_bytes(type, &number, sizeof number);
  }
  void add_text(uint16_t type, const std::string& text) {
    add_bytes(type, text.c_str(), text.size() + 1);
  }
  void end_with(int error) {
    begin(NLMSG_ERROR, 0);
    append(nlmsgerr{-error, request_});
  }
  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  void add_bytes(uint16_t type, const void* data, size_t size) {
    append(nlattr{static_cast<uint16_t>(sizeof(nlattr) + size), type});
    append_bytes(data, size);
  }
  void append_bytes(const void* data, size_t size) {
    const size_t end = bytes_.size();
    bytes_.resize(end + NLMSG_ALIGN(size));
    std::memcpy(&bytes_[end], data, size);
    store(&bytes_[start_], static_cast<uint32_t>(bytes_.size() - start_));
  }

  nlmsghdr request_;
  uint32_t port_;
  std::vector<std::byte> bytes_;
  size_t start_ = 0;
};

std::optional<uint32_t> number_in(std::span<const std::byte> attributes, uint16_t type) {
  for (size_t at = 0; at + sizeof(nlattr) + sizeof(uint32_t) <= attributes.size();) {
    const auto attribute = load<nlattr>(&attributes[at]);
    if (attribute.nla_type == type) return load<uint32_t>(&attributes[at + sizeof attribute]);
    at += NLMSG_ALIGN(std::max<size_t>(attribute.nla_len, sizeof attribute));
  }
  return std::nullopt;
}

void describe_device(Answer& answer, const PortIdentity& port, bool is_iwarp) {
  answer.add_text(RDMA_NLDEV_ATTR_FW_VERSION, FARWIRE_VERSION);
  answer.add(RDMA_NLDEV_ATTR_NODE_GUID, port.guid);
  answer.add(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, port.guid);
  answer.add(RDMA_NLDEV_ATTR_DEV_NODE_TYPE,
             static_cast<uint8_t>(is_iwarp ? IBV_NODE_RNIC : IBV_NODE_CA));
  answer.add_text(RDMA_NLDEV_ATTR_DEV_PROTOCOL, is_iwarp ? "iw" : port.is_ethernet ? "roce" : "ib");
}

void describe_port(Answer& answer, const PortIdentity& port) {
  constexpr uint8_t link_up = 5, polling = 2;
  if (!port.is_ethernet) {
    answer.add(RDMA_NLDEV_ATTR_LID, uint32_t{port.shown_lid()});
    answer.add(RDMA_NLDEV_ATTR_SM_LID, uint32_t{port.shown_lid()});
    answer.add(RDMA_NLDEV_ATTR_LMC, uint8_t{0});
  }
  answer.add(RDMA_NLDEV_ATTR_PORT_STATE,
             static_cast<uint8_t>(port.is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN));
  answer.add(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, port.is_up ? link_up : polling);
  answer.add(RDMA_NLDEV_ATTR_NDEV_INDEX, uint32_t{port.interface_index});
  answer.add_text(RDMA_NLDEV_ATTR_NDEV_NAME, port.interface_name);
}

Answer answer_to(std::span<const std::byte> message, uint32_t socket_port) {
  const auto request = load<nlmsghdr>(message.data());
  Answer answer(request, socket_port);
  const auto settings = Settings::from_environment();
  const auto ports = settings.and_then(PortIdentity::read);
  const bool is_for_port =
      request.nlmsg_type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_PORT_GET);
  if (!is_for_port && request.nlmsg_type != RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET)) {
    return answer.end_with(EOPNOTSUPP), answer;
  }
  if (!ports) return answer.end_with(ports.error().code), answer;

  const bool is_dump = (request.nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
  const auto attributes = message.subspan(sizeof request);
  const auto device = number_in(attributes, RDMA_NLDEV_ATTR_DEV_INDEX);
  const bool has_port = number_in(attributes, RDMA_NLDEV_ATTR_PORT_INDEX).value_or(1) == 1;
  for (const PortIdentity& port : *ports) {
    if ((device && *device != port.device_index) || (is_for_port && !has_port)) continue;
    answer.begin(request.nlmsg_type, is_dump ? NLM_F_MULTI : 0);
    answer.add(RDMA_NLDEV_ATTR_DEV_INDEX, uint32_t{port.device_index});
    answer.add_text(RDMA_NLDEV_ATTR_DEV_NAME, port.device_name);
    answer.add(RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t{1});
    is_for_port ? describe_port(answer, port)
                : describe_device(answer, port, settings->wire == Wire::iwarp);
  }
  if (is_dump) {
    answer.begin(NLMSG_DONE, NLM_F_MULTI);
    answer.append(0);
  } else if (answer.bytes().empty() || (request.nlmsg_flags & NLM_F_ACK) != 0) {
    answer.end_with(answer.bytes().empty() ? EINVAL : 0);
  }
  return answer;
}

bool is_stand_in_request(int fd, std::span<const std::byte> message) {
  int protocol = 0;
  socklen_t size = sizeof protocol;
  return has_stand_in_socket && message.size() >= sizeof(nlmsghdr) &&
         RDMA_NL_GET_CLIENT(load<nlmsghdr>(message.data()).nlmsg_type) == RDMA_NL_NLDEV &&
         getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 &&
         protocol == NETLINK_USERSOCK;
}

int family_for(int wanted) {
  if (wanted != NETLINK_RDMA) return wanted;
  has_stand_in_socket = true;
  return NETLINK_USERSOCK;
}

}  // namespace

extern "C" {

void* discovery_mnl_open(int family) {
  return in_libmnl<void*(int)>("mnl_socket_open")(family_for(family));
}

void* discovery_mnl_open2(int family, int flags) {
  return in_libmnl<void*(int, int)>("mnl_socket_open2")(family_for(family), flags);
}

ssize_t discovery_mnl_sendto(const void* socket, const void* data, size_t size) try {
  const std::span message(static_cast<const std::byte*>(data), size);
  const int fd = in_libmnl<int(const void*)>("mnl_socket_get_fd")(socket);
  if (!is_stand_in_request(fd, message)) {
    return in_libmnl<ssize_t(const void*, const void*, size_t)>("mnl_socket_sendto")(socket, data,
                                                                                     size);
  }
  sockaddr_nl own{};
  socklen_t length = sizeof own;
  auto* const address = reinterpret_cast<sockaddr*>(&own);
  if (getsockname(fd, address, &length) != 0) return -1;
  const Answer answer = answer_to(message, own.nl_pid);
  const ssize_t sent = sendto(fd, answer.bytes().data(), answer.bytes().size(), 0, address, length);
  return sent < 0 ? -1 : static_cast<ssize_t>(size);
} catch (const std::bad_alloc&) {
  errno = ENOMEM;
  return -1;
}

}  // extern "C"

FARWIRE_EXPORT(mnl_open, mnl_socket_open);
FARWIRE_EXPORT(mnl_open2, mnl_socket_open2);
FARWIRE_EXPORT(mnl_sendto, mnl_socket_sendto);

}  // namespace farwire::discovery
