#pragma once

#include <fmt/format.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <string>
#include <string_view>
#include <type_traits>

// The arguments and results of calls, as --trace shows them. No pointer here is null.
namespace farwire::abi::trace {

std::string access_text(unsigned access);
std::string attributes_text(const ibv_qp_attr& attributes, int mask);
std::string event_text(const rdma_cm_event& event);
std::string event_text(const ibv_async_event& event);

std::string text_of(const char* text);
std::string text_of(const sockaddr* address);
std::string text_of(const ibv_device* device);
std::string text_of(const ibv_qp* qp);
std::string text_of(const ibv_mr* region);
std::string text_of(const ibv_gid* gid);
std::string text_of(const ibv_ah_attr* address);
std::string text_of(const ibv_qp_init_attr* initial);
std::string text_of(const ibv_qp_init_attr_ex* initial);
std::string text_of(const ibv_srq_init_attr* initial);
std::string text_of(const ibv_send_wr* request);
std::string text_of(const ibv_recv_wr* request);
std::string text_of(const rdma_conn_param* parameters);
std::string text_of(rdma_port_space space);
inline std::string text_of(const void* pointer) { return fmt::format("{}", pointer); }

// `name` is the parameter's, since flags have no type of their own.
template <class T>
std::string value_text(std::string_view name, T value) {
  if constexpr (std::is_pointer_v<T>) {
    return value != nullptr ? text_of(value) : "NULL";
  } else if constexpr (std::is_same_v<T, rdma_port_space>) {
    return text_of(value);
  } else {
    const auto number = static_cast<int64_t>(value);
    if (name == "access") return access_text(static_cast<unsigned>(number));
    return name == "iova" ? fmt::format("{:#x}", static_cast<uint64_t>(number))
                          : std::to_string(number);
  }
}

}  // namespace farwire::abi::trace
