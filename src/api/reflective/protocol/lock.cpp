// A member as a claimant and holder of the lock.
#include "api/reflective/protocol/lock.hpp"

namespace farwire::detail::reflective {

void Lock::request() {
  claim_ = host_.tick();
  was_replaced_ = false;
}

void Lock::release() {
  refuses_writes_ = false;
  if (tenure_ == 0) return reset();
  is_releasing_ = true;
  ++serial_;
}

void Lock::reset() {
  claim_ = tenure_ = 0;
  stage_ = Stage::queueing;
  is_granted_ = is_releasing_ = false;
}

void Lock::push(Held held) {
  held_bytes_ += sizeof(Record) + held.write.data.size();
  held_.push_back(std::move(held));
}

// After the release a write is no part of the tenure, and waits only for its turn.
void Lock::hold(const Write& write) {
  push({is_releasing_ ? Held::Kind::unlocked : Held::Kind::locked,
        is_releasing_ ? serial_ - 1 : ++serial_, KeptWrite(write)});
}

void Lock::hold_notification(Members targets, uint32_t value) {
  hold({{.version = {host_.tick()}}});
  held_.back().targets = targets;
  held_.back().value = value;
}

bool Lock::holds_any_up_to(Stamp stamp) const {
  return is_granted_ && !held_.empty() && held_.front().write.record.version.stamp <= stamp;
}

void Lock::overlay(size_t offset, std::span<std::byte> bytes) const {
  if (!is_granted_) return;
  for (const Held& held : held_) {
    const Range range = held.write.record.range();
    const size_t begin = std::max(range.offset, offset);
    const size_t end = std::min(range.end(), offset + bytes.size());
    if (begin >= end) continue;
    copy_payload(&bytes[begin - offset], &held.write.data[begin - range.offset], end - begin);
  }
}

// Even a holder starts over, so that each voter of a ballot has been there from its start.
void Lock::set_voters(Members others) {
  for (const int member : Each(voters_ & ~others)) stances_[member].favours = 0;
  voters_ = others | bit(id_);
  stage_ = Stage::queueing;
  if (offer_ && (voters_ & bit(offer_->member)) == 0) offer_.reset();
}

void Lock::advance() {
  take_offer();
  if (open_claim() == 0) return;
  if (stage_ == Stage::queueing && is_favoured()) prepare();
  if (stage_ == Stage::preparing && voted_ == voters_ && host_.horizon().covers(needs_)) decide();
  if (stage_ == Stage::proposing && proposed_serial_ != serial_) propose();
  if (stage_ != Stage::proposing) return;
  uint64_t accepted = serial_;
  for (const int member : Each(voters_)) accepted = std::min(accepted, accepted_serials_[member]);
  commit_up_to(accepted);
  if (!is_releasing_ && accepted >= grant_serial_) is_granted_ = true;
  if (is_releasing_ && accepted == serial_) reset();
}

bool Lock::is_favoured() const {
  for (const int member : Each(voters_ & ~bit(id_))) {
    if (stances_[member].favours != claim_) return false;
  }
  return favourite() == id_;
}

void Lock::prepare() {
  stage_ = Stage::preparing;
  ballot_ = host_.tick() * most_members + static_cast<Ballot>(id_);
  voted_ = 0;
  best_ = {};
  needs_ = {};
  for (const int member : Each(voters_)) tell(member, Type::prepare, Encoder(ballot_));
}

void Lock::on_vote(int member, Decoder& message) {
  if (message.take<Ballot>() != ballot_ || stage_ != Stage::preparing) return;
  if (!message.has_more()) {
    stage_ = Stage::queueing;
    return;
  }
  Proposal theirs{message.take<Deed>()};
  const Horizon horizon = message.take_horizon();
  while (message.has_more()) theirs.writes.emplace_back(message.take_write());
  if (member != id_) host_.note_horizon(member, horizon);
  needs_.raise(horizon);
  voted_ |= bit(member);
  const auto rank_of = [](const Deed& deed) { return std::pair(deed.ballot, deed.serial); };
  if (rank_of(theirs.deed) > rank_of(best_.deed)) best_ = std::move(theirs);
}

void Lock::decide() {
  const Proposal best = std::exchange(best_, {});
  if (tenure_ != 0 && best.deed.tenure != tenure_) return step_down();
  if (tenure_ == 0) {
    tenure_ = ballot_;
    serial_ = 0;
    // A quorum may have accepted these, and then their writer has stored them. They keep their
    // versions, so that it does no harm if they arrive again.
    for (const KeptWrite& write : best.writes) {
      if (!host_.horizon().covers(write.record.version)) push({Held::Kind::adopted, 1, write});
    }
    grant_serial_ = ++serial_;
    lost_holder_.reset();
    if (best.deed.is_held != 0) lost_holder_ = static_cast<int>(best.deed.tenure % most_members);
    if (best.deed.is_held == 0 && best.deed.lost_holder >= 0) lost_holder_ = best.deed.lost_holder;
  }
  stage_ = Stage::proposing;
  last_proposed_ = ballot_;
  proposed_serial_ = 0;
  accepted_serials_ = {};
}

void Lock::propose() {
  const bool is_first = proposed_serial_ == 0;
  const Deed deed{ballot_, tenure_, serial_, is_releasing_ ? 0U : 1U,
                  is_granted_ ? -1 : lost_holder_.value_or(-1)};
  Encoder message(deed, uint64_t{is_first});
  if (is_first) message.add(host_.horizon());
  for (auto held = std::ranges::upper_bound(held_, proposed_serial_, {}, &Held::serial);
       held != held_.end(); ++held) {
    if (held->kind != Held::Kind::unlocked && held->targets == 0) message.add(held->write.view());
  }
  proposed_serial_ = serial_;
  for (const int member : Each(voters_)) tell(member, Type::propose, message);
}

void Lock::on_accept(int member, Decoder& message) {
  if (message.take<Ballot>() != ballot_ || stage_ != Stage::proposing) return;
  if (message.has_more()) {
    accepted_serials_[member] = message.take<uint64_t>();
  } else {
    stage_ = Stage::queueing;
  }
}

void Lock::commit_up_to(uint64_t serial) {
  while (!held_.empty() && held_.front().serial <= serial) {
    const Held held = std::move(held_.front());
    held_.pop_front();
    held_bytes_ -= sizeof(Record) + held.write.data.size();
    if (held.targets != 0) {
      host_.commit_notification(held.targets, held.value);
    } else {
      host_.commit(held.write.view());
    }
  }
}

// Another member has proposed itself since this one last did.
void Lock::step_down() {
  const bool had_writes_to_lose = holds_writes();
  std::vector<Range> refused;
  for (const Held& held : held_) {
    if (held.kind == Held::Kind::locked) refused.push_back(held.write.record.range());
  }
  std::erase_if(held_, [](const Held& held) { return held.kind != Held::Kind::unlocked; });
  if (had_writes_to_lose) {
    was_replaced_ = true;
    refuses_writes_ = !is_releasing_;
    const Origin origin = host_.on_replaced(refused);
    for (Held& held : held_) held.write.record.version.origin = origin;
    commit_up_to(serial_);
  }
  held_bytes_ = 0;
  const Stamp claim = is_granted_ || is_releasing_ ? 0 : claim_;
  reset();
  claim_ = claim;
}

}  // namespace farwire::detail::reflective
