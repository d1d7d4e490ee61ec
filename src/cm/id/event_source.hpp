#pragma once

#include <memory>
#include <span>

#include "cm/id/channel.hpp"

namespace farwire::cm {

// Where one id's events go, and which of them the program has yet to acknowledge.
class EventSource {
 public:
  EventSource(rdma_cm_id& id, std::shared_ptr<Channel> channel) : id_(id) {
    set_channel(std::move(channel));
  }

  const std::shared_ptr<Channel>& channel() const { return channel_; }
  void set_channel(std::shared_ptr<Channel> channel) {
    channel_ = std::move(channel);
    id_.channel = channel_.get();
  }
  core::EventDebt& debt() { return debt_; }

  std::unique_ptr<Event> make(rdma_cm_event_type type, int status = 0,
                              std::span<const std::byte> private_data = {}) {
    auto made = std::make_unique<Event>();
    made->id = &id_;
    made->event = type;
    made->status = status;
    made->debt = &debt_;
    made->set_private_data(private_data);
    return made;
  }
  // The event counts against this id, even if it is about another.
  void raise(std::unique_ptr<Event> event) {
    event->debt = &debt_;
    channel_->events().push(std::move(event), &debt_);
  }

 private:
  rdma_cm_id& id_;
  std::shared_ptr<Channel> channel_;
  core::EventDebt debt_;
};

}  // namespace farwire::cm
