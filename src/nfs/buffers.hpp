#pragma once

#include <deque>
#include <vector>

#include "farwire/memory.hpp"
#include "farwire/raw.hpp"
#include "nfs/service.hpp"

namespace farwire::nfs {

using Buffer = std::span<std::byte>;

// Memory that is registered with one connection, and that its peer cannot reach.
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

// Room for whole messages, at most one for each credit. A message holds its buffer only while it
// is passing through, and the last one to be freed is used first, so few are made and they stay in
// the cache.
class BufferPool {
 public:
  BufferPool(RawConnection& connection, Service& service)
      : connection_(connection), service_(service) {}
  ~BufferPool() { service_.counters.buffer_bytes -= all_.size() * size(); }
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;

  bool has_one() const { return !free_.empty() || all_.size() < service_.settings.credits; }
  Buffer take() {
    if (free_.empty()) {
      free_.push_back(all_.emplace_back(connection_, size()).bytes());
      service_.counters.buffer_bytes += size();
    }
    const Buffer last = free_.back();
    free_.pop_back();
    return last;
  }
  // Leaves it empty, as it may already be.
  void give_back(Buffer& buffer) {
    if (!buffer.empty()) free_.push_back(std::exchange(buffer, {}));
  }

 private:
  size_t size() const { return service_.settings.largest_message; }

  RawConnection& connection_;
  Service& service_;
  std::deque<Registered> all_;
  std::vector<Buffer> free_;
};

}  // namespace farwire::nfs
