#include "gateway/lnet/buffers.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace farwire::lnet {
namespace {

// A larger payload gets a mapping of its own, whose size is a power of two.
constexpr size_t largest_small = 4096;
// For the header, and for what keeps track of it.
constexpr size_t overhead = 256;

bool is_bulk(size_t size) { return size > largest_small; }

size_t cost_of(size_t size) { return is_bulk(size) ? std::bit_ceil(size) : size + overhead; }

// It asks room for the largest of the class, or smaller ones would take each piece that comes free.
bool fits(size_t size, size_t taken, size_t most) {
  return is_bulk(size) ? taken + largest_payload <= most
                       : taken + cost_of(largest_small) <= most / 8;
}

}  // namespace

void Buffer::note_filled() { hold_->pool.end_filling(*hold_); }

void Buffer::GiveBack::operator()(Hold* hold) const {
  hold->pool.give_back(*hold);
  delete hold;
}

Buffers::~Buffers() {
  for (const auto& [size, block] : spare_blocks_) munmap(block, size);
}

Buffers::Account Buffers::account_of(Key key) const {
  const auto found = accounts_.find(key);
  return found != accounts_.end() ? found->second : Account{};
}

// A source that stalls with its share must not fill that of its destination, so that has room for
// more.
bool Buffers::has_room(Nid from, Nid to, size_t size) const {
  const Account destination = account_of({to, is_bulk(size)});
  return !is_full(size) && !is_share_full(to, size) &&
         fits(size, account_of({from, is_bulk(size)}).sending, share_) &&
         fits(size, destination.queued + destination.expected, 3 * share_);
}

bool Buffers::is_full(size_t size) const {
  return !fits(size, used_[is_bulk(size)], limit_ / 9 * 8);
}

bool Buffers::is_share_full(Nid to, size_t size) const {
  return !fits(size, account_of({to, is_bulk(size)}).queued, share_);
}

bool Buffers::is_stuck(Nid to, size_t size, Instant now) const {
  const Account account = account_of({to, is_bulk(size)});
  return account.queued != 0 && now - account.last_departure >= patience_with_a_stuck_peer;
}

std::byte* Buffers::map_block(size_t size) {
  if (const auto spare = spare_blocks_.extract(size)) {
    spare_ -= size;
    return spare.mapped();
  }
  void* block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::byte*>(block);
}

Buffer Buffers::take(Nid from, Nid to, size_t size) {
  const size_t cost = cost_of(size);
  Buffer buffer;
  std::byte* memory = is_bulk(size) ? map_block(cost) : new std::byte[size];
  buffer.hold_.reset(new Buffer::Hold{*this, from, to, memory, size});
  used_[is_bulk(size)] += cost;
  accounts_[{from, is_bulk(size)}].sending += cost;
  accounts_[{to, is_bulk(size)}].expected += cost;
  while (used() + spare_ > limit_ && !spare_blocks_.empty()) {
    const auto spare = spare_blocks_.extract(spare_blocks_.begin());
    munmap(spare.mapped(), spare.key());
    spare_ -= spare.key();
  }
  return buffer;
}

Packet Buffers::make_packet(const Header& header, ByteView payload) {
  Packet packet{header, take(header.source, header.destination, payload.size())};
  std::copy_n(payload.data(), payload.size(), packet.payload.bytes().data());
  packet.payload.note_filled();
  return packet;
}

void Buffers::close_if_empty(Key key) {
  const Account account = account_of(key);
  if (account.sending + account.expected + account.queued == 0) accounts_.erase(key);
}

void Buffers::end_filling(Buffer::Hold& hold) {
  const size_t cost = cost_of(hold.size);
  const Key from(hold.from, is_bulk(hold.size));
  hold.is_filled = true;
  accounts_.at(from).sending -= cost;
  Account& destination = accounts_.at({hold.to, is_bulk(hold.size)});
  destination.expected -= cost;
  if (destination.queued == 0) destination.last_departure = Clock::now();
  destination.queued += cost;
  close_if_empty(from);
  ++releases_;
}

void Buffers::give_back(Buffer::Hold& hold) {
  const size_t cost = cost_of(hold.size);
  const Key to(hold.to, is_bulk(hold.size));
  if (hold.is_filled) accounts_.at(to).last_departure = Clock::now();
  if (!hold.is_filled) end_filling(hold);
  accounts_.at(to).queued -= cost;
  close_if_empty(to);
  used_[is_bulk(hold.size)] -= cost;
  ++releases_;
  if (!is_bulk(hold.size)) return delete[] hold.memory;
  spare_blocks_.emplace(cost, hold.memory);
  spare_ += cost;
}

}  // namespace farwire::lnet
