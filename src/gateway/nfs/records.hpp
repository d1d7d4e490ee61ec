#pragma once

#include <array>
#include <deque>
#include <optional>
#include <stdexcept>

#include "gateway/nfs/xdr.hpp"
#include "util/descriptor.hpp"

namespace farwire::nfs {

// The stream has ended or failed.
struct StreamEnded : std::runtime_error {
  using runtime_error::runtime_error;
};

// RPC messages on TCP, with the record marking of RFC 5531, 11. No call waits.
class RecordStream {
 public:
  explicit RecordStream(Descriptor socket) : socket_(std::move(socket)) {}
  int descriptor() const { return socket_.get(); }

  // The record must last until write() has returned its tag.
  void queue(ByteView record, uint64_t tag) { outgoing_.push_back({record, tag}); }
  bool has_output() const { return !outgoing_.empty(); }
  // Returns the tag of the oldest record, if it has now been written whole.
  std::optional<uint64_t> write();

  // Returns a record's size, if it has now been read whole. What lies beyond `buffer` is dropped.
  std::optional<size_t> read(std::span<std::byte> buffer);
  // Whether read() needs the same buffer again.
  bool is_within_record() const { return received_ != 0; }

 private:
  struct Outgoing {
    ByteView record;
    uint64_t tag;
  };
  static constexpr size_t mark_size = 4;

  size_t receive(std::byte* to, size_t size, int flags) const;

  Descriptor socket_;
  std::deque<Outgoing> outgoing_;
  size_t written_ = 0;  // Of the oldest, with its mark.

  std::array<std::byte, mark_size> mark_{};
  size_t mark_received_ = 0;
  size_t fragment_left_ = 0;
  bool is_last_fragment_ = false;
  size_t received_ = 0;
};

}  // namespace farwire::nfs
