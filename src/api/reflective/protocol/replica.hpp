#pragma once

#include "api/reflective/protocol/lock.hpp"
#include "api/reflective/protocol/store.hpp"

namespace farwire::detail::reflective {

// What waits for the program. Past a limit the oldest go, and the next one counts them.
template <class Item>
class Unread {
 public:
  static constexpr size_t capacity = 4096;

  bool empty() const { return items_.empty(); }
  Item& newest() { return items_.back(); }
  void add(const Item& item) {
    items_.push_back(item);
    if (items_.size() <= capacity) return;
    items_[1].dropped = items_[0].dropped + 1;
    items_.pop_front();
  }
  Item take() {
    const Item oldest = items_.front();
    items_.pop_front();
    return oldest;
  }

 private:
  std::deque<Item> items_;
};

// One member of a reflective memory, as a state machine that never waits and does no I/O.
// docs/architecture.md describes the protocol.
class Replica final : Lock::Host {
 public:
  // Its surroundings. A link is reliable and keeps its order until it ends. None of these may call
  // the replica.
  class Network {
   public:
    virtual ~Network() = default;
    virtual Instant now() = 0;
    // An urgent message wakes its receiver.
    virtual void send(int member, std::span<const std::byte> message, bool is_urgent) = 0;
    virtual bool is_backed_up(int member) = 0;
    // on_unlinked() follows.
    virtual void cut(int member, std::string_view cause) = 0;
    // Leaves a write for that member's next_placed(), and then puts its data straight into the
    // member's copy, all in the order of the link. False if that cannot be done now.
    virtual bool place(int member, const Write& write) = 0;
    // Its data lasts until the next call.
    virtual std::optional<Write> next_placed(int member) = 0;
  };
  enum class Source { elsewhere, the_copy };

  // `stored` is for the replica alone, and `copy` is what the program sees. Both are zeros. `clock`
  // should be past the stamps of this member's earlier lives, whose writes it may not have seen
  // yet.
  Replica(Network& network, int count, Origin origin, Stamp clock, const Terms& terms,
          std::span<std::byte> stored, std::span<std::byte> copy);

  // For the network. advance() must follow these, and be called again by the time that due() gives.

  void on_linked(int member, bool can_place);
  // Nothing more lands from that member, but next_placed() still gives what has.
  void on_unlinked(int member);
  // An attempt to reach it has failed.
  void on_absent(int member) { awaited_ &= ~bit(member); }
  // Throws Errc::protocol, and then the link must end.
  void on_message(int member, std::span<const std::byte> bytes);
  void advance();
  Instant due() const { return std::min({send_at_, look_at_, beat_at_}); }

  // For the program.

  bool has_joined() const { return has_joined_; }
  // Why it does not join.
  const std::optional<Error>& obstacle() const { return obstacle_; }
  void set_obstacle(const Error& error) { obstacle_ = error; }
  Members members() const { return listed_; }
  uint64_t rejoins() const { return rejoins_; }

  bool has_room() const;
  // Both need room. A write has at most ReflectiveMemory::max_record bytes.
  void write(size_t offset, std::span<const std::byte> data, Source source);
  void notify(Members targets, uint32_t value);
  void read(size_t offset, std::span<std::byte> to);
  // advance() must follow this, and the calls of lock() that change it.
  Stamp start_flush() { return flush_wanted_ = std::max(written_, last_held_); }
  bool is_flushed(Stamp stamp) const;
  Lock& lock() { return lock_; }
  Unread<Notification>& notifications() { return notifications_; }
  Unread<ReflectiveEvent>& events() { return events_; }

 private:
  // A delta that is being sent.
  struct Giving {
    Horizon known;
    Store::Age round_began = 0;
    int rounds = 0;
    size_t offset = 0;
  };
  // The one that is being received.
  struct Taking {
    int member;
    bool is_direct;
    bool has_begun = false;
    std::vector<std::vector<std::byte>> parts;
  };
  // What lasts as long as a link.
  struct Peer {
    Origin origin{};
    int silent_beats = 0;
    Status status, told;
    Horizon horizon, told_horizon;
    bool is_owed_answer = false, is_owed_news = false;

    Stamp landed = 0;  // Its writes up to here are in the copy, or never will be.
    uint64_t position_taken = 0;
    std::optional<Record> landing;  // The last that it placed.

    Encoder batch;
    uint64_t position = 0;
    uint64_t last_batch_end = 0;
    Stamp asked_about = 0;
    std::optional<Giving> giving;
    Store::Age given = 0;
  };

  // replica.cpp: messages, and this member's own writes.
  Stamp tick() override { return ++clock_; }
  const Horizon& horizon() const override { return horizon_; }
  void tell(int member, Type type, Encoder& message) override;
  void commit(const Write& write) override;
  void commit_notification(Members targets, uint32_t value) override;
  Origin on_replaced(std::span<const Range> refused) override;
  void send(int member, Type type, Encoder& message, bool is_urgent, bool wants_answer = false);
  void dispatch(int member, Type type, Decoder& message);
  bool stream(const Write& write, Members to);
  void gather();
  void send_batch(int member, bool is_flush = false);
  void on_notice(const Notice& notice);
  void deliver_notices();

  // copy.cpp: keeping the program's copy equal to the store.
  void show(size_t offset, std::span<const std::byte> data);
  void show_stored(Range range) { show(range.offset, store_.bytes(range)); }
  bool copy_differs(Range range) const;
  void take_placed();
  void take_placed_records();
  void settle(Peer& peer, Stamp landed);
  bool may_yet_land(const Version& version) const;
  void mend_copy();

  // merging.cpp
  enum class Arrival { sent, placed };
  void note_horizon(int member, const Horizon& horizon) override;
  void accept(const Write& write, Arrival arrival, const Horizon* senders = nullptr);
  void report_conflict(int loser, Range range);
  void restate_own_writes();
  bool needs_delta_from(int member) const;
  void pull();
  void give(int member);
  void on_delta(Decoder& message);
  void on_delta_end(int member, const Horizon& theirs);
  void abandon_delta();

  // membership.cpp
  Members present() const { return fed_ & feeding_; }
  Members missing() const { return listed_ & ~present() & ~bit(id_); }
  void on_terms(int member, const Terms& theirs);
  void on_present(int member);
  bool has_departed(int member) const;
  void unlist(int member);
  Status status_for(int member) const;
  void tell_status(int member, bool is_beat);
  bool is_overdue(Instant now) const { return now > beat_at_ + terms_.patience / 2; }
  void beat(Instant now);
  void advance_membership(Instant now);

  Network& network_;
  const int id_;
  const Terms terms_;
  Store store_;
  std::span<std::byte> copy_;
  Lock lock_;
  Origin origin_;
  Stamp clock_;
  Horizon horizon_;

  std::vector<Peer> peers_;
  Members linked_ = 0;
  Members agreed_ = 0;   // Linked, and on the same terms.
  Members placing_ = 0;  // The link can place writes.
  Members fed_ = 0;      // It has been sent all that we had, and gets each new write.
  Members feeding_ = 0;  // The same in the other direction.
  Members listed_;
  Members awaited_;               // The first join waits to reach them, or to fail to.
  std::vector<Origin> last_met_;  // For each member.
  bool has_joined_ = false, is_cut_off_ = false;
  std::optional<Error> obstacle_;
  uint64_t rejoins_ = 0;
  Instant beat_at_, look_at_ = never, blames_stall_until_{};

  Version last_stored_;  // Of this member's own writes.
  Stamp written_ = 0, last_held_ = 0, flush_wanted_ = 0;
  Instant last_write_{}, send_at_ = never;
  bool is_in_burst_ = false;
  std::vector<Range> doubts_;  // The copy may differ from the store there.

  std::optional<Taking> taking_;
  int last_pulled_ = 0;
  bool may_lack_ = false;
  std::vector<std::pair<size_t, std::vector<std::byte>>> to_restate_;

  std::vector<std::deque<Notice>> early_notices_;  // By source. They have overtaken its writes.
  Unread<Notification> notifications_;
  Unread<ReflectiveEvent> events_;
};

}  // namespace farwire::detail::reflective
