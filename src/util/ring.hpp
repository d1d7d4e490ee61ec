#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "util/bytes.hpp"
#include "util/mapping.hpp"

namespace farwire {

// Messages from one producer to one consumer, through zeroed memory that both have mapped.
//
// A message takes whole cache lines and starts with a word that holds its position and size. The
// consumer watches that word and no index, so a short message moves one line between the cores.
struct RingStorage {
  static constexpr uint32_t line_count = 2048;
  static constexpr size_t prefix_size = sizeof(uint32_t);
  static constexpr size_t max_message_size = 20 * 1024;

  struct alignas(cache_line) Line {
    std::atomic<uint32_t> prefix;
    std::array<std::byte, cache_line - prefix_size> rest;
  };

  // A message never wraps. This size says that the next one is at the start of the ring.
  static constexpr uint32_t skip = 0xffff;

  static constexpr uint32_t prefix_for(uint32_t position, size_t size) {
    return position << 16 | static_cast<uint32_t>(size);
  }
  // The size that `prefix` gives a message at `position`, or 0 if it is left over from earlier.
  static constexpr uint32_t size_in(uint32_t prefix, uint32_t position) {
    const uint32_t size = prefix - (position << 16);
    return size <= 0xffff ? size : 0;
  }
  static constexpr uint32_t lines_for(size_t size) {
    return static_cast<uint32_t>((prefix_size + size + cache_line - 1) / cache_line);
  }
  static constexpr uint32_t lines_to_end(uint32_t position) {
    return line_count - position % line_count;
  }

  Line& line(uint32_t position) { return lines[position % line_count]; }
  std::byte* message(uint32_t position) {
    return reinterpret_cast<std::byte*>(&line(position)) + prefix_size;
  }

  // Positions count lines and wrap at 2^32.
  alignas(2 * cache_line) std::atomic<uint32_t> consumed;
  alignas(2 * cache_line) std::array<Line, line_count> lines;
};

class RingProducer {
 public:
  explicit RingProducer(RingStorage& storage) : ring_(&storage) {}

  // Space for a message of 1 to max_message_size bytes, or null. It need not be published.
  std::byte* reserve(size_t size) {
    const uint32_t lines = RingStorage::lines_for(size);
    const uint32_t to_end = RingStorage::lines_to_end(tail_);
    start_ = lines <= to_end ? tail_ : tail_ + to_end;
    // The line after the message must be free too, for publish() to look at.
    if (start_ + lines - seen_consumed_ >= RingStorage::line_count) [[unlikely]] {
      seen_consumed_ = consumed();
      if (start_ + lines - seen_consumed_ >= RingStorage::line_count) return nullptr;
    }
    return ring_->message(start_);
  }

  // Ends with a full fence, so that the caller can go on to check whether the consumer sleeps.
  void publish(size_t size) {
    const uint32_t end = start_ + RingStorage::lines_for(size);
    // Old payload in the next line could pass for a prefix.
    std::atomic<uint32_t>& next = ring_->line(end).prefix;
    if (RingStorage::size_in(next.load(std::memory_order_relaxed), end) != 0) [[unlikely]] {
      next.store(0, std::memory_order_relaxed);
    }
    ring_->line(start_).prefix.store(RingStorage::prefix_for(start_, size),
                                     std::memory_order_release);
    if (start_ != tail_) [[unlikely]] {
      ring_->line(tail_).prefix.store(RingStorage::prefix_for(tail_, RingStorage::skip),
                                      std::memory_order_release);
    }
    tail_ = end;
    prefetch_for_writing(&ring_->line(end + lines_fetched_ahead));
    // Not an exchange on the prefix: the consumer would take the line back before it ran.
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  uint32_t published() const { return tail_; }
  // Acquire pairs with RingConsumer::release: its reads end before we reuse a line.
  uint32_t consumed() const { return ring_->consumed.load(std::memory_order_acquire); }

 private:
  // Far enough that the consumer, which may be watching the next line, does not take it back.
  static constexpr uint32_t lines_fetched_ahead = 4;

  RingStorage* ring_;
  uint32_t tail_ = 0;
  uint32_t start_ = 0;
  uint32_t seen_consumed_ = 0;
};

class RingConsumer {
 public:
  explicit RingConsumer(RingStorage& storage) : ring_(&storage) {}

  // Sequentially consistent, so that the caller can announce that it sleeps and then look.
  bool has_message() const { return size_at_head() != 0; }

  // The oldest message, or an empty span. It stays in the ring until pop().
  std::span<const std::byte> peek() {
    uint32_t size = size_at_head();
    if (size == RingStorage::skip) [[unlikely]] {
      head_ += RingStorage::lines_to_end(head_);
      size = size_at_head();
    }
    if (RingStorage::lines_for(size) > RingStorage::lines_to_end(head_)) [[unlikely]] {
      return {};  // Something has scribbled on the ring.
    }
    return {ring_->message(head_), size};
  }

  void pop(std::span<const std::byte> message) { head_ += RingStorage::lines_for(message.size()); }
  // For a consumer that has fallen behind. Otherwise it takes lines from under the producer.
  void prefetch() const { __builtin_prefetch(&ring_->line(head_ + 3)); }
  // Gives the space of the popped messages back to the producer.
  void release() { ring_->consumed.store(head_, std::memory_order_release); }

 private:
  uint32_t size_at_head() const {
    return RingStorage::size_in(ring_->line(head_).prefix.load(), head_);
  }

  RingStorage* ring_;
  uint32_t head_ = 0;
};

}  // namespace farwire
