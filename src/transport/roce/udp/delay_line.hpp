#pragma once

#include <functional>
#include <map>
#include <vector>

#include "core/device/observer.hpp"
#include "host/slot.hpp"
#include "transport/roce/udp/datagram_reader.hpp"
#include "worker/worker.hpp"

namespace farwire::roce {

// Keeps the packets that --fault delays or damages, and hands each over when its time has come.
class DelayLine final : Task {
 public:
  using Deliver = std::function<void(const Datagram& datagram, host::SlotNumber steered_for)>;

  DelayLine(Worker& worker, Deliver deliver) : Task(worker), deliver_(std::move(deliver)) {}

  // False if it is full.
  bool add(const Datagram& datagram, host::SlotNumber steered_for,
           const core::Observer::Fate& fate) {
    constexpr size_t most_packets = 16'384;
    if (waiting_.size() >= most_packets) return false;
    Entry entry{datagram, steered_for, {datagram.bytes.begin(), datagram.bytes.end()}};
    if (fate.flipped_bit)
      entry.bytes[*fate.flipped_bit / 8] ^= std::byte{1} << *fate.flipped_bit % 8;
    schedule(waiting_.emplace(Clock::now() + fate.delay, std::move(entry))->first);
    return true;
  }

 private:
  struct Entry {
    Datagram datagram;
    host::SlotNumber steered_for;
    std::vector<std::byte> bytes;
  };

  void run(Instant now) override REQUIRES(worker_lock) {
    while (!waiting_.empty() && waiting_.begin()->first <= now) {
      Entry entry = std::move(waiting_.extract(waiting_.begin()).mapped());
      entry.datagram.bytes = entry.bytes;
      deliver_(entry.datagram, entry.steered_for);
    }
    if (!waiting_.empty()) schedule(waiting_.begin()->first);
  }

  Deliver deliver_;
  std::multimap<Instant, Entry> waiting_;
};

}  // namespace farwire::roce
