#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <span>

#include "transport/roce/packet_sink.hpp"
#include "util/mapping.hpp"

namespace farwire::roce {

// One packet, or several that GRO has joined: all of `segment_size` bytes but for the last.
struct Datagram {
  Route route;
  uint16_t source_port;
  size_t segment_size;
  std::span<const std::byte> bytes;
};

// Reads a socket of the group in batches. It neither allocates nor is a cancellation point.
class DatagramReader {
 public:
  static constexpr size_t largest_batch = 8;

  Result<> open(int socket, size_t batch);

  // Makes one system call, and returns how many datagrams it got.
  size_t read();
  // The bytes last until the next read().
  Datagram datagram(size_t index) const;

 private:
  struct Entry {
    sockaddr_in6 source;
    iovec data;
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(in6_pktinfo)) +
                                               3 * CMSG_SPACE(sizeof(int))> control;
  };

  void reset(size_t index);

  int socket_ = -1;
  size_t batch_ = 0;
  size_t filled_ = 0;
  Mapping buffers_;
  std::array<mmsghdr, largest_batch> headers_{};
  std::array<Entry, largest_batch> entries_{};
};

}  // namespace farwire::roce
