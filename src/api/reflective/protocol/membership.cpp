// Links, heartbeats, and who is listed as a member.
#include "api/reflective/protocol/replica.hpp"

namespace farwire::detail::reflective {
namespace {

// Silence is counted in this member's own beats, so one that was stopped accuses nobody.
constexpr int beats_of_patience = 4;

std::string text_of(const Terms& terms) {
  return fmt::format("a size of {}, a backlog of {}, a patience of {} ms and Quorum::{}",
                     terms.size, terms.backlog, terms.patience / 1ms,
                     terms.needs_majority != 0 ? "majority" : "each_side");
}

}  // namespace

void Replica::on_linked(int member, bool can_place) {
  linked_ |= bit(member);
  awaited_ |= bit(member);
  if (can_place) placing_ |= bit(member);
  Encoder message(terms_);
  tell(member, Type::terms, message);
}

void Replica::on_terms(int member, const Terms& theirs) {
  if (theirs == terms_) {
    agreed_ |= bit(member);
    may_lack_ = true;
    return;
  }
  // It is ignored, and not cut off, since our own terms must still reach it.
  obstacle_ = error_of(Errc::protocol, "member {} has {}, but member {} has {}", member,
                       text_of(theirs), id_, text_of(terms_));
}

void Replica::on_unlinked(int member) {
  take_placed_records();
  settle(peers_[member], UINT64_MAX);
  const bool was_present = (present() & bit(member)) != 0;
  for (Members* set : {&linked_, &agreed_, &placing_, &fed_, &feeding_}) *set &= ~bit(member);
  peers_[member] = {};
  mend_copy();
  if (taking_ && taking_->member == member) abandon_delta();
  may_lack_ = true;
  lock_.on_stance(member, {});
  if (!was_present) return;
  // After a stall, some links are made again before the others are known to have ended.
  const Instant now = network_.now();
  is_cut_off_ |= present() == 0 || is_overdue(now) || now < blames_stall_until_;
  lock_.set_voters(present());
}

void Replica::on_present(int member) {
  const Origin origin = peers_[member].origin;
  const bool is_known = is_same_process(std::exchange(last_met_[member], origin), origin);
  if (!is_known && (listed_ & bit(member)) != 0) unlist(member);
  if ((listed_ & bit(member)) == 0) events_.add({ReflectiveEvent::Kind::joined, member});
  listed_ |= bit(member);
  if (std::exchange(is_cut_off_, false) && is_known) ++rejoins_;
  blames_stall_until_ = {};
  lock_.set_voters(present());
}

// All have heard that we miss it, have not reached it either, and have the same of its writes.
bool Replica::has_departed(int member) const {
  const auto lacks = [&](const Horizon& one, const Horizon& other) {
    return std::ranges::any_of(other.latest(), [&](const Version& version) {
      return member_of(version.origin) == member && !one.covers(version);
    });
  };
  for (const int other : Each(present())) {
    const Peer& peer = peers_[other];
    if ((peer.status.news.missed & ~peer.status.news.linked & bit(member)) == 0 ||
        lacks(horizon_, peer.horizon) || lacks(peer.horizon, horizon_)) {
      return false;
    }
  }
  return (linked_ & bit(member)) == 0;
}

void Replica::unlist(int member) {
  listed_ &= ~bit(member);
  early_notices_[member].clear();
  events_.add({ReflectiveEvent::Kind::left, member});
}

Status Replica::status_for(int member) const {
  const Peer& peer = peers_[member];
  Status::News news{.linked = agreed_,
                    .missing = missing(),
                    .missed = peer.status.news.missing,
                    .onward = UINT64_MAX,
                    .stance = lock_.stance_to(member)};
  for (const int other : Each(news.missed & agreed_)) {
    news.onward = std::min(news.onward, peers_[other].horizon.of_process(peer.origin));
  }
  return {news, peer.landed, peer.position_taken};
}

void Replica::tell_status(int member, bool is_beat) {
  Peer& peer = peers_[member];
  const Status status = status_for(member);
  const bool is_urgent = std::exchange(peer.is_owed_news, false) || status.news != peer.told.news;
  if (!std::exchange(peer.is_owed_answer, false) && !is_urgent && !is_beat &&
      status.position - peer.told.position < terms_.backlog / 4) {
    return;
  }
  const Horizon news = horizon_.beyond(peer.told_horizon);
  peer.told_horizon.raise(news);
  peer.told = status;
  Encoder message(status, news);
  send(member, Type::status, message, is_urgent);
}

void Replica::beat(Instant now) {
  if (is_overdue(now)) blames_stall_until_ = now + 2 * terms_.patience;
  beat_at_ = now + terms_.patience / beats_of_patience;
  for (const int member : Each(linked_)) {
    if (++peers_[member].silent_beats == beats_of_patience + 2) {
      network_.cut(member, "the member has been silent for too long");
    }
  }
}

void Replica::advance_membership(Instant now) {
  const bool is_beat = now >= beat_at_;
  if (is_beat) beat(now);
  for (const int member : Each(missing())) {
    if (has_departed(member)) unlist(member);
  }
  for (const int member : Each(agreed_)) tell_status(member, is_beat);
  if (!has_joined_) has_joined_ = !obstacle_ && ((awaited_ | linked_) & ~present()) == 0;
}

}  // namespace farwire::detail::reflective
