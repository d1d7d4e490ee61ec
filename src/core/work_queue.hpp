#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace farwire::core {

// A ring of requests, each with `extra` bytes behind it. Positions wrap at 2^32.
template <class Request>
class WorkQueue {
 public:
  // The depth is rounded up to a power of two. Storage is not touched until it is used.
  WorkQueue(uint32_t depth, size_t extra)
      : capacity_(depth == 0 ? 0 : std::bit_ceil(depth)),
        stride_((sizeof(Request) + extra + alignof(Request) - 1) / alignof(Request) *
                alignof(Request)),
        storage_(new std::byte[capacity_ * stride_]) {}

  uint32_t capacity() const { return capacity_; }
  uint32_t size() const { return tail_ - head_; }
  bool empty() const { return head_ == tail_; }
  uint32_t head() const { return head_; }
  uint32_t tail() const { return tail_; }

  Request& at(uint32_t position) const {
    return *reinterpret_cast<Request*>(&storage_[(position & (capacity_ - 1)) * stride_]);
  }
  Request& front() const { return at(head_); }

  // Fill at(tail()) first.
  void push() { ++tail_; }
  void pop() { ++head_; }
  void clear() { head_ = tail_; }

 private:
  uint32_t head_ = 0;
  uint32_t tail_ = 0;
  uint32_t capacity_;
  size_t stride_;
  std::unique_ptr<std::byte[]> storage_;  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace farwire::core
