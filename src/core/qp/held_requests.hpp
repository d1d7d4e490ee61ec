#pragma once

#include <algorithm>
#include <list>
#include <variant>
#include <vector>

#include "core/qp/work_request.hpp"

namespace farwire::core {

// What has been posted and may not enter the send queue yet. A bind or a local invalidation waits
// here until that is empty, and all later requests wait behind it. In SQD every new request does.
class HeldRequests {
 public:
  bool empty() const { return requests_.empty(); }
  size_t size() const { return requests_.size(); }
  // SQD lets those finish that were posted before it.
  void mark_pause() { before_pause_ = size(); }
  bool has_some_from_before_pause() const { return before_pause_ != 0; }

  void push(const LocalRequest& request) { requests_.emplace_back(request); }
  [[gnu::noinline]] void push(const SendRequest& request) {
    const auto* bytes = reinterpret_cast<const std::byte*>(&request);
    const size_t size =
        sizeof request + request.segments().size_bytes() + (request.is_inline ? request.length : 0);
    requests_.emplace_back(std::vector(bytes, bytes + size));
  }

  // Null if the oldest is an ordinary request.
  const LocalRequest* front_local() const { return std::get_if<LocalRequest>(&requests_.front()); }
  // Moves that ordinary request to an entry of the send queue.
  void pop_into(SendRequest& entry) {
    std::ranges::copy(std::get<Bytes>(requests_.front()), reinterpret_cast<std::byte*>(&entry));
    if (entry.is_inline) entry.segment_storage()->addr = as_address(entry.segment_storage() + 1);
    pop();
  }
  void pop() {
    requests_.pop_front();
    if (before_pause_ != 0) --before_pause_;
  }

 private:
  using Bytes = std::vector<std::byte>;  // Of a SendRequest, with what follows it.

  std::list<std::variant<LocalRequest, Bytes>> requests_;
  size_t before_pause_ = 0;
};

}  // namespace farwire::core
