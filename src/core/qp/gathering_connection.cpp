#include "core/qp/gathering_connection.hpp"

#include "core/qp/queue_pair.hpp"

namespace farwire::core {

GatheringConnection::GatheringConnection(QueuePair& qp, const Transport* transport)
    : Connection(qp, transport),
      gathering_(qp.device().worker().gathering()),
      judged_(qp.sends().tail()) {}

GatheringConnection::~GatheringConnection() { gathering_.remove(*this); }

void GatheringConnection::transmit() {
  if (!has_worker_lock()) {
    is_posting_ = true;
    return await_worker_lock();
  }
  assume_worker_lock();
  const bool is_post = std::exchange(is_posting_, false);
  if (is_post && (is_backed_up() || is_held())) return;
  start_requests(is_released_);
  if (is_released_) return;
  flush();
  if (is_post) gathering_.note_sent();
}

bool GatheringConnection::is_held() {
  const SendQueue& sends = qp().sends();
  uint32_t position = std::exchange(judged_, sends.tail());
  if (sends.tail() - position > sends.size()) position = sends.head();
  const uint32_t requests = sends.tail() - position;
  size_t bytes = 0;
  for (; position != sends.tail(); ++position) bytes += sends.at(position).length;
  return gathering_.holds(*this, requests, bytes);
}

void GatheringConnection::release(bool is_last) {
  {
    const Lock lock(qp().lock());
    is_released_ = true;
    is_posting_ = false;
    if (qp().can_send()) await_resume();  // A UC QP may have gone to SQE meanwhile.
    resume();
    is_released_ = false;
  }
  if (is_last) flush();
}

// An adapter would have sent them by now.
void GatheringConnection::quiesce() {
  if (gathering_.remove(*this)) release(true);
}

}  // namespace farwire::core
