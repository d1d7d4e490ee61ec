#include "abi/rsocket/options.hpp"

#include <netinet/tcp.h>
#include <poll.h>
#include <rdma/rsocket.h>

#include <algorithm>

#include "util/bytes.hpp"

namespace farwire::rsocket {
namespace {

struct Size {
  int level;
  int name;
  uint32_t Sizes::*field;
  uint32_t least;
  uint32_t most;
};
constexpr auto size_options = std::to_array<Size>({
    {SOL_SOCKET, SO_SNDBUF, &Sizes::send_buffer, 4096, 1 << 29},
    {SOL_SOCKET, SO_RCVBUF, &Sizes::receive_buffer, 4096, 1 << 29},
    {SOL_RDMA, RDMA_SQSIZE, &Sizes::sends, 16, 4000},
    {SOL_RDMA, RDMA_RQSIZE, &Sizes::receives, 16, 4000},
    {SOL_RDMA, RDMA_INLINE, &Sizes::inline_data, 0, 256},
});

struct Number {
  int level;
  int name;
  int initial;
};
// No data is ever delayed here, and the QP's own retries follow a keepalive.
constexpr auto number_options = std::to_array<Number>({
    {SOL_SOCKET, SO_REUSEADDR, 0},
    {SOL_SOCKET, SO_KEEPALIVE, 0},
    {SOL_SOCKET, SO_OOBINLINE, 0},
    {IPPROTO_TCP, TCP_NODELAY, 0},
    {IPPROTO_TCP, TCP_KEEPIDLE, 7200},
    {IPPROTO_TCP, TCP_KEEPINTVL, 75},
    {IPPROTO_TCP, TCP_KEEPCNT, 9},
    {IPPROTO_IP, IP_TOS, 0},
    {IPPROTO_IPV6, IPV6_V6ONLY, 0},
});

template <class Table>
const auto* find_option(const Table& table, int level, int name) {
  const auto* found = std::ranges::find_if(
      table, [&](const auto& option) { return option.level == level && option.name == name; });
  return found != table.end() ? found : nullptr;
}

template <class T>
int take(std::span<const std::byte> value, T& into) {
  if (value.size() < sizeof into) return EINVAL;
  into = load<T>(value.data());
  return 0;
}

}  // namespace

int copy_out(const void* from, socklen_t size, void* to, socklen_t* room, socklen_t reported) {
  if (room == nullptr || (to == nullptr && *room != 0)) return EFAULT;
  if (*room != 0) std::memcpy(to, from, std::min(size, *room));
  *room = reported;
  return 0;
}

int Options::set(int level, int name, std::span<const std::byte> value, bool is_connected) {
  if (level == SOL_SOCKET && name == SO_RCVTIMEO) return take(value, receive_limit_);
  if (level == SOL_SOCKET && name == SO_SNDTIMEO) return take(value, send_limit_);
  if (level == SOL_SOCKET && name == SO_LINGER) return take(value, linger_);
  const Size* size = find_option(size_options, level, name);
  if (size == nullptr && find_option(number_options, level, name) == nullptr) {
    return level == SOL_RDMA ? EOPNOTSUPP : ENOPROTOOPT;
  }
  int given = 0;
  if (const int error = take(value, given)) return error;
  if (size == nullptr) {
    numbers_[{level, name}] = given;
  } else if (!is_connected) {
    // Linux doubles a buffer too.
    const int64_t wanted = int64_t{given} * (level == SOL_SOCKET ? 2 : 1);
    sizes_.*size->field =
        static_cast<uint32_t>(std::clamp<int64_t>(wanted, size->least, size->most));
  }
  return 0;
}

int Options::get(int level, int name, void* value, socklen_t* size) const {
  const auto give = [&](const auto& stored) {
    const socklen_t whole = sizeof stored;
    return copy_out(&stored, whole, value, size, size != nullptr ? std::min(whole, *size) : 0);
  };
  if (level == SOL_SOCKET && name == SO_RCVTIMEO) return give(receive_limit_);
  if (level == SOL_SOCKET && name == SO_SNDTIMEO) return give(send_limit_);
  if (level == SOL_SOCKET && name == SO_LINGER) return give(linger_);
  if (const Size* found = find_option(size_options, level, name)) return give(sizes_.*found->field);
  if (find_option(number_options, level, name) != nullptr) return give(number(level, name));
  return level == SOL_RDMA ? EOPNOTSUPP : ENOPROTOOPT;
}

int Options::number(int level, int name) const {
  const auto found = numbers_.find({level, name});
  return found != numbers_.end() ? found->second
                                 : find_option(number_options, level, name)->initial;
}

Duration Options::time_limit(short direction) const {
  const timeval& limit = direction == POLLIN ? receive_limit_ : send_limit_;
  return std::clamp<int64_t>(limit.tv_sec, 0, INT32_MAX) * 1s + limit.tv_usec * 1us;
}

Duration Options::keepalive_time() const {
  if (number(SOL_SOCKET, SO_KEEPALIVE) == 0) return {};
  return std::max(number(IPPROTO_TCP, TCP_KEEPIDLE), 1) * 1s;
}

// No kernel goes on sending after a close, so even a program that has not asked for it waits.
Duration Options::linger_time() const { return linger_.l_onoff != 0 ? linger_.l_linger * 1s : 30s; }

void Options::apply_to(rdma_cm_id& id) const {
  const auto pass_on_if_set = [&](int level, int name, int as, auto value) {
    if (!numbers_.contains({level, name})) return;
    value = static_cast<decltype(value)>(number(level, name));
    farwire_rdma_set_option(&id, RDMA_OPTION_ID, as, &value, sizeof value);
  };
  pass_on_if_set(SOL_SOCKET, SO_REUSEADDR, RDMA_OPTION_ID_REUSEADDR, int{});
  pass_on_if_set(IPPROTO_IPV6, IPV6_V6ONLY, RDMA_OPTION_ID_AFONLY, int{});
  pass_on_if_set(IPPROTO_IP, IP_TOS, RDMA_OPTION_ID_TOS, uint8_t{});
}

}  // namespace farwire::rsocket
