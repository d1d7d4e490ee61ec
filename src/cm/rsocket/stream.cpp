#include "cm/rsocket/stream.hpp"

#include <endian.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "util/bytes.hpp"

namespace farwire::rsocket {
namespace {

constexpr uint8_t version = 1;
constexpr uint8_t big_endian_flag = 1;
constexpr bool is_big_endian = std::endian::native == std::endian::big;

// The top three bits of a message.
enum class Op : uint32_t { data = 0, grant = 4, control = 7 };
enum class Control : uint32_t { disconnect, keepalive, shutdown };

constexpr uint32_t message_of(Op op, uint32_t value) {
  return static_cast<uint32_t>(op) << 29 | value;
}

constexpr Target swapped(Target target) {
  return {__builtin_bswap64(target.address), __builtin_bswap32(target.key),
          __builtin_bswap32(target.length)};
}

constexpr Target as_big_endian(Target target) { return is_big_endian ? target : swapped(target); }

struct Greeting {
  uint8_t version;
  uint8_t flags;
  uint16_t credits;
  uint32_t for_iomaps;
  Target table;
  Target first_half;
};
static_assert(sizeof(Greeting) == Terms::size);

}  // namespace

std::optional<Terms> Terms::parse(std::span<const std::byte> bytes) {
  if (bytes.size() < size) return std::nullopt;
  const auto greeting = load<Greeting>(bytes.data());
  const Terms terms{(greeting.flags & big_endian_flag) != 0, be16toh(greeting.credits),
                    as_big_endian(greeting.table), as_big_endian(greeting.first_half)};
  const bool is_sound = greeting.version == version && terms.credits != 0 &&
                        terms.table.length >= 2 && terms.first_half.length != 0;
  return is_sound ? std::optional(terms) : std::nullopt;
}

std::array<std::byte, Terms::size> Terms::emit() const {
  return std::bit_cast<std::array<std::byte, size>>(
      Greeting{version, is_big_endian ? big_endian_flag : uint8_t{0}, htobe16(credits), 0,
               as_big_endian(table), as_big_endian(first_half)});
}

Stream::Stream(std::span<std::byte> ring, std::byte* table, uint32_t key, uint16_t receives)
    : ring_(ring.first(ring.size() / 2 * 2)),
      table_(table),
      key_(key),
      receives_(receives),
      lent_(half()),
      granted_until_(receives) {}

Target Stream::half_at(uint64_t position) const {
  return {as_address(&ring_[position % ring_.size()]), key_, static_cast<uint32_t>(half())};
}

Terms Stream::terms() const {
  return {is_big_endian, receives_, {as_address(table_), key_, table_entries}, half_at(0)};
}

void Stream::start(const Terms& theirs) {
  theirs_ = theirs;
  target_ = theirs.first_half;
  may_send_until_ = theirs.credits;
}

// Sending

uint32_t Stream::room() {
  if (target_.length == 0) {
    // The peer fills an entry at any moment, and its last word lands last.
    std::byte* const entry = table_ + next_target_ * sizeof(Target);
    const LikeDma like_dma;
    const std::atomic_ref last_word(*reinterpret_cast<uint64_t*>(entry + sizeof(uint64_t)));
    if (last_word.load(std::memory_order_acquire) == 0) return 0;
    target_ = load<Target>(entry);
    last_word.store(0, std::memory_order_relaxed);
    next_target_ = (next_target_ + 1) % table_entries;
  }
  return sent_ == may_send_until_ ? 0 : std::min(target_.length, longest_transfer);
}

Stream::Post Stream::send(uint32_t size) {
  const Post post{message_of(Op::data, size), {target_.address, target_.key, size}};
  target_.address += size;
  target_.length -= size;
  ++sent_;
  return post;
}

std::optional<Stream::Post> Stream::take_grant() {
  const bool has_free_half = lent_ + half() <= consumed_ + ring_.size();
  if (!has_free_half && static_cast<uint16_t>(granted_until_ - received_) > receives_ / 2) {
    return std::nullopt;
  }
  granted_until_ = static_cast<uint16_t>(received_ + receives_);
  Post post{message_of(Op::grant, granted_until_)};
  if (!has_free_half) return post;
  const Target lent = half_at(std::exchange(lent_, lent_ + half()));
  post.lent = theirs_.is_big_endian == is_big_endian ? lent : swapped(lent);
  post.to = {theirs_.table.address + next_entry_ * sizeof(Target), theirs_.table.key, sizeof lent};
  next_entry_ = (next_entry_ + 1) % theirs_.table.length;
  return post;
}

Stream::Post Stream::farewell(Farewell kind) {
  const Control control = kind == Farewell::disconnect ? Control::disconnect : Control::shutdown;
  return {message_of(Op::control, static_cast<uint32_t>(control))};
}

Stream::Post Stream::keepalive() {
  return {message_of(Op::control, static_cast<uint32_t>(Control::keepalive))};
}

// Receiving

bool Stream::on_message(uint32_t message) {
  const uint32_t value = message & longest_transfer;
  switch (static_cast<Op>(message >> 29)) {
    case Op::data:
      if (farewell_ || value > lent_ - arrived_ || received_ == granted_until_) return false;
      arrived_ += value;
      ++received_;
      return true;
    case Op::grant: may_send_until_ = static_cast<uint16_t>(value); return true;
    case Op::control:
      if (static_cast<Control>(value) == Control::disconnect) farewell_ = Farewell::disconnect;
      if (static_cast<Control>(value) == Control::shutdown && !farewell_) {
        farewell_ = Farewell::no_more_data;
      }
      return value <= static_cast<uint32_t>(Control::shutdown);
    default: return false;  // We have offered no table for riomap.
  }
}

size_t Stream::peek(size_t skipped, std::span<std::byte> to) const {
  const size_t size = std::min(to.size(), unread() - skipped);
  if (size == 0) return 0;
  const size_t start = (consumed_ + skipped) % ring_.size();
  const size_t first = std::min(size, ring_.size() - start);
  copy_payload(to.data(), &ring_[start], first);
  copy_payload(to.data() + first, ring_.data(), size - first);
  return size;
}

}  // namespace farwire::rsocket
