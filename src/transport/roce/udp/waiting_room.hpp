#pragma once

#include <functional>
#include <list>
#include <vector>

#include "core/progress.hpp"
#include "transport/roce/udp/mailbox.hpp"

namespace farwire::roce {

// Keeps CM requests that have no listener for a moment. Some programs tell their peer to connect
// and only then listen, and Linux's CM takes the first refusal as final.
class WaitingRoom final : core::Task {
 public:
  WaitingRoom(core::Progress& progress, const Courier& courier,
              std::function<void(const Letter&)> on_unclaimed)
      : Task(progress), courier_(courier), on_unclaimed_(std::move(on_unclaimed)) {}

  // False if the room is full.
  bool admit(uint64_t service_id, const Letter& letter) {
    if (waiting_.size() >= capacity) return false;
    const Instant now = Clock::now();
    waiting_.push_back({service_id, now + patience, letter.route, letter.identification,
                        std::vector(letter.bytes.begin(), letter.bytes.end())});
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

  void run(Instant now) override {
    waiting_.remove_if([&](const Request& request) {
      const Letter letter{request.route, request.identification, request.bytes};
      if (courier_.send_to_service(request.service_id, letter)) return true;
      if (now < request.deadline) return false;
      on_unclaimed_(letter);
      return true;
    });
    if (!waiting_.empty()) schedule(now + between_tries);
  }

  const Courier& courier_;
  std::function<void(const Letter&)> on_unclaimed_;
  std::list<Request> waiting_;
};

}  // namespace farwire::roce
