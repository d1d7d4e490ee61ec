#include "stream_end.hpp"

#include <algorithm>

namespace farwire::iwarp {

void StreamEnd::connect(const StreamEnd& peer, const Agreement& agreement) {
  bring_up(peer);
  has_crc_ = agreement.crc;
  session_.emplace(qp(), agreement);
}

template <class Frame>
bool StreamEnd::send(Frame frame) {
  static Outbox outbox;
  const WorkerLock engine_lock(qp().device().worker());
  const Lock lock(qp().lock());
  outbox.reset(has_crc_, tcp_segment_size_);
  frame(outbox);
  sent_.insert(sent_.end(), outbox.bytes().begin(), outbox.bytes().end());
  Sender& sender = session_->sender();
  sender.on_sent();
  sender.retire();
  if (qp().can_receive() && sender.failure()) qp().sends().fail(*sender.failure());
  return outbox.size() != 0;
}

void StreamEnd::take(std::span<const std::byte> bytes) {
  bool has_stopped = false;
  do {
    const auto room = inbox_.room();
    const size_t size = std::min(room.size(), bytes.size());
    std::copy_n(bytes.begin(), size, room.begin());
    inbox_.grow(size);
    bytes = bytes.subspan(size);
    send([&](Outbox& outbox) {
      const Session::Intake intake = session_->receive(inbox_.bytes(), &outbox);
      inbox_.consume(intake.consumed);
      has_stopped = size == 0 || !qp().can_receive();
    });
  } while (!bytes.empty() && !has_stopped);
}

StreamEnd::Bytes StreamEnd::give() {
  // Twice, since a request may fail only once those before it have completed.
  for (int pass = 0; pass < 2; ++pass) {
    while (send([&](Outbox& outbox) { session_->fill(outbox); })) {
    }
  }
  return std::exchange(sent_, {});
}

}  // namespace farwire::iwarp
