#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace farwire::nfs {

// Of all clients together. docs/storage.md says what each means.
struct Counters {
  using Count = std::atomic<uint64_t>;

  Count clients, buffer_bytes;
  Count connections, refused, server_failures;
  Count calls, long_calls, replies, long_replies, invalidations, callbacks, errors;
  Count bytes_read, bytes_written;

  // One line.
  std::string json() const;
};

}  // namespace farwire::nfs
