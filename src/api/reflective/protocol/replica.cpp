// Messages, and the way of this member's own writes to the others.
#include "api/reflective/protocol/replica.hpp"

namespace farwire::detail::reflective {
namespace {

// A write that comes this long after the last one starts a new burst.
constexpr Duration pause_between_bursts = 20us;
constexpr Duration longest_hold = 100us;
constexpr size_t full_batch = size_t{32} * 1024;
// A placed write wakes nobody, so whoever waits for one has to look.
constexpr Duration time_between_looks = 1ms;

}  // namespace

Replica::Replica(Network& network, int count, Origin origin, Stamp clock, const Terms& terms,
                 std::span<std::byte> stored, std::span<std::byte> copy)
    : network_(network),
      id_(member_of(origin)),
      terms_(terms),
      store_(stored),
      copy_(copy),
      lock_(*this, id_, terms.needs_majority != 0 ? count / 2 + 1 : 1, terms.size),
      origin_(origin),
      clock_(clock),
      peers_(static_cast<size_t>(count)),
      listed_(bit(id_)),
      awaited_(~Members{0} >> (most_members - count) & ~bit(id_)),
      last_met_(static_cast<size_t>(count)),
      beat_at_(network.now()),
      last_stored_{0, origin},
      early_notices_(static_cast<size_t>(count)) {}

void Replica::advance() {
  const Instant now = network_.now();
  take_placed();
  do {
    restate_own_writes();
    lock_.advance();
  } while (!to_restate_.empty());
  pull();
  for (const int member : Each(agreed_)) give(member);
  deliver_notices();

  // A batch waits only while the program may be adding to it.
  const bool is_due = now >= send_at_ || send_at_ == never;
  for (const int member : Each(fed_)) {
    const Peer& peer = peers_[member];
    const bool is_flush = std::min(flush_wanted_, written_) > peer.asked_about;
    if (is_due || is_flush) send_batch(member, is_flush);
  }
  if (is_due) send_at_ = never;
  advance_membership(now);
  look_at_ = lock_.awaits_writes() ? now + time_between_looks : never;
}

// Messages

void Replica::send(int member, Type type, Encoder& message, bool is_urgent, bool wants_answer) {
  Peer& peer = peers_[member];
  if (type != Type::writes) send_batch(member);
  const bool has_writes = type == Type::writes || type == Type::delta_end;
  if (has_writes || type == Type::notice) peer.position += message.body().size();
  if (has_writes) peer.last_batch_end = peer.position;
  // Writes can be placed again once these have been taken.
  wants_answer |= has_writes && (placing_ & bit(member)) != 0;
  const Stamp written = (fed_ & bit(member)) != 0 ? written_ : 0;
  network_.send(member,
                message.sealed({type, wants_answer, origin_, clock_, written, peer.position}),
                is_urgent);
}

void Replica::tell(int member, Type type, Encoder& message) { send(member, type, message, true); }

void Replica::on_message(int member, std::span<const std::byte> bytes) {
  Decoder message(bytes, terms_.size);
  const auto envelope = message.take<Envelope>();
  Decoder::require(member_of(envelope.origin) == member);
  Peer& peer = peers_[member];
  peer.origin = envelope.origin;
  if (envelope.type == Type::terms) return on_terms(member, message.take<Terms>());
  if ((agreed_ & bit(member)) == 0) return;

  take_placed();
  peer.silent_beats = 0;
  clock_ = std::max(clock_, envelope.clock);
  dispatch(member, envelope.type, message);
  restate_own_writes();
  peer.position_taken = envelope.position;
  peer.is_owed_answer |= envelope.wants_answer != 0;
  settle(peer, envelope.written);
  mend_copy();
}

void Replica::dispatch(int member, Type type, Decoder& message) {
  Peer& peer = peers_[member];
  switch (type) {
    case Type::status:
      peer.status = message.take<Status>();
      note_horizon(member, message.take_horizon());
      return lock_.on_stance(member, peer.status.news.stance);
    case Type::writes:
      Decoder::require((feeding_ & bit(member)) != 0);
      while (message.has_more()) {
        const Write write = message.take_write();
        accept(write, Arrival::sent);
        horizon_.raise(write.record.version);
      }
      // Those whom it does not reach will fetch them from here.
      for (const int other : Each(peer.status.news.missing & agreed_)) {
        peers_[other].is_owed_news = true;
      }
      return;
    case Type::notice: return on_notice(message.take<Notice>());
    case Type::pull: peer.giving = Giving{message.take_horizon()}; return;
    case Type::delta:
    case Type::delta_end:
      Decoder::require(taking_ && taking_->member == member);
      return type == Type::delta ? on_delta(message) : on_delta_end(member, message.take_horizon());
    default: return lock_.on_message(member, type, message);
  }
}

// Writes

bool Replica::has_room() const {
  for (const int member : Each(fed_)) {
    const Peer& peer = peers_[member];
    if (peer.position + peer.batch.body().size() - peer.status.position >= terms_.backlog) {
      return false;
    }
  }
  return lock_.held_bytes() < terms_.backlog;
}

void Replica::write(size_t offset, std::span<const std::byte> data, Source source) {
  // The program may have seen writes in its copy, and this one must outrank them.
  take_placed();
  const Range range{offset, data.size()};
  const Write write{Record::of({tick(), origin_}, store_.base_for(range, origin_), range), data};
  if (lock_.holds_writes()) [[unlikely]] {
    lock_.hold(write);
    last_held_ = clock_;
    if (source == Source::elsewhere) copy_payload(&copy_[offset], data.data(), data.size());
    return gather();
  }
  written_ = clock_;
  last_stored_ = write.record.version;
  const bool is_batched = stream(write, fed_);
  store_.apply(write, [](Range /*part*/, const Store::Mark& /*old*/) {});
  if (source == Source::elsewhere) show_stored(range);
  horizon_.raise(write.record.version);
  if (is_batched) gather();
}

void Replica::commit(const Write& write) {
  const Version& version = write.record.version;
  const bool is_own = version.origin == origin_;
  if (is_own) {
    last_stored_ = version;
    // The copy has had it since the call, and may by now have the program's next store.
    accept(write, Arrival::placed);
    store_.each_part(write.record.range(), [&](Range part, const Store::Mark& mark) {
      if (mark.version != version) show_stored(part);
    });
  } else {
    accept(write, Arrival::sent);
  }
  horizon_.raise(version);
  written_ = is_own ? version.stamp : tick();
  // Only the voters are sure to have what its first writer wrote before it.
  stream(write, is_own ? fed_ : present());
}

Origin Replica::on_replaced(std::span<const Range> refused) {
  for (const Range range : refused) show_stored(range);
  events_.add({ReflectiveEvent::Kind::lock_lost, id_});
  may_lack_ = true;
  return origin_ = next_origin(origin_);
}

// Says whether it has been left in a batch.
bool Replica::stream(const Write& write, Members to) {
  bool is_batched = false;
  for (const int member : Each(to)) {
    Peer& peer = peers_[member];
    // It must not overtake those that went by message, which the member has to apply itself.
    const bool may_place = (placing_ & bit(member)) != 0 && peer.batch.body().empty() &&
                           peer.status.position >= peer.last_batch_end &&
                           write.record.version.origin == origin_;
    if (may_place && network_.place(member, write)) continue;
    peer.batch.add(write);
    if (peer.batch.body().size() >= full_batch) send_batch(member);
    is_batched = true;
  }
  return is_batched;
}

// A write leaves at once if it is the first of its burst, and the last burst had no second.
void Replica::gather() {
  const Instant now = network_.now();
  const bool continues = now - std::exchange(last_write_, now) < pause_between_bursts;
  if (std::exchange(is_in_burst_, continues) || continues) {
    send_at_ = std::min(send_at_, now + longest_hold);
    return;
  }
  send_at_ = never;
  advance();
  last_write_ = network_.now();
}

void Replica::send_batch(int member, bool is_flush) {
  Peer& peer = peers_[member];
  if (peer.batch.body().empty() && !is_flush) return;
  if (is_flush) peer.asked_about = written_;
  send(member, Type::writes, peer.batch, true, is_flush);
  peer.batch.clear();
}

bool Replica::is_flushed(Stamp stamp) const {
  if (lock_.holds_any_up_to(stamp)) return false;
  Members unsure = missing();
  for (const int member : Each(fed_)) {
    const Status& status = peers_[member].status;
    if (status.written < std::min(stamp, written_)) return false;
    if (status.news.onward >= std::min(stamp, last_stored_.stamp)) {
      unsure &= ~(status.news.missed & status.news.linked);
    }
  }
  return unsure == 0;
}

void Replica::read(size_t offset, std::span<std::byte> to) {
  take_placed();
  copy_bytes(to.data(), store_.bytes({offset, to.size()}));
  lock_.overlay(offset, to);
}

// Notifications

void Replica::notify(Members targets, uint32_t value) {
  if (!lock_.holds_writes()) return commit_notification(targets, value);
  lock_.hold_notification(targets, value);
  last_held_ = clock_;
  advance();
}

void Replica::commit_notification(Members targets, uint32_t value) {
  const auto tell_by = [&](int member, int target) {
    Encoder message(Notice{last_stored_, value, target});
    tell(member, Type::notice, message);
  };
  for (const int target : Each(targets & fed_)) tell_by(target, target);
  targets &= missing() & ~fed_;
  for (const int member : Each(present())) {
    const Members reached = targets & peers_[member].status.news.linked;
    for (const int target : Each(reached)) tell_by(member, target);
    targets &= ~reached;
  }
}

void Replica::on_notice(const Notice& notice) {
  const int source = member_of(notice.after.origin);
  Decoder::require(source < std::ssize(peers_) && notice.target >= 0 &&
                   notice.target < std::ssize(peers_));
  if (notice.target == id_) {
    std::deque<Notice>& waiting = early_notices_[source];
    if (waiting.size() < Unread<Notification>::capacity) waiting.push_back(notice);
    deliver_notices();
  } else if ((fed_ & bit(notice.target)) != 0) {
    Encoder message(notice);
    tell(notice.target, Type::notice, message);
    peers_[notice.target].is_owed_news = true;
  }
}

void Replica::deliver_notices() {
  for (std::deque<Notice>& waiting : early_notices_) {
    for (; !waiting.empty() && horizon_.covers(waiting.front().after); waiting.pop_front()) {
      notifications_.add({member_of(waiting.front().after.origin), waiting.front().value});
    }
  }
}

}  // namespace farwire::detail::reflective
