#pragma once

#include <map>

#include "abi/rsocket/connection.hpp"
#include "util/time.hpp"

namespace farwire::rsocket {

// What rsetsockopt has stored. An accepted socket starts with its listener's.
class Options {
 public:
  // Both return an errno, or 0. Sizes cannot change once there is a connection.
  int set(int level, int name, std::span<const std::byte> value, bool is_connected);
  int get(int level, int name, void* value, socklen_t* size) const;

  const Sizes& sizes() const { return sizes_; }
  // Zero for none.
  Duration time_limit(short direction) const;
  Duration keepalive_time() const;
  Duration linger_time() const;
  // Those that rdma_cm has too. They must precede the address.
  void apply_to(rdma_cm_id& id) const;

 private:
  int number(int level, int name) const;

  Sizes sizes_;
  std::map<std::pair<int, int>, int> numbers_;
  timeval receive_limit_{}, send_limit_{};
  linger linger_{};
};

// As getsockopt(2) and getsockname(2) do: what fits, and then a size.
int copy_out(const void* from, socklen_t size, void* to, socklen_t* room, socklen_t reported);

}  // namespace farwire::rsocket
