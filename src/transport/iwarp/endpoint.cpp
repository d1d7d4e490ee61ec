#include "transport/iwarp/endpoint.hpp"

#include <sys/epoll.h>

#include "transport/iwarp/iwarp_transport.hpp"
#include "util/log.hpp"

namespace farwire::iwarp {
namespace {

// One stream's share before the locks are let go and the next has its turn.
constexpr int calls_per_turn = 4;
constexpr Duration complaint_delay = 2s;
// After the first bytes, and then after each nudge, in reverse order.
constexpr std::array<Duration, 3> nudge_delays{4s, 1s, 250ms};

}  // namespace

Endpoint::Endpoint(core::QueuePair& qp, IwarpTransport& transport, std::shared_ptr<Stream> stream)
    : GatheringConnection(qp, &transport),
      transport_(transport),
      stream_(std::move(stream)),
      session_(qp, stream_->agreement()),
      inbox_(transport.spare_buffers()),
      timer_(qp.device().worker(), *this),
      nudges_left_(stream_->agreement().is_initiator ? static_cast<int>(nudge_delays.size()) : 0) {
  stream_->attach(this);
}

Endpoint::~Endpoint() {
  stream_->attach(nullptr);
  if (stream_->is_waiting()) return;  // The program can still reject, or bring another QP.
  try {
    stream_->close();
  } catch (const std::bad_alloc&) {
    warn("out of memory: a peer was not told that its connection has ended");
  }
}

// Sending

void Endpoint::on_turn() {
  const Lock lock(qp().lock());
  pump();
}

void Endpoint::pump() {
  Sender& sender = session_.sender();
  is_in_session_ = true;
  for (int calls = 0; stream_->is_open() && !stream_->is_blocked(); ++calls) {
    sender.on_sent();
    sender.retire();
    if (calls == calls_per_turn) {
      stream_->want_turn();
      break;
    }
    Outbox& outbox = stream_->outbox();
    session_.fill(outbox);
    if (outbox.size() == 0) break;
    stream_->send(outbox);
    if (nudges_left_ != 0 && nudge_at_ == never) [[unlikely]] {
      timer_.schedule(nudge_at_ = Clock::now() + nudge_delays[--nudges_left_]);
    }
  }
  is_in_session_ = false;
  if (sender.is_held() && !qp().sends().empty() && !std::exchange(has_complained_, true)) {
    timer_.schedule(complains_at_ = Clock::now() + complaint_delay);
  }
  settle();
}

// Receiving

bool Endpoint::on_readable() {
  const Lock lock(qp().lock());
  for (int calls = 0; calls < calls_per_turn; ++calls) {
    const auto room = inbox_.room();
    const size_t size = stream_->receive(room);
    if (size == 0) {
      inbox_.consume(0);
      return calls != 0;
    }
    inbox_.grow(size);
    nudges_left_ = 0;
    nudge_at_ = never;
    take_input();
    if (size < room.size() || (stream_->interest() & EPOLLIN) == 0 || !stream_->is_open()) break;
  }
  return true;
}

void Endpoint::take_input() {
  Outbox& outbox = stream_->outbox();
  const bool had_requests = !qp().sends().empty();
  is_in_session_ = true;
  const Session::Intake intake =
      session_.receive(inbox_.bytes(), stream_->is_blocked() ? nullptr : &outbox);
  inbox_.consume(qp().can_receive() && !session_.sender().failure() ? intake.consumed
                                                                    : inbox_.bytes().size());
  stream_->send(outbox);

  if (intake.has_write || intake.has_fetch) transport_.note_one_sided();
  if (intake.consumed != 0) receive_wait_.reset();
  stream_->set_reading(!intake.lacks_receive);
  if (intake.lacks_receive) wait_for_receive();
  is_in_session_ = false;
  if (had_requests || intake.has_fetch) return pump();
  settle();
}

// Meanwhile nothing is read, so TCP holds the sender back.
void Endpoint::wait_for_receive() {
  const Instant now = Clock::now();
  if (!receive_wait_.is_waiting()) {
    qp().counters().count(host::Trouble::rnr);
    waited_for_receive_ = {};
  } else {
    // Time that this process spent stopped does not count.
    waited_for_receive_ += std::min<Duration>(now - last_look_, 100ms);
  }
  last_look_ = now;
  if (waited_for_receive_ < transport_.timeout()) {
    return timer_.schedule(receive_wait_.next_look(now));
  }
  session_.give_up_on(inbox_.bytes());
  inbox_.consume(inbox_.bytes().size());
}

// It comes with the QP's lock alone, which is enough to read the wait.
void Endpoint::on_receive_posted() {
  if (receive_wait_.is_waiting()) timer_.schedule_now();
}

void Endpoint::on_timer(Instant now) {
  const Lock lock(qp().lock());
  if (!qp().can_receive()) return;
  if (now >= complains_at_ && session_.sender().is_held() && stream_->is_open()) {
    warn(
        "QP {:#x} may not send until {} has sent something, since it connected without MPA's "
        "peer-to-peer handshake",
        qp().qp_num, stream_->peer().text());
  }
  if (now >= complains_at_) complains_at_ = never;
  if (now >= nudge_at_) {
    nudge_at_ = never;
    session_.sender().nudge();
    pump();
  }
  timer_.schedule(std::min(complains_at_, nudge_at_));
  if (receive_wait_.is_waiting() && stream_->is_open()) take_input();
}

// Endings

// Tells the peer and the user what the session has come to.
void Endpoint::settle() {
  if (qp().can_receive()) [[likely]] {
    if (take_up_failure()) session_.sender().retire();
    return;
  }
  if (!stream_->is_open()) return;
  const auto& ending = session_.ending();
  if (!ending && !session_.sender().failure()) return stream_->close();
  if (!ending) return stream_->terminate({wire::Fault::local_catastrophe});
  const std::string cause = wire::describe(ending->terminate.fault);
  if (ending->is_theirs) {
    explain("termination", "{} has terminated the connection of QP {:#x} for {}",
            stream_->peer().text(), qp().qp_num, cause);
    return stream_->close();
  }
  explain("termination", "QP {:#x} terminates its connection to {} for {}", qp().qp_num,
          stream_->peer().text(), cause);
  stream_->terminate(ending->terminate);
}

void Endpoint::on_modified() {
  if (!is_in_session_) settle();
}

// A peer that closes in the middle of an FPDU has not closed in order.
void Endpoint::on_closed(bool abruptly) {
  const Lock lock(qp().lock());
  if (!qp().can_receive()) return;
  if (abruptly || !inbox_.bytes().empty()) qp().raise(IBV_EVENT_QP_FATAL);
  inbox_.consume(inbox_.bytes().size());
  if (const auto status = session_.sender().failure()) qp().sends().fail(*status);
  qp().enter_error();
}

}  // namespace farwire::iwarp
