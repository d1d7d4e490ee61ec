#pragma once

#include <optional>

#include "api/reflective/protocol/versions.hpp"

namespace farwire::detail::reflective {

// How one link places writes with RDMA Writes. Each end has an area for the other: a word that says
// how much that one has taken, and a ring for its entries. An entry is a record, its data, and a
// seal, which lands last.
class Journal {
 public:
  static constexpr size_t largest_write = 4096;
  static constexpr size_t longest_entry = sizeof(Record) + largest_write + sizeof(uint64_t);
  // All members must agree on these, whatever their pages.
  static constexpr size_t area_size = size_t{128} * 1024;
  static constexpr size_t ring_offset = 4096;
  static constexpr size_t ring_size = size_t{64} * 1024;  // An entry may run on past its end.

  // Bytes for the peer's area.
  struct Piece {
    size_t offset;
    std::span<const std::byte> bytes;
  };

  // The salt is random, so that nothing old in the area passes for a seal.
  Journal(std::byte* area, uint64_t salt, size_t memory_size);
  uint64_t salt() const { return salt_; }
  void set_peers_salt(uint64_t salt) { peers_salt_ = salt; }

  // Empty if the write is too long, or the ring too full. It is built in `buffer`.
  std::optional<Piece> add(const Write& write, std::span<std::byte, longest_entry> buffer);
  // Whether the peer should be woken to take entries. It is true once for each half of the ring.
  bool needs_attention();

  // Empty unless a whole, valid entry is next. The last one's data may then be overwritten.
  std::optional<Write> take();
  // Now and then, what tells the peer how much has been taken. Call note_told() if it is sent.
  std::optional<Piece> receipt();
  void note_told() { told_ = taken_; }

 private:
  uint64_t peer_has_taken() const;

  std::byte* area_;
  uint64_t salt_, peers_salt_ = 0;
  size_t memory_size_;
  uint64_t added_ = 0, added_when_woken_ = 0, known_taken_ = 0;
  uint64_t taken_ = 0, told_ = 0;
};

}  // namespace farwire::detail::reflective
