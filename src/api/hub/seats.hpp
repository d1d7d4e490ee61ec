#pragma once

#include <vector>

#include "api/provider/device.hpp"

namespace farwire::detail {

class Link;

// The CQs of a hub, and which link each completion is for.
class Seats {
 public:
  struct Seat {
    ibv_cq* queue;
    uint32_t name;  // Has 31 bits, and tells this use of the seat from earlier ones.
  };

  explicit Seats(size_t most_links) : per_queue_(std::min(most_links, most_per_queue)) {}
  // Who gets the events of the CQs.
  void set_token(Service::Token token) { token_ = token; }

  Seat take(Link& link, const Device& device);
  void leave(const Seat& seat);
  // Once all have been left.
  void destroy();

  // Gives some completions to their links, and says whether there were any.
  bool poll();
  // Gives them all that were there.
  void drain();
  // For solicited completions, or for all.
  void arm(bool for_everything);

 private:
  static constexpr size_t most_per_queue = 64;

  struct Queue {
    const Device* device;
    ibv_cq* queue;
    std::vector<Link*> seats;
  };

  std::vector<Queue> queues_;
  size_t per_queue_;
  Service::Token token_ = 0;
  uint32_t seatings_ = 0;
};

}  // namespace farwire::detail
