// Links to all running members, heartbeats over them, and what to do when one ends.
#include <algorithm>
#include <cstring>
#include <tuple>

#include "api/reflective/replica.hpp"

namespace farwire::detail {

using namespace reflective;

namespace {

// Silence is counted in this member's own beats, so one that was stopped accuses nobody.
constexpr int beats_of_patience = 4;

// Of two sets of members that have worked apart, the one with the lower rank keeps its copy.
auto rank_of(const Status& status) {
  return std::tuple(status.founded, -std::popcount(status.view), std::countr_zero(status.view));
}

}  // namespace

void Replica::await_first_join(Instant deadline) {
  hub_->sleep_until([&] { return was_live_ || obstacle_; }, deadline);
  if (was_live_) return;
  if (obstacle_) throw Error(obstacle_->code(), obstacle_->what());
  fail(Errc::timed_out, "member {} could not join in time; it must reach every present member",
       id_);
}

uint64_t Replica::members() const {
  if (!is_live()) return 0;
  return (view_ | repairing_ | bit(id_)) & ~(joiner_ ? bit(*joiner_) : 0);
}

Status Replica::status() const {
  return {.phase = phase_,
          .view = members() & ~repairing_,
          .founded = founded_,
          .is_busy = joiner_ || repairing_ != 0,
          .size = copy().size(),
          .backlog = backlog_,
          .patience = patience_.count()};
}

void Replica::set_phase(Phase phase) {
  const bool changes_trust = is_live() != (phase == Phase::live);
  phase_ = phase;
  if (changes_trust) ++epoch_;
  was_live_ |= is_live();
  hub_->wake_waiters();
}

void Replica::on_open(Link& link) {
  Peer& peer = peers_[link.peer()];
  peer.silent_beats = 0;
  peer.is_absent = false;
  peer.redial_pause = {};
  if (Mesh::badge_of(link.peer_hello()).member != link.peer()) {
    return link.abort(Errc::protocol, "another member listens there, so the lists differ");
  }
  tell(link.peer(), status());
}

void Replica::on_end(Link& link) {
  const int member = link.peer();
  Peer& peer = peers_[member];
  const Instant now = Clock::now();
  const bool is_misfit = link.error().code() == Errc::protocol;
  if (is_misfit && !obstacle_) obstacle_ = link.error();
  peer.status.reset();
  peer.is_absent = is_misfit || link.is_closed() || (!link.was_open() && !link.was_answered());
  // A member that starts calls us, so one that is not running needs only a rare look.
  const bool may_be_running = link.error().code() == Errc::timed_out;
  peer.redial_pause = may_be_running ? 1s : std::clamp<Timeout>(2 * peer.redial_pause, 1s, 30s);
  peer.next_dial = peer.is_absent ? now + peer.redial_pause : now;
  hub_->ask_for_turn(peer.next_dial);

  if (join_ && (join_->view & bit(member)) != 0) return start_over();
  if ((view_ & bit(member)) == 0) return;
  // After a stall of our own, it is the others who have gone on, and their copy that counts.
  const bool was_stalled = now < stalled_until_ || now - last_beat_ > patience_ * 3 / 4;
  if (was_stalled && !link.is_closed()) return start_over();
  drop(member);
}

void Replica::cut(int member, std::string_view cause) {
  Link& link = *peers_[member].link;
  if (link.is_in_use()) link.abort(Errc::peer_lost, cause);
}

// Leaves the others, and looks for them anew.
void Replica::start_over() {
  const uint64_t known = view_ | (join_ ? bit(join_->asked) : 0);
  if (is_live() && !journals_[id_].reaches_back(flushed_, head())) flushed_ = head();
  set_phase(Phase::seeking);
  for (const int member : Each(known)) {
    cut(member, "this member is joining again");
    peers_[member].status.reset();
    peers_[member].is_streaming = false;
  }
  view_ = repairing_ = 0;
  joiner_.reset();
  join_.reset();
  ++fresh_starts_;
  has_lost_lock_ |= writes_under_lock_;
  writes_under_lock_ = false;
  lock_state_ = LockState::free;
  for (Peer& peer : peers_) {
    peer.is_absent = false;
    peer.next_dial = {};
    peer.deferred_request.reset();
  }
  hub_->ask_for_turn(Clock::now());
}

void Replica::on_status(int member, const Status& theirs) {
  const Status ours = status();
  if (theirs.size != ours.size || theirs.backlog != ours.backlog ||
      theirs.patience != ours.patience) {
    // Our own status must still reach it, so it is only ignored.
    peers_[member].is_absent = true;
    obstacle_ = error_of(Errc::protocol,
                         "member {} has a size of {}, a backlog of {} and a patience of {} ms, but "
                         "member {} has {}, {} and {} ms",
                         member, theirs.size, theirs.backlog, Timeout(theirs.patience) / 1ms, id_,
                         ours.size, ours.backlog, patience_ / 1ms);
    return;
  }
  const uint64_t everyone = UINT64_MAX >> (most_members - count_);
  if ((theirs.view & ~everyone) != 0 ||
      (theirs.phase == Phase::live && (theirs.view & bit(member)) == 0)) {
    fail(Errc::protocol, "the peer sent a malformed status");
  }
  peers_[member].status = theirs;
  const bool are_apart =
      is_live() && theirs.phase == Phase::live && (theirs.view & (view_ | members())) == 0;
  if (are_apart && rank_of(theirs) < rank_of(ours)) start_over();
}

void Replica::on_control(Link& link, const Message& message) {
  const int member = link.peer();
  peers_[member].silent_beats = 0;
  Type type{};
  std::memcpy(&type, message.data(), std::min(message.size(), sizeof type));
  if (type == Type::notification) {
    return on_notification(member, static_cast<uint32_t>(message.as<Note>().value));
  }
  if (type == Type::status) return on_status(member, message.as<Status>());
  if (type == Type::admit) return on_admit(member, message.as<Admit>());
  if (type == Type::admitted) return on_admitted(member, message.as<Admitted>());
  if (type == Type::put_off) return on_put_off(member);
  if ((view_ & bit(member)) == 0) return;
  if (type == Type::out) return on_out(member, message.as<Out>());
  if (type == Type::records) return on_records(message);

  const uint64_t value = message.as<Note>().value;
  switch (type) {
    case Type::go: return on_go(member, value);
    case Type::caught_up: return on_caught_up(member);
    case Type::joined:
      if (joiner_ == member) joiner_.reset();
      flushed_ = oldest_needed();  // Its copy has what was written while nobody else was here.
      return;
    case Type::lock_request: return on_lock_request(member, value);
    case Type::lock_grant:
      if (value == lock_stamp_) grants_awaited_ &= ~bit(member);
      return;
    case Type::loss_reported: return lost_holder_.reset();
    default: fail(Errc::protocol, "the peer sent a message of no known type");
  }
}

void Replica::on_progress() {
  if (phase_ == Phase::seeking) seek();
  if (join_) fetch_snapshot();
  if (repairing_ != 0) check_repairs();
  for (const int member : Each(view_)) pump(peers_[member]);
  if (const Status now = status(); now != last_status_) {
    last_status_ = now;
    for (int member = 0; member < count_; ++member) {
      if (member != id_) tell(member, now);
    }
  }
}

void Replica::beat(Instant now) {
  if (now - last_beat_ > patience_ * 3 / 4) stalled_until_ = now + 2 * patience_;
  last_beat_ = now;
  wanted_ = head();
  for (int member = 0; member < count_; ++member) {
    Peer& peer = peers_[member];
    if (member == id_ || !peer.link->is_open()) continue;
    if (++peer.silent_beats > beats_of_patience + 1) {
      cut(member, "the member has been silent for too long");
    } else {
      tell(member, status(), false);
    }
  }
}

Instant Replica::on_turn(Instant now) {
  const Timeout interval = patience_ / beats_of_patience;
  if (now >= last_beat_ + interval) beat(now);
  if (join_ && now >= join_->ask_at) ask_next();
  Instant due = std::min(last_beat_ + interval, join_ ? join_->ask_at : never);
  for (int member = 0; member < count_; ++member) {
    Peer& peer = peers_[member];
    if (member == id_ || peer.link->is_in_use()) continue;
    if (now >= peer.next_dial) {
      mesh_->dial(member, peer.addresses, std::max<Timeout>(2 * patience_, 1s));
    } else {
      due = std::min(due, peer.next_dial);
    }
  }
  return due;
}

// Joins the best of the live members' views. If there is none, the best of the seekers founds one.
void Replica::seek() {
  const auto claim_of = [](const Status& status, int member) {
    return std::pair(status.founded - 1, member);  // A member with no copy comes last.
  };
  const Status* best = nullptr;
  bool may_found = was_live_ || !obstacle_;
  for (int member = 0; member < count_; ++member) {
    const Peer& peer = peers_[member];
    if (member == id_) continue;
    if (!peer.status) {
      may_found &= peer.is_absent;
    } else if (peer.status->phase == Phase::live) {
      if (best == nullptr || rank_of(*peer.status) < rank_of(*best)) best = &*peer.status;
    } else {
      may_found &= peer.status->phase == Phase::seeking &&
                   claim_of(status(), id_) < claim_of(*peer.status, member);
    }
  }
  if (best == nullptr) return may_found ? found() : void();

  if ((best->view & bit(id_)) != 0) return;
  for (const int member : Each(best->view)) {
    const Peer& peer = peers_[member];
    if (!peer.link->is_open() || !peer.status || peer.status->view != best->view ||
        peer.status->is_busy != 0) {
      return;
    }
  }
  join_ = Join{.view = best->view, .session = random_bits(), .founded = best->founded};
  set_phase(Phase::joining);
  ask_next();
}

}  // namespace farwire::detail
