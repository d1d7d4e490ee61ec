// The protocol of rdma-core's rsockets, version 1, for streams.
//
// Each side writes into the other's ring, and a 32-bit message says how much. The receiver lends
// its ring in halves, by writing their places into the sender's table of targets. It also grants
// credits for messages, since each takes a receive.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace farwire::rsocket {

// A range of a peer's memory.
struct Target {
  uint64_t address;
  uint32_t key;
  uint32_t length;
};

// The private data of both ends.
struct Terms {
  static constexpr size_t size = 40;

  bool is_big_endian;
  uint16_t credits;
  Target table;  // Its length counts entries.
  Target first_half;

  // Empty unless it is of version 1, and makes sense.
  static std::optional<Terms> parse(std::span<const std::byte> bytes);
  std::array<std::byte, size> emit() const;
};

// One connection's state. It does no I/O.
class Stream {
 public:
  static constexpr uint32_t table_entries = 2;
  static constexpr size_t table_size = table_entries * sizeof(Target);
  static constexpr uint32_t longest_transfer = (1U << 29) - 1;

  // A message for the peer, after a Write unless `to` is empty.
  struct Post {
    uint32_t message;
    Target to{};
    Target lent{};  // What a control message writes.
  };
  enum class Farewell { no_more_data, disconnect };

  // The peer writes to `ring` and to `table` under `key`. It takes up to `receives` messages of
  // data.
  Stream(std::span<std::byte> ring, std::byte* table, uint32_t key, uint16_t receives);
  Terms terms() const;
  void start(const Terms& theirs);

  // How much may go in one transfer now.
  uint32_t room();
  // For so many bytes, within room().
  Post send(uint32_t size);
  // What the peer should be told now.
  std::optional<Post> take_grant();
  static Post farewell(Farewell kind);
  static Post keepalive();

  // False if it breaks the protocol.
  bool on_message(uint32_t message);
  size_t unread() const { return arrived_ - consumed_; }
  // Copies what follows the first `skipped` unread bytes, and says how many.
  size_t peek(size_t skipped, std::span<std::byte> to) const;
  void consume(size_t size) { consumed_ += size; }
  bool has_peer_finished() const { return farewell_.has_value(); }
  bool has_peer_left() const { return farewell_ == Farewell::disconnect; }

 private:
  size_t half() const { return ring_.size() / 2; }
  Target half_at(uint64_t position) const;

  std::span<std::byte> ring_;
  std::byte* table_;
  uint32_t key_;
  uint16_t receives_;

  Terms theirs_{};
  Target target_{};
  uint32_t next_target_ = 1;
  uint16_t sent_ = 0, may_send_until_ = 0;

  uint64_t arrived_ = 0, consumed_ = 0, lent_;  // Positions in the ring, never wrapped.
  uint32_t next_entry_ = 1;
  uint16_t received_ = 0, granted_until_;
  std::optional<Farewell> farewell_;
};

}  // namespace farwire::rsocket
