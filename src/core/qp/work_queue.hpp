#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/device/queue_memory.hpp"

namespace farwire::core {

// A ring of requests, each with `extra` bytes behind it. Positions wrap at 2^32.
template <class Request>
class WorkQueue {
 public:
  // Storage is not touched until it is used.
  WorkQueue(const Allocator* allocator, QueueMemory::Purpose purpose, uint32_t depth, size_t extra)
      : depth_(depth),
        capacity_(depth == 0 ? 0 : std::bit_ceil(depth)),
        stride_((sizeof(Request) + extra + alignof(Request) - 1) / alignof(Request) *
                alignof(Request)),
        storage_(allocator, purpose, capacity_ * stride_) {}

  uint32_t depth() const { return depth_; }
  uint32_t size() const { return tail_ - head_; }
  bool empty() const { return head_ == tail_; }
  uint32_t head() const { return head_; }
  uint32_t tail() const { return tail_; }

  Request& at(uint32_t position) const {
    return *reinterpret_cast<Request*>(storage_.data() + (position & (capacity_ - 1)) * stride_);
  }
  Request& front() const { return at(head_); }

  // Fill at(tail()) first.
  void push() { ++tail_; }
  void take_back() { --tail_; }
  void pop() { ++head_; }
  void clear() { head_ = tail_; }

 private:
  uint32_t head_ = 0;
  uint32_t tail_ = 0;
  uint32_t depth_;
  uint32_t capacity_;  // A power of two.
  size_t stride_;
  QueueMemory storage_;
};

}  // namespace farwire::core
