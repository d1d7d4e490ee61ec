#pragma once

#include <array>
#include <new>

#include "core/qp/work_queue.hpp"
#include "core/qp/work_request.hpp"

namespace farwire::core {

// A receive that has left its queue for a message that is arriving.
struct ClaimedReceive {
  uint64_t id;
  uint32_t length;
  uint32_t segment_count;
  std::array<ibv_sge, limits::segments> segments;
};

// The posted receives of a QP or an SRQ, whose lock guards it.
class ReceiveQueue : public WorkQueue<ReceiveRequest> {
 public:
  ReceiveQueue(const Allocator& allocator, uint32_t depth, uint32_t max_segments)
      : WorkQueue(&allocator, QueueMemory::Purpose::receives, depth,
                  max_segments * sizeof(ibv_sge)),
        max_segments_(max_segments) {}

  uint32_t max_segments() const { return max_segments_; }

  // Appends one request. Returns 0 or an errno.
  int post(const ibv_recv_wr& request);
  // Calls `look(request)` on the request just posted, which is withdrawn if that throws.
  template <class Look>
  void show_last(Look look) {
    take_back();
    look(at(tail()));
    push();
  }
  // Takes the oldest request, unless there is none.
  bool claim(ClaimedReceive& claimed);

 private:
  uint32_t max_segments_;
};

// Posts a chain of requests with `post_one` up to the first that fails, as the verbs do.
template <class WorkRequest, class PostOne>
int post_chain(WorkRequest* request, WorkRequest** failed, PostOne post_one) {
  int error = 0;
  try {
    while (request != nullptr && (error = post_one(*request)) == 0) request = request->next;
  } catch (const std::bad_alloc&) {
    error = ENOMEM;
  }
  *failed = request;
  return error;
}

}  // namespace farwire::core
