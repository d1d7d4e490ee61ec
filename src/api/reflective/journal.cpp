#include "api/reflective/journal.hpp"

#include <utility>

#include "util/bytes.hpp"

namespace farwire::detail::reflective {
namespace {

constexpr size_t entry_size(size_t data_size) {
  return sizeof(Record) + (data_size + 7) / 8 * 8 + sizeof(uint64_t);
}

std::atomic_ref<uint64_t> word_at(std::byte* place) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(place));
}

}  // namespace

static_assert(Journal::ring_offset + Journal::ring_size + Journal::longest_entry <=
              Journal::area_size);

Journal::Journal(std::byte* area, uint64_t salt, size_t memory_size)
    : area_(area), salt_(salt), memory_size_(memory_size) {
  word_at(area_) = 0;
}

uint64_t Journal::peer_has_taken() const { return word_at(area_).load(std::memory_order_acquire); }

std::optional<Journal::Piece> Journal::add(const Write& write,
                                           std::span<std::byte, longest_entry> buffer) {
  if (write.data.size() > largest_write) return std::nullopt;
  const size_t size = entry_size(write.data.size());
  if (added_ + size - known_taken_ > ring_size) known_taken_ = peer_has_taken();
  if (added_ + size - known_taken_ > ring_size) return std::nullopt;
  store(buffer.data(), write.record);
  store(&buffer[size - 2 * sizeof(uint64_t)], uint64_t{0});
  copy_payload(&buffer[sizeof(Record)], write.data.data(), write.data.size());
  store(&buffer[size - sizeof(uint64_t)], added_ ^ peers_salt_);
  return Piece{ring_offset + std::exchange(added_, added_ + size) % ring_size, buffer.first(size)};
}

bool Journal::needs_attention() {
  constexpr size_t half = ring_size / 2;
  if (added_ - std::max(known_taken_, added_when_woken_) < half) return false;
  known_taken_ = peer_has_taken();
  if (added_ - known_taken_ < half) return false;
  added_when_woken_ = added_;
  return true;
}

std::optional<Write> Journal::take() {
  const LikeDma like_dma;
  std::byte* const start = area_ + ring_offset + taken_ % ring_size;
  // The record may be landing just now. Once the seal is seen, it is read again.
  const size_t glimpse = load<Record>(start).size();
  if (glimpse > largest_write) return std::nullopt;
  const auto seal = word_at(start + entry_size(glimpse) - sizeof(uint64_t));
  if (seal.load(std::memory_order_acquire) != (taken_ ^ salt_)) return std::nullopt;
  const auto record = load<Record>(start);
  if (record.size() != glimpse || !record.fits(memory_size_)) return std::nullopt;
  taken_ += entry_size(glimpse);
  return Write{record, {start + sizeof record, glimpse}};
}

std::optional<Journal::Piece> Journal::receipt() {
  if (taken_ - told_ < ring_size / 8) return std::nullopt;
  return Piece{0, std::as_bytes(std::span(&taken_, 1))};
}

}  // namespace farwire::detail::reflective
