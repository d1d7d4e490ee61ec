#pragma once

#include <array>
#include <deque>
#include <span>

#include "api/provider/device.hpp"

namespace farwire::detail {

// Requests are numbered from 1. One counts as complete when all up to it are.
using Ticket = uint64_t;

// Registered memory of the queue's own, which serves one request.
struct Staging {
  std::byte* data;
  uint32_t key;
};

// The sending side of a QP: it counts the slots, asks for as few completions as it can, and lends
// registered memory to requests whose own is not. It never waits.
class SendQueue {
 public:
  static constexpr uint32_t depth = 128;
  static constexpr size_t staging_size = size_t{48} * 1024;
  static constexpr size_t largest_staged = staging_size / 4;
  static constexpr uint32_t largest_inline = 128;

  // `name` goes into the upper half of each wr_id.
  void attach(ibv_qp* qp, uint32_t name, uint32_t inline_size, Staging staging);
  // Once the QP is gone. What had not completed never will.
  void detach();

  uint32_t inline_size() const { return inline_size_; }
  bool has_room(uint32_t requests, size_t staged = 0) const {
    // A piece does not wrap, so twice its size is sure to be enough.
    return posted_ - completed_ + requests <= depth &&
           staged_ - released_ + 2 * rounded(staged) <= staging_size;
  }
  Ticket posted() const { return posted_; }
  bool is_complete(Ticket ticket) const { return completed_ >= ticket; }

  // These three are for the next request, which is then signalled.
  Staging stage(size_t size);
  // Stages, and copies to `to` at completion.
  Staging stage_for(std::span<std::byte> to);
  void keep(std::shared_ptr<ibv_mr> region);

  // Adds a request of one segment to the batch. The caller fills in what is its opcode's own.
  [[gnu::always_inline]] ibv_send_wr& add(ibv_wr_opcode opcode, const void* data, size_t size,
                                          uint32_t key, unsigned flags) {
    if (batched_ == batch_.size()) ring();
    if (++posted_ - signalled_ >= depth / 4) flags |= IBV_SEND_SIGNALED;
    if (!chores_.empty() && chores_.back().ticket == posted_) flags |= IBV_SEND_SIGNALED;
    if ((flags & IBV_SEND_SIGNALED) != 0) signalled_ = posted_;
    if (opcode != IBV_WR_RDMA_WRITE && opcode != IBV_WR_SEND) note_fetch();
    auto& [request, segment] = batch_[batched_++];
    segment = {reinterpret_cast<uintptr_t>(data), static_cast<uint32_t>(size), key};
    request.wr_id = name_ | static_cast<uint32_t>(posted_);
    request.opcode = opcode;
    request.send_flags = flags;
    return request;
  }
  // Posts the batch. Inline data must last until then.
  void ring() {
    if (batched_ == 0) return;
    ibv_send_wr& last = batch_[std::exchange(batched_, 0) - 1].request;
    ibv_send_wr* const next = std::exchange(last.next, nullptr);
    ibv_send_wr* refused = nullptr;
    if (const int error = ibv_post_send(qp_, &batch_[0].request, &refused)) error_ = error;
    last.next = next;
  }
  // Why the provider refused a request, if it has.
  int error() const { return error_; }

  void on_completion(uint64_t request_id);

 private:
  struct Entry {
    ibv_send_wr request;
    ibv_sge segment;
  };
  // What is to be done when a request has completed.
  struct Chore {
    Ticket ticket;
    uint64_t staged;
    const std::byte* from = nullptr;
    std::span<std::byte> to;
    std::shared_ptr<ibv_mr> region;
  };

  void note_fetch();
  static constexpr size_t rounded(size_t size) { return (size + 63) / 64 * 64; }

  ibv_qp* qp_ = nullptr;
  uint64_t name_ = 0;
  uint32_t inline_size_ = 0;
  int error_ = 0;
  Ticket posted_ = 0, signalled_ = 0, completed_ = 0;
  // Linux's siw reports a Write or a Send before an earlier Read that is still unanswered.
  Ticket reported_ = 0;
  std::deque<Ticket> fetches_;
  Staging staging_{};
  uint64_t staged_ = 0, released_ = 0;
  size_t batched_ = 0;
  std::deque<Chore> chores_;
  std::array<Entry, 12> batch_{};
};

}  // namespace farwire::detail
