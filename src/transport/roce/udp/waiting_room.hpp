#pragma once

#include <functional>
#include <list>
#include <vector>

#include "transport/roce/udp/mailbox.hpp"
#include "worker/worker.hpp"

namespace farwire::roce {

// Keeps CM requests that have no listener for a moment. Some programs tell their peer to connect
// and only then listen, and Linux's CM takes the first refusal as final.
class WaitingRoom final : Task {
 public:
  WaitingRoom(Worker& worker, const Forwarder& forwarder,
              std::function<void(const ForwardedPacket&)> on_unclaimed)
      : Task(worker), forwarder_(forwarder), on_unclaimed_(std::move(on_unclaimed)) {}

  // False if the room is full.
  bool admit(uint64_t service_id, const ForwardedPacket& forwarded) {
    if (waiting_.size() >= capacity) return false;
    const Instant now = Clock::now();
    waiting_.push_back({service_id, now + patience, forwarded.route, forwarded.identification,
                        std::vector(forwarded.bytes.begin(), forwarded.bytes.end())});
    schedule(now + between_tries);
    return true;
  }

 private:
  static constexpr size_t capacity = 64;
  static constexpr Duration patience = 100ms;
  static constexpr Duration between_tries = 5ms;

  struct Request {
    uint64_t service_id;
    Instant deadline;
    Route route;
    uint16_t identification;
    std::vector<std::byte> bytes;
  };

  void run(Instant now) override REQUIRES(worker_lock) {
    waiting_.remove_if([&](const Request& request) {
      const ForwardedPacket forwarded{request.route, request.identification, request.bytes};
      if (forwarder_.send_to_service(request.service_id, forwarded)) return true;
      if (now < request.deadline) return false;
      on_unclaimed_(forwarded);
      return true;
    });
    if (!waiting_.empty()) schedule(now + between_tries);
  }

  const Forwarder& forwarder_;
  std::function<void(const ForwardedPacket&)> on_unclaimed_;
  std::list<Request> waiting_;
};

}  // namespace farwire::roce
