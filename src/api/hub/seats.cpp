#include "api/hub/seats.hpp"

#include <algorithm>
#include <array>

#include "api/link/link.hpp"

namespace farwire::detail {
namespace {

constexpr int entries_per_seat = SendQueue::depth + receive_slots;

}  // namespace

Seats::Seat Seats::take(Link& link, const Device& device) {
  auto queue = std::ranges::find_if(queues_, [&](const Queue& it) {
    return it.device == &device && std::ranges::count(it.seats, nullptr) != 0;
  });
  if (queue == queues_.end()) {
    ibv_cq* made = device.calls().ibv_create_cq(
        device.context(), static_cast<int>(per_queue_) * entries_per_seat,
        reinterpret_cast<void*>(token_), device.channel(), 0);
    if (made == nullptr) device.calls().fail("cannot create a completion queue");
    queue = queues_.insert(queue, {&device, made, std::vector<Link*>(per_queue_)});
    ibv_req_notify_cq(made, 0);
  }
  const auto seat = std::ranges::find(queue->seats, nullptr);
  *seat = &link;
  const size_t name =
      ++seatings_ * most_per_queue + static_cast<size_t>(seat - queue->seats.begin());
  return {queue->queue, static_cast<uint32_t>(name) & INT32_MAX};
}

void Seats::leave(const Seat& seat) {
  std::ranges::find(queues_, seat.queue, &Queue::queue)->seats[seat.name % most_per_queue] =
      nullptr;
}

bool Seats::poll() {
  bool found = false;
  // By index, since an observer may make a link that needs another CQ.
  for (size_t index = 0; index < queues_.size(); ++index) {
    std::array<ibv_wc, 16> completions;
    const int count = ibv_poll_cq(queues_[index].queue, completions.size(), completions.data());
    for (const ibv_wc& completion : std::span(completions.data(), std::max(count, 0))) {
      Link* link = queues_[index].seats[(completion.wr_id >> 32) % most_per_queue];
      if (link != nullptr) link->on_completion(completion);
      found = true;
    }
  }
  return found;
}

void Seats::drain() {
  constexpr int polls_of_a_full_queue = most_per_queue * entries_per_seat / 16;
  for (int round = 0; round < polls_of_a_full_queue && poll();) ++round;
}

void Seats::arm(bool for_everything) {
  for (const Queue& queue : queues_) {
    ibv_req_notify_cq(queue.queue, for_everything || queue.device->is_foreign_iwarp() ? 0 : 1);
  }
}

void Seats::destroy() {
  for (const Queue& queue : queues_) queue.device->calls().ibv_destroy_cq(queue.queue);
  queues_.clear();
}

}  // namespace farwire::detail
