// A small RPC-over-RDMA client, and RPC on TCP for the other side.
#pragma once

#include <string>

#include "farwire/memory.hpp"
#include "farwire/raw.hpp"
#include "gateway/nfs/header.hpp"
#include "rpc.hpp"
#include "util/descriptor.hpp"

namespace storage_test {

using namespace farwire;
using namespace farwire::nfs;
using namespace std::chrono_literals;

inline constexpr auto patience = 30s;

Data pattern(unsigned seed, size_t size);
void put_opaque(XdrWriter& out, ByteView bytes);

class Requester {
 public:
  struct Received {
    Header header;
    Data payload;
    std::optional<uint32_t> invalidated_key;
  };

  // `memory` is for the gateway to read and write. With no terms it sends no private data.
  Requester(const std::string& address, size_t memory_size,
            std::optional<Terms> terms = Terms{false, 4096, 4096});

  std::span<std::byte> memory() const { return memory_.span(); }
  Segment segment(size_t offset, size_t length) const;
  // The same under a key of its own, which the gateway may invalidate.
  Segment window(size_t offset, size_t length);

  void send(const Header& header, ByteView payload);
  void send_raw(ByteView bytes);
  Received receive(Timeout timeout = patience);
  RawConnection& link() { return link_; }

 private:
  static constexpr size_t slots = 40, slot_size = 4096;
  std::span<std::byte> slot(size_t index) const;

  Region<std::byte> messages_{2 * slots * slot_size}, memory_;
  RawConnection link_;
  RawMemory messages_key_, memory_key_, for_windows_;
  std::vector<RawMemory> windows_;
  size_t sent_ = 0;
};

// A connection whose calls wait, and throw after `patience`.
class TcpPeer {
 public:
  explicit TcpPeer(Descriptor socket);
  static TcpPeer connect(const std::string& address);

  void write(ByteView record, size_t fragment_size = SIZE_MAX) const;
  // Empty at the end of the stream.
  Data read() const;
  // In place. It must fit.
  ByteView read(std::span<std::byte> buffer) const;
  int descriptor() const { return socket_.get(); }

 private:
  Descriptor socket_;
};

}  // namespace storage_test
