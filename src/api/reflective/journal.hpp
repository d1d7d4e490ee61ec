#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "farwire/reflective.hpp"

namespace farwire::detail {

// Counts the bytes of all records that a writer has made.
using Position = uint64_t;

// The latest writes of one member, in a ring. Every member has one for each writer, at the same
// offset. A write goes to a copy in three steps, by three RDMA Writes:
//
//   1. its record, data included, into the journal;
//   2. its data into the copy;
//   3. the record's end into the journal's `done` word.
//
// So whatever is half done in a copy is whole in the journal. From there a reader completes it in
// its own buffer, and the survivors of the writer complete it in their copies.
class Journal {
 public:
  enum class Kind : uint8_t { write, notification, nothing };
  static constexpr int16_t everyone = -1;

  struct Head {
    uint64_t stamp;   // The record's position, salted.
    uint64_t offset;  // Or a notification's value.
    uint32_t size;
    Kind kind;
    uint8_t is_locked;  // The writer held the lock.
    int16_t target;     // Of a notification.
  };
  // A head, the data padded to whole words, and a seal: the word that `done` is to get.
  struct Record {
    Head head;
    std::byte* start;
    Position end;

    std::span<std::byte> bytes() const { return {start, length_for(head.size)}; }
    std::span<std::byte> data() const { return {start + sizeof head, head.size}; }
    std::span<std::byte> seal() const { return bytes().last(sizeof(uint64_t)); }
  };

  static constexpr size_t length_for(size_t size) {
    return sizeof(Head) + (size + 7) / 8 * 8 + sizeof(uint64_t);
  }
  static constexpr size_t longest_record = sizeof(Head) + ReflectiveMemory::max_record + 8;
  // `done` lies before the ring, and a record that starts near the ring's end runs on past it. All
  // members must agree on these sizes, whatever their pages.
  static constexpr size_t ring_offset = 4096;
  static constexpr size_t area_for(size_t capacity) { return ring_offset + capacity + 5 * 4096; }

  void attach(std::byte* area, size_t capacity, size_t copy_size);
  // A new salt makes all earlier records invalid.
  void restart(uint64_t salt, Position position);
  uint64_t salt() const { return salt_.load(std::memory_order_relaxed); }

  Position done() const { return load_done() & ~locked_bit; }
  const std::byte* done_word() const { return area_; }
  bool was_left_locked() const { return (load_done() & locked_bit) != 0; }
  // Whether the records from one position on are sure to be there when the writer is at another.
  bool reaches_back(Position oldest, Position newest) const {
    return newest - oldest <= capacity_ - longest_record;
  }
  // Whether that will still be so after one more record.
  bool has_room(Position oldest, Position newest) const {
    return reaches_back(oldest, newest + longest_record);
  }

  // Empty unless a whole, valid record starts there. Any thread may ask at any time.
  std::optional<Record> find(Position position) const;
  // For the writer's own journal, whatever the salt was.
  Record own(Position position) const;

  // The three steps in this member's own memory.
  Record append(Position position, Head head, std::span<const std::byte> data);
  static void apply(const Record& record, std::byte* copy);
  void finish(const Record& record);

 private:
  static constexpr uint64_t locked_bit = 1;

  static std::atomic_ref<uint64_t> word_at(std::byte* place) {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(place));
  }
  uint64_t load_done() const { return word_at(area_).load(std::memory_order_acquire) ^ salt(); }
  uint64_t seal_of(const Record& record) const {
    return (record.end | (record.head.is_locked != 0 ? locked_bit : 0)) ^ salt();
  }

  std::byte* area_ = nullptr;
  size_t capacity_ = 0;
  size_t copy_size_ = 0;
  // Random, so that no old data in the ring passes for a stamp or a seal.
  std::atomic<uint64_t> salt_{0};
};

// Copies a range without a lock, and completes in `to` the writes that were under way. False if it
// must be tried again: two writers had the same bytes, or a journal was lapped.
bool try_read(std::span<const Journal> journals, uint64_t writers, const std::byte* copy,
              size_t offset, std::span<std::byte> to);

// The members of a set, which has a bit for each.
class Each {
 public:
  explicit Each(uint64_t set) : set_(set) {}
  Each begin() const { return *this; }
  Each end() const { return Each(0); }
  int operator*() const { return __builtin_ctzll(set_); }
  void operator++() { set_ &= set_ - 1; }
  bool operator==(const Each&) const = default;

 private:
  uint64_t set_;
};

inline constexpr int most_members = 64;
constexpr uint64_t bit(int member) { return uint64_t{1} << member; }

}  // namespace farwire::detail
