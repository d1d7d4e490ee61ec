#include "core/qp/receive_queue.hpp"

namespace farwire::core {

int ReceiveQueue::post(const ibv_recv_wr& request) {
  if (size() == depth()) return ENOMEM;
  if (static_cast<uint32_t>(request.num_sge) > max_segments_) return EINVAL;
  ReceiveRequest& slot = at(tail());
  slot.id = request.wr_id;
  take_segments(slot, request.sg_list, request.num_sge);
  push();
  return 0;
}

bool ReceiveQueue::claim(ClaimedReceive& claimed) {
  if (empty()) return false;
  const ReceiveRequest& request = front();
  claimed.id = request.id;
  claimed.length = request.length;
  claimed.segment_count = request.segment_count;
  if (request.segment_count == 1) {
    claimed.segments[0] = request.segments()[0];
  } else {
    std::copy_n(request.segments().begin(), request.segment_count, claimed.segments.begin());
  }
  pop();
  return true;
}

}  // namespace farwire::core
