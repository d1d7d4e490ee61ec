#include "cm/id/channel.hpp"

#include "cm/id/identifier.hpp"

namespace farwire::cm {

// The two members of the union start alike.
void Event::set_private_data(std::span<const std::byte> data) {
  if (data.empty()) return;
  std::copy(data.begin(), data.end(), private_data.begin());
  param.conn.private_data = private_data.data();
  param.conn.private_data_len = static_cast<uint8_t>(data.size());
}

void Event::acknowledge(rdma_cm_event* event) {
  core::EventDebt* debt = static_cast<Event*>(event)->debt;
  delete static_cast<Event*>(event);
  debt->acknowledge(1);
}

Result<std::shared_ptr<Channel>> Channel::create(core::Device& device) {
  return core::EventSignal::create().map([&](core::EventSignal signal) {
    return std::make_shared<Channel>(device, std::move(signal));
  });
}

Result<Event*> Channel::take() {
  const auto keep_alive = shared_from_this();
  for (;;) {
    auto taken = events_.take();
    if (!taken) return pass_on(taken);
    Event* event = taken->release();
    if (Identifier::from(event->id).on_taken(*event)) return event;
    Event::acknowledge(event);
  }
}

}  // namespace farwire::cm
