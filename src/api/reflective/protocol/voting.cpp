// A member as a voter on the lock. An answer that holds only its ballot is a refusal.
#include <tuple>

#include "api/reflective/protocol/lock.hpp"

namespace farwire::detail::reflective {

// The latest holder, or else the earliest claimant. -1 if there is neither.
int Lock::favourite() const {
  std::optional<std::tuple<Ballot, Stamp, int>> first;
  for (const int member : Each(voters_)) {
    const Stance& stance = member == id_ ? Stance{open_claim(), tenure_} : stances_[member];
    const std::tuple place(~stance.tenure, stance.claim, member);
    if (stance.claim != 0 && (!first || place < *first)) first = place;
  }
  return first ? std::get<int>(*first) : -1;
}

Stance Lock::stance_to(int member) const {
  const Stamp theirs = stances_[member].claim;
  return {open_claim(), tenure_, theirs != 0 && favourite() == member ? theirs : 0, newest_,
          newest_tenure_};
}

void Lock::on_stance(int member, const Stance& stance) {
  stances_[member] = stance;
  note_proposal(stance.newest, stance.of_whom);
}

void Lock::note_proposal(Ballot ballot, Ballot tenure) {
  if (ballot <= newest_) return;
  newest_ = ballot;
  newest_tenure_ = tenure;
  if (tenure_ != 0 && tenure != tenure_ && ballot > last_proposed_) step_down();
}

void Lock::tell(int member, Type type, Encoder message) {
  if (member != id_) return host_.tell(member, type, message);
  Decoder own(message.body(), memory_size_);
  on_message(member, type, own);
}

void Lock::on_message(int member, Type type, Decoder& message) {
  switch (type) {
    case Type::prepare: return on_prepare(member, message.take<Ballot>());
    case Type::vote: return on_vote(member, message);
    case Type::propose: return on_proposal(member, message);
    case Type::accept: return on_accept(member, message);
    default: Decoder::require(false);
  }
}

void Lock::forget_stored() {
  std::deque<KeptWrite>& writes = accepted_.writes;
  while (!writes.empty() && host_.horizon().covers(writes.front().record.version)) {
    writes.pop_front();
  }
}

void Lock::on_prepare(int member, Ballot ballot) {
  Encoder vote(ballot);
  if (ballot > promised_ && favourite() == member) {
    promised_ = ballot;
    if (offer_) tell(offer_->member, Type::accept, Encoder(offer_->proposal.deed.ballot));
    offer_.reset();
    forget_stored();
    vote.add(accepted_.deed);
    vote.add(host_.horizon());
    for (const KeptWrite& write : accepted_.writes) vote.add(write.view());
  }
  tell(member, Type::vote, std::move(vote));
}

void Lock::on_proposal(int member, Decoder& message) {
  const auto deed = message.take<Deed>();
  const bool is_first = message.take<uint64_t>() != 0;
  const bool continues = offer_ || accepted_.deed.ballot == deed.ballot;
  if (deed.ballot != promised_ || !(is_first || continues)) {
    return tell(member, Type::accept, Encoder(deed.ballot));
  }
  if (is_first) {
    offer_ = Offer{member, message.take_horizon()};
    if (member != id_) host_.note_horizon(member, offer_->needs);
  }
  Proposal& proposal = offer_ ? offer_->proposal : accepted_;
  proposal.deed = deed;
  while (message.has_more()) proposal.writes.emplace_back(message.take_write());
  if (offer_) return take_offer();
  forget_stored();
  tell(member, Type::accept, Encoder(deed.ballot, deed.serial));
}

// The writes that this replaces are then in the store, where the next claimant will find them.
void Lock::take_offer() {
  if (!offer_ || !host_.horizon().covers(offer_->needs)) return;
  const int member = offer_->member;
  accepted_ = std::move(offer_->proposal);
  offer_.reset();
  note_proposal(accepted_.deed.ballot, accepted_.deed.tenure);
  tell(member, Type::accept, Encoder(accepted_.deed.ballot, accepted_.deed.serial));
}

}  // namespace farwire::detail::reflective
