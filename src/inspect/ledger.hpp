#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/qp/queue_pair.hpp"
#include "inspect/stacks.hpp"

namespace farwire::inspect {

// A request whose buffers the program has not got back yet.
struct Pending {
  struct Piece {
    host::AddressRange range;
    const core::RegionRecord* region;
    bool operator==(const Piece&) const = default;
  };

  // It leaves out segments that have a wrong key or are on demand, and so may not be touched.
  static Pending of(const core::KeyView& keys, core::DomainId domain, uint64_t id, uint32_t length,
                    std::span<const ibv_sge> segments, core::Right right);
  bool has_its_pages() const;
  bool overlaps(const Pending& other) const;
  // Once a region has gone or is unmapped.
  void forget_memory() {
    pieces.clear();
    checksum.reset();
  }

  uint64_t id;
  uint32_t length;
  std::optional<core::Opcode> opcode;  // Empty for a receive.
  bool signalled;
  bool fenced;
  uint64_t position;  // Among the requests of its send queue.
  std::vector<Piece> pieces;
  const Stack* stack;
  std::optional<uint32_t> checksum;
};

// The requests of one QP or SRQ, from their posting until their completions are polled.
struct Account {
  core::Resource* queue;
  core::QueuePair* qp;  // Null for an SRQ.
  std::deque<Pending> sends;
  std::deque<Pending> receives;

  // Numbers of requests of the send queue, since it was reset.
  uint64_t posted = 0;
  uint64_t retired = 0;          // The transport has finished these.
  uint64_t covered = 0;          // The program has polled a completion for these or a later one.
  uint64_t signalled = 0;        // Up to the last that is signalled.
  std::deque<uint64_t> reports;  // `retired`, at each completion that is yet to be polled.
};

// What the program has asked for and not yet heard the end of. The tools share it, and their lock
// guards it.
class Ledger {
 public:
  void open(core::Resource& queue);
  void close(const core::Resource& queue);
  Account& account_of(const core::Resource& queue) { return accounts_.at(&queue); }
  Account* account_of(uint32_t qp_number);
  auto& accounts() { return accounts_; }
  void reset(Account& account);

  void add_send(Account& account, Pending request);
  // Gives `release` each request before `end`, and forgets it.
  template <class Release>
  void release_sends(Account& account, uint64_t end, Release release) {
    for (; !account.sends.empty() && account.sends.front().position < end;
         account.sends.pop_front()) {
      release(account.sends.front());
    }
  }

  void add_receive(Account& account, Pending request);
  std::optional<Pending> take_receive(Account& account, uint64_t id);
  void forget_memory(Pending& receive);
  bool overlaps_a_receive(const Pending& request) const;

 private:
  using Range = std::pair<uintptr_t, uintptr_t>;
  void index(const Pending& receive, int change);

  std::unordered_map<const core::Resource*, Account> accounts_;
  std::unordered_map<uint32_t, Account*> by_number_;
  std::map<Range, int> receive_ranges_;  // With how many receives have each.
};

}  // namespace farwire::inspect
