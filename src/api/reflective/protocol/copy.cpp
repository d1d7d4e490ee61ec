// Keeps the program's copy equal to the store. Peers place writes in the copy whatever their
// versions, and at any moment, so each such range is compared once its data is known to have
// landed.
#include "api/reflective/protocol/replica.hpp"

namespace farwire::detail::reflective {

void Replica::show(size_t offset, std::span<const std::byte> data) {
  if (data.empty()) return;
  std::vector<std::byte> with_held;
  if (lock_.held_bytes() != 0) [[unlikely]] {
    with_held.assign(data.begin(), data.end());
    lock_.overlay(offset, with_held);
    data = with_held;
  }
  std::atomic_thread_fence(std::memory_order_release);
  copy_payload_in_order(&copy_[offset], data.data(), data.size());
}

bool Replica::copy_differs(Range range) const {
  const LikeDma like_dma;
  return std::memcmp(&copy_[range.offset], store_.bytes(range).data(), range.size) != 0;
}

void Replica::take_placed() {
  take_placed_records();
  if (!doubts_.empty()) mend_copy();
}

void Replica::take_placed_records() {
  for (const int member : Each(placing_ & feeding_)) {
    Peer& peer = peers_[member];
    while (const auto write = network_.next_placed(member)) {
      // The data of the one before has landed. If this one has the same range, one look will do.
      if (peer.landing && peer.landing->range() != write->record.range()) {
        doubts_.push_back(peer.landing->range());
      }
      if (peer.landing) peer.landed = peer.landing->version.stamp;
      peer.landing = write->record;
      accept(*write, Arrival::placed);
      horizon_.raise(write->record.version);
    }
  }
}

void Replica::settle(Peer& peer, Stamp landed) {
  peer.landed = std::max(peer.landed, landed);
  if (!peer.landing || peer.landing->version.stamp > landed) return;
  doubts_.push_back(peer.landing->range());
  peer.landing.reset();
}

bool Replica::may_yet_land(const Version& version) const {
  const int member = member_of(version.origin);
  return (placing_ & feeding_ & bit(member)) != 0 &&
         is_same_process(version.origin, peers_[member].origin) &&
         version.stamp > peers_[member].landed;
}

void Replica::mend_copy() {
  std::vector<std::pair<Range, Version>> wrong;
  std::erase_if(doubts_, [&](Range range) {
    if (!copy_differs(range)) return true;
    bool is_decided = true;
    store_.each_part(range, [&](Range part, const Store::Mark& mark) {
      if (!copy_differs(part)) return;
      if (may_yet_land(mark.version)) {
        is_decided = false;
      } else {
        wrong.emplace_back(part, mark.version);
      }
    });
    return is_decided;
  });
  if (wrong.empty()) return;
  // A newer write may be the reason. Its record came before its data, so that is here by now.
  std::atomic_thread_fence(std::memory_order_acquire);
  take_placed_records();
  for (const auto& entry : wrong) {
    store_.each_part(entry.first, [&](Range part, const Store::Mark& mark) {
      if (mark.version == entry.second) show_stored(part);
    });
  }
}

}  // namespace farwire::detail::reflective
