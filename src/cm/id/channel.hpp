#pragma once

#include <rdma/rdma_cma.h>

#include <array>
#include <memory>
#include <span>

#include "core/device/device.hpp"
#include "core/device/event_queue.hpp"

namespace farwire::cm {

// An event as the program holds it until rdma_ack_cm_event.
struct Event : rdma_cm_event {
  core::EventDebt* debt;  // A request counts against its listener; the rest against their id.
  std::array<std::byte, 256> private_data;

  void set_private_data(std::span<const std::byte> data);
  static void acknowledge(rdma_cm_event* event);
};

// It outlives rdma_destroy_event_channel while an id uses it or a thread waits on it, since many
// programs leave a thread there for good.
class Channel : public rdma_event_channel, public std::enable_shared_from_this<Channel> {
 public:
  using Queue = core::EventQueue<std::unique_ptr<Event>>;

  static Result<std::shared_ptr<Channel>> create(core::Device& device);
  Channel(core::Device& device, core::EventSignal signal)
      : rdma_event_channel{signal.fd()}, device_(device), events_(std::move(signal)) {}

  // The program's own reference.
  void keep() { kept_ = shared_from_this(); }
  void let_go() { const auto last = std::move(kept_); }

  core::Device& device() const { return device_; }
  Queue& events() { return events_; }
  // Blocks like read(). Hold no lock.
  Result<Event*> take();

 private:
  core::Device& device_;
  Queue events_;
  std::shared_ptr<Channel> kept_;
};

}  // namespace farwire::cm
