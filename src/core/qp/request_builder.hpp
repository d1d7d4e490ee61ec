#pragma once

#include <infiniband/verbs.h>

#include <span>

#include "core/qp/queue_pair.hpp"

namespace farwire::core {

// Refuses what ibv_create_qp_ex asks for beyond a plain QP, unless it is ibv_wr_* posting.
Result<> check_extensions(const Device& device, const ibv_qp_init_attr_ex& wanted);

// Gathers a batch of ibv_wr_* calls into a chain of ordinary requests. It does not hold the QP's
// lock meanwhile, so the program may poll and post receives in the middle of a batch.
class RequestBuilder {
 public:
  RequestBuilder(QueuePair& qp, const ibv_qp_cap& capacities);

  // The lock is held from here to complete() or abort(), across calls of the program.
  void start() UNCHECKED_LOCKING {
    lock_.lock();
    count_ = 0;
    error_ = 0;
    last_ = first_;
  }
  // Posts all of the batch, or none of it. Returns 0 or an errno.
  int complete() UNCHECKED_LOCKING {
    const Lock lock(lock_, std::adopt_lock);
    if (error_ != 0 || count_ == 0) [[unlikely]] {
      return error_;
    }
    ibv_send_wr* failed = nullptr;
    return count_ == 1 ? qp_.post_send(first_, &failed) : qp_.post_together(first_, count_);
  }
  void abort() UNCHECKED_LOCKING { lock_.unlock(); }

  // A request with no data. The caller fills in the fields that belong to the opcode.
  ibv_send_wr& add(const ibv_qp_ex& handle, ibv_wr_opcode opcode) {
    ibv_send_wr* request = count_++ == 0 ? first_ : append();
    request->wr_id = handle.wr_id;
    request->next = nullptr;
    request->num_sge = 0;
    request->opcode = opcode;
    request->send_flags = handle.wr_flags & ~unsigned{IBV_SEND_INLINE};
    request->wr.ud.ah = nullptr;
    return *request;
  }
  ibv_send_wr& last() { return *last_; }
  void refuse(int error, const char* cause) {
    error_ = error;
    qp_.explain_refusal("ibv_wr_complete", cause);
  }

  void set_segment(const ibv_sge& segment) {
    *last_->sg_list = segment;
    last_->num_sge = 1;
  }
  void set_segments(std::span<const ibv_sge> segments);
  void set_inline_data(std::span<const ibv_data_buf> pieces);

 private:
  ibv_send_wr* slot(uint32_t position);
  ibv_send_wr* append();

  Mutex lock_;
  uint32_t count_ = 0;
  int error_ = 0;
  ibv_send_wr* first_ = nullptr;
  ibv_send_wr* last_ = nullptr;
  QueuePair& qp_;
  ibv_qp_cap capacities_;
  WorkQueue<ibv_send_wr> slots_;  // Each is followed by its segments, or by one and inline data.
};

}  // namespace farwire::core
