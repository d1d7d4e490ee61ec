#pragma once

#include <deque>
#include <vector>

#include "farwire/memory.hpp"
#include "farwire/raw.hpp"
#include "gateway/nfs/service.hpp"

namespace farwire::nfs {

using Buffer = std::span<std::byte>;

// Memory that is registered with one connection, and not opened to its peer.
class Registered {
 public:
  Registered(RawConnection& connection, size_t size)
      : region_(size), registration_(connection.register_memory(region_.span())) {}

  Buffer bytes() const { return region_.span(); }
  // Of those that have the size of a Send.
  Buffer message(size_t index) const { return bytes().subspan(index * inline_size, inline_size); }

 private:
  Region<std::byte> region_;
  RawMemory registration_;
};

// Room for whole messages, at most one for each credit but two in any case. A message holds its
// buffer only while it is passing through, and the last one to be freed is used first, so few are
// made and they stay in the cache.
class BufferPool {
 public:
  BufferPool(RawConnection& connection, Service& service)
      : connection_(connection), service_(service), most_(std::max(service.settings.credits, 2U)) {}
  ~BufferPool() { service_.counters.buffer_bytes -= all_.size() * size(); }
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;

  // Makes more if it must and can.
  bool has(size_t count) {
    while (free_.size() < count && all_.size() < most_) grow();
    return free_.size() >= count;
  }
  Buffer take() {
    const Buffer last = free_.back();
    free_.pop_back();
    return last;
  }
  // Leaves it empty, as it may already be.
  void give_back(Buffer& buffer) {
    if (!buffer.empty()) free_.push_back(std::exchange(buffer, {}));
  }
  // On an adapter they are pinned, so all but one are given back when the client is idle.
  bool can_shrink() const { return all_.size() > 1 && free_.size() == all_.size(); }
  void shrink() {
    for (; all_.size() > 1; all_.pop_back()) service_.counters.buffer_bytes -= size();
    free_ = {all_.front().bytes()};
  }

 private:
  size_t size() const { return service_.settings.largest_message; }
  // An adapter may have reached the limit on locked memory.
  void grow() try {
    free_.push_back(all_.emplace_back(connection_, size()).bytes());
    service_.counters.buffer_bytes += size();
  } catch (const Error& error) {
    if (all_.size() < 2) throw;
    most_ = all_.size();
    service_.log.mention("{} goes on with {} buffers: {}", connection_.route().peer_address, most_,
                         error.what());
  }

  RawConnection& connection_;
  Service& service_;
  size_t most_;
  std::deque<Registered> all_;
  std::vector<Buffer> free_;
};

}  // namespace farwire::nfs
