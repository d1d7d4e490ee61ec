#include "gateway/lnet/buffers.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace farwire::lnet {
namespace {

// A larger payload gets a mapping of its own, whose size is a power of two.
constexpr size_t largest_small = 4096;
// For the header, and for what keeps track of it.
constexpr size_t overhead = 256;

size_t cost_of(size_t size) { return size > largest_small ? std::bit_ceil(size) : size + overhead; }

}  // namespace

void Buffer::note_filled() { hold_->pool.end_filling(*hold_); }

void Buffer::GiveBack::operator()(Hold* hold) const {
  hold->pool.give_back(*hold);
  delete hold;
}

Buffers::~Buffers() {
  for (const auto& [size, block] : spare_blocks_) munmap(block, size);
}

Buffers::Account Buffers::account_of(Nid peer) const {
  const auto found = accounts_.find(peer);
  return found != accounts_.end() ? found->second : Account{};
}

// Pings and Lustre's requests are small, and find room while bulk data has taken all that it may.
// A source that stalls with its share must not fill that of its destination, so that has room for
// more.
bool Buffers::has_room(Nid from, Nid to, size_t size) const {
  const size_t cost = cost_of(size);
  const auto fits = [&](size_t taken, size_t most) {
    return taken + cost <= most + (size > largest_small ? 0 : most / 8);
  };
  const Account destination = account_of(to);
  return fits(used_, limit_ / 9 * 8) && fits(account_of(from).sending, share_) &&
         fits(destination.queued, share_) &&
         fits(destination.queued + destination.expected, 3 * share_);
}

bool Buffers::has_been_stuck_since(Nid to, Instant time) const {
  const Account account = account_of(to);
  return account.queued + largest_payload > share_ && account.queued != 0 &&
         account.last_departure <= time;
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
  std::byte* memory = size > largest_small ? map_block(cost) : new std::byte[size];
  buffer.hold_.reset(new Buffer::Hold{*this, from, to, memory, size});
  used_ += cost;
  accounts_[from].sending += cost;
  accounts_[to].expected += cost;
  while (used_ + spare_ > limit_ && !spare_blocks_.empty()) {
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

void Buffers::close_if_empty(Nid peer) {
  const Account account = account_of(peer);
  if (account.sending + account.expected + account.queued == 0) accounts_.erase(peer);
}

void Buffers::end_filling(Buffer::Hold& hold) {
  const size_t cost = cost_of(hold.size);
  hold.is_filled = true;
  accounts_.at(hold.from).sending -= cost;
  Account& destination = accounts_.at(hold.to);
  destination.expected -= cost;
  if (destination.queued == 0) destination.last_departure = Clock::now();
  destination.queued += cost;
  close_if_empty(hold.from);
  ++releases_;
}

void Buffers::give_back(Buffer::Hold& hold) {
  const size_t cost = cost_of(hold.size);
  if (hold.is_filled) accounts_.at(hold.to).last_departure = Clock::now();
  if (!hold.is_filled) end_filling(hold);
  accounts_.at(hold.to).queued -= cost;
  close_if_empty(hold.to);
  used_ -= cost;
  ++releases_;
  if (hold.size <= largest_small) return delete[] hold.memory;
  spare_blocks_.emplace(cost, hold.memory);
  spare_ += cost;
}

}  // namespace farwire::lnet
