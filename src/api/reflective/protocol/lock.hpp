#pragma once

#include <array>
#include <deque>
#include <optional>

#include "api/reflective/protocol/messages.hpp"

namespace farwire::detail::reflective {

// The lock of a reflective memory: this member as a claimant, and as a voter.
//
// Claimants queue by their stamps, and one goes on when all the members that it reaches favour it.
// The rest is Paxos. It collects their votes, catches up with their writes, and proposes itself
// together with whatever the last holder left undecided. Each write under the lock is proposed too,
// and enters a store only once a quorum has accepted it. So the writes of a holder that was
// replaced have reached no store, and nothing has to be undone.
class Lock {
 public:
  class Host {
   public:
    virtual ~Host() = default;
    virtual Stamp tick() = 0;
    virtual const Horizon& horizon() const = 0;
    virtual void tell(int member, Type type, Encoder& message) = 0;
    virtual void note_horizon(int member, const Horizon& horizon) = 0;
    virtual void commit(const Write& write) = 0;
    virtual void commit_notification(Members targets, uint32_t value) = 0;
    // This member's writes to those ranges were refused. Returns the origin of its later ones.
    virtual Origin on_replaced(std::span<const Range> refused) = 0;
  };

  Lock(Host& host, int id, int quorum, size_t memory_size)
      : host_(host), id_(id), quorum_(quorum), memory_size_(memory_size) {}

  // For the program.

  bool is_idle() const { return claim_ == 0; }
  bool has_quorum() const { return std::popcount(voters_) >= quorum_; }
  // Only while it is idle.
  void request();
  bool is_granted() const { return is_granted_; }
  Ballot tenure() const { return tenure_; }
  std::optional<int> lost_holder() const { return lost_holder_; }
  // Also withdraws a request. It is idle again once the outcome is known.
  void release();
  // After that: whether the writes under it are decided, and the release is as well if it can be.
  bool is_settled() const { return is_idle() || (!has_quorum() && !holds_writes()); }
  // Until the next request.
  bool was_replaced() const { return was_replaced_; }
  // From then until release().
  bool refuses_writes() const { return refuses_writes_; }

  // This member's writes, while it has the lock or they would overtake those that it made under it.

  bool holds_writes() const { return is_granted_ && !(is_releasing_ && held_.empty()); }
  void hold(const Write& write);
  void hold_notification(Members targets, uint32_t value);
  size_t held_bytes() const { return held_bytes_; }
  bool holds_any_up_to(Stamp stamp) const;
  // Puts them over what the store has for a range.
  void overlay(size_t offset, std::span<std::byte> bytes) const;

  // For the replica.

  // The other members that are present, whenever one comes or goes.
  void set_voters(Members others);
  Stance stance_to(int member) const;
  void on_stance(int member, const Stance& stance);
  void on_message(int member, Type type, Decoder& message);
  void advance();
  // Whether it waits for writes, which may land with no message.
  bool awaits_writes() const { return offer_ || stage_ == Stage::preparing; }

 private:
  enum class Stage { queueing, preparing, proposing };

  // What a proposal says of the lock.
  struct Deed {
    Ballot ballot = 0;
    Ballot tenure = 0;  // The ballot with which its holder began.
    uint64_t serial = 0;
    uint32_t is_held = 0;
    int32_t lost_holder = -1;  // One that the releasing member never got to report.
  };
  struct KeptWrite {
    explicit KeptWrite(const Write& write)
        : record(write.record), data(write.data.begin(), write.data.end()) {}
    Write view() const { return {record, data}; }

    Record record;
    std::vector<std::byte> data;
  };
  struct Proposal {
    Deed deed;
    std::deque<KeptWrite> writes;
  };
  // It is accepted once this member has all that its sender had.
  struct Offer {
    int member;
    Horizon needs;
    Proposal proposal;
  };
  struct Held {
    enum class Kind { adopted, locked, unlocked };
    Kind kind;
    uint64_t serial;
    KeptWrite write;  // With no data for a notification.
    Members targets = 0;
    uint32_t value = 0;
  };

  // lock.cpp: as a claimant.
  Stamp open_claim() const { return has_quorum() ? claim_ : 0; }
  bool is_favoured() const;
  void prepare();
  void on_vote(int member, Decoder& message);
  void decide();
  void propose();
  void on_accept(int member, Decoder& message);
  void commit_up_to(uint64_t serial);
  void push(Held held);
  void step_down();
  void reset();

  // voting.cpp
  int favourite() const;
  void on_prepare(int member, Ballot ballot);
  void on_proposal(int member, Decoder& message);
  void take_offer();
  void note_proposal(Ballot ballot, Ballot tenure);
  void forget_stored();
  void tell(int member, Type type, Encoder message);

  Host& host_;
  const int id_;
  const int quorum_;
  const size_t memory_size_;
  Members voters_ = bit(id_);
  std::array<Stance, most_members> stances_{};

  Stamp claim_ = 0;
  Stage stage_ = Stage::queueing;
  Ballot ballot_ = 0, tenure_ = 0, last_proposed_ = 0;
  Members voted_ = 0;
  Proposal best_;  // Of the votes.
  Horizon needs_;
  uint64_t serial_ = 0, proposed_serial_ = 0, grant_serial_ = 0;
  std::array<uint64_t, most_members> accepted_serials_{};
  std::deque<Held> held_;
  size_t held_bytes_ = 0;
  std::optional<int> lost_holder_;
  bool is_granted_ = false, is_releasing_ = false, was_replaced_ = false, refuses_writes_ = false;

  Ballot promised_ = 0;
  Proposal accepted_;
  std::optional<Offer> offer_;
  Ballot newest_ = 0, newest_tenure_ = 0;
};

}  // namespace farwire::detail::reflective
