// Taking in the writes of others. Joining, the end of a partition, a broken link and the death of a
// writer all come to the same: a member sees that a peer has writes which will not come by
// themselves, and pulls what lies beyond its own horizon. Such a delta is applied in one step.
#include "api/reflective/protocol/replica.hpp"

namespace farwire::detail::reflective {
namespace {

constexpr size_t largest_delta_piece = size_t{64} * 1024;
// Then the rest is sent at once, since the writers are outrunning the link.
constexpr int most_rounds = 4;

}  // namespace

// `senders` is the horizon of the member that sent it, if it is part of a delta.
void Replica::accept(const Write& write, Arrival arrival, const Horizon* senders) {
  const Store::Mark theirs{write.record.version, write.record.base};
  clock_ = std::max(clock_, theirs.version.stamp);
  store_.apply(write, [&](Range part, const Store::Mark& ours) {
    const auto data = write.data.subspan(part.offset - write.record.offset(), part.size);
    const bool wins = theirs.version > ours.version;
    if (ours.version.stamp != 0 && !is_same_process(ours.version.origin, theirs.version.origin) &&
        !std::ranges::equal(data, store_.bytes(part))) [[unlikely]] {
      const Store::Mark& winner = wins ? theirs : ours;
      const Version& loser = wins ? ours.version : theirs.version;
      const bool were_apart =
          senders != nullptr && !senders->covers(ours.version) && !horizon_.covers(theirs.version);
      // Only this process knows for certain that it came after the others with its id.
      if (member_of(loser.origin) == id_ && member_of(winner.version.origin) == id_) {
        const auto own = wins ? store_.bytes(part) : data;
        if (is_same_process(loser.origin, origin_)) {
          to_restate_.emplace_back(part.offset, std::vector(own.begin(), own.end()));
          return;
        }
      }
      if (loser.stamp > winner.base || (were_apart && loser.stamp != winner.base)) {
        report_conflict(member_of(loser.origin), part);
      }
    }
    if (wins && arrival == Arrival::sent) show(part.offset, data);
  });
}

void Replica::report_conflict(int loser, Range range) {
  using Kind = ReflectiveEvent::Kind;
  if (events_.empty() || events_.newest().kind != Kind::conflict ||
      events_.newest().member != loser) {
    return events_.add({Kind::conflict, loser, range.offset, range.size});
  }
  ReflectiveEvent& event = events_.newest();
  const size_t end = std::max(event.offset + event.size, range.end());
  event.offset = std::min(event.offset, range.offset);
  event.size = end - event.offset;
}

void Replica::restate_own_writes() {
  if (to_restate_.empty()) return;
  // The newest first, and only where the earlier life still stands.
  auto all = std::exchange(to_restate_, {});
  std::ranges::reverse(all);
  for (auto& entry : all) {
    const size_t offset = entry.first;
    lock_.overlay(offset, entry.second);
    std::vector<Range> parts;
    store_.each_part({offset, entry.second.size()}, [&](Range part, const Store::Mark& mark) {
      const Origin origin = mark.version.origin;
      if (member_of(origin) == id_ && !is_same_process(origin, origin_)) parts.push_back(part);
    });
    for (const Range part : parts) {
      const Write write{Record::of({tick(), origin_}, store_.base_for(part, origin_), part),
                        std::span(entry.second).subspan(part.offset - offset, part.size)};
      lock_.holds_writes() ? lock_.hold(write) : commit(write);
    }
    show_stored({offset, entry.second.size()});
  }
  last_held_ = std::max(last_held_, lock_.holds_writes() ? clock_ : 0);
}

void Replica::note_horizon(int member, const Horizon& horizon) {
  peers_[member].horizon.raise(horizon);
  may_lack_ |= !horizon.latest().empty();
}

bool Replica::needs_delta_from(int member) const {
  const auto is_lacking = [&](const Version& version) {
    const int writer = member_of(version.origin);
    const bool is_coming = (feeding_ & bit(writer)) != 0 && peers_[writer].origin == version.origin;
    return !is_coming && version.origin != origin_ && !horizon_.covers(version);
  };
  return (feeding_ & bit(member)) == 0 ||
         std::ranges::any_of(peers_[member].horizon.latest(), is_lacking);
}

// From one member at a time, so that nothing is fetched twice.
void Replica::pull() {
  if (taking_ || !std::exchange(may_lack_, false)) return;
  const int count = static_cast<int>(peers_.size());
  for (int step = 1; step <= count; ++step) {
    const int member = (last_pulled_ + step) % count;
    if ((agreed_ & bit(member)) == 0 || !needs_delta_from(member)) continue;
    // Nobody reads a member that is still blank, so it needs no second copy of what it gets.
    taking_ = Taking{member, !has_joined_ && feeding_ == 0 && horizon_.latest().empty()};
    last_pulled_ = member;
    Encoder message(horizon_);
    return tell(member, Type::pull, message);
  }
}

// In rounds, as fast as the link takes it, while the writers go on. Each round has what changed
// during the one before. The last is small and is made in one step, so the sum is a snapshot.
void Replica::give(int member) {
  Peer& peer = peers_[member];
  if (taking_ && taking_->is_direct && taking_->has_begun) return;
  const size_t piece = std::min(largest_delta_piece, terms_.backlog / 2);
  while (peer.giving && !network_.is_backed_up(member)) {
    Giving& giving = *peer.giving;
    bool is_last = false;
    if (giving.offset == 0) {
      giving.round_began = store_.age();
      is_last =
          ++giving.rounds == most_rounds || store_.changed_since(peer.given) <= terms_.backlog;
    }
    do {
      Encoder message;
      giving.offset = store_.collect(giving.offset, peer.given, giving.known, [&](const Write& it) {
        message.add(it);
        return message.body().size() < piece;
      });
      if (!message.body().empty()) tell(member, Type::delta, message);
    } while (is_last && giving.offset != 0);
    if (giving.offset == 0) peer.given = giving.round_began;
    if (!is_last) continue;

    peer.giving.reset();
    const bool is_new = (std::exchange(fed_, fed_ | bit(member)) & bit(member)) == 0;
    Encoder end(horizon_);
    tell(member, Type::delta_end, end);
    if (is_new && (feeding_ & bit(member)) != 0) on_present(member);
  }
}

void Replica::on_delta(Decoder& message) {
  const auto whole = message.rest();
  taking_->has_begun = true;
  while (message.has_more()) {
    const Write write = message.take_write();
    if (!taking_->is_direct) continue;
    // Later rounds replace earlier ones, which is no conflict.
    store_.apply(write, [](Range /*part*/, const Store::Mark& /*old*/) {});
    show_stored(write.record.range());
  }
  if (!taking_->is_direct) taking_->parts.emplace_back(whole.begin(), whole.end());
}

void Replica::on_delta_end(int member, const Horizon& theirs) {
  // The last round first. What the sender has replaced since an earlier one is then ignored.
  std::ranges::reverse(taking_->parts);
  for (const auto& part : taking_->parts) {
    for (Decoder writes(part, terms_.size); writes.has_more();) {
      accept(writes.take_write(), Arrival::sent, &theirs);
    }
  }
  taking_.reset();
  horizon_.raise(theirs);
  note_horizon(member, theirs);
  may_lack_ = true;
  for (const int other : Each(agreed_)) peers_[other].is_owed_news = true;
  const bool is_new = (std::exchange(feeding_, feeding_ | bit(member)) & bit(member)) == 0;
  if (is_new && (fed_ & bit(member)) != 0) on_present(member);
}

void Replica::abandon_delta() {
  if (taking_->is_direct) {
    for (const Range range : store_.clear()) show_stored(range);
  }
  taking_.reset();
}

}  // namespace farwire::detail::reflective
