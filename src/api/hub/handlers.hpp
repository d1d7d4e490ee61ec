#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <thread>
#include <unordered_map>

#include "api/support.hpp"
#include "farwire/connection.hpp"

namespace farwire::detail {

class Hub;

// Whether a call runs handlers while it waits.
enum class Serving : bool { no, yes };
// How many collective calls a member of a group has finished.
using Epoch = uint64_t;

// The active messages that have reached a hub, and the program's functions for them. All calls need
// the hub's lock, which is let go while a handler runs.
class Handlers {
 public:
  struct Request {
    Link* link;
    std::optional<HandlerId> id;  // With none, it is answered once those before it have run.
    uint32_t tag;
    Epoch epoch;  // The sender's.
    Message message;
  };
  // What must be destroyed without the lock: the program's handlers may own anything.
  struct Remains {
    Remains() = default;
    Remains(const Remains&) = delete;
    Remains& operator=(const Remains&) = delete;
    ~Remains();

    std::thread server;
    std::unordered_map<HandlerId, std::unique_ptr<const Handler>> functions;
  };

  explicit Handlers(Hub& hub) : hub_(hub) {}

  void set(HandlerId id, Handler handler);
  void queue(Request&& request);
  // Only those that are waiting now, so that a busy peer cannot keep the caller for ever.
  size_t run() { return requests_.empty() ? 0 : run_waiting(); }
  // Waits for a request, unless `link` has ended.
  size_t poll(Timeout timeout, const Link* link);
  void serve_in_background();
  void shut_down(Remains& remains);

  Epoch epoch() const { return epoch_; }
  void on_collective_start() { grace_end_ = {}; }
  void on_collective_end(Epoch epoch);

 private:
  size_t run_waiting();
  bool is_early(const Request& request) const;
  void run_one(Request& request);
  void discard(std::unique_ptr<const Handler> handler);
  void serve();

  Hub& hub_;
  std::unordered_map<HandlerId, std::unique_ptr<const Handler>> functions_;
  const Handler* running_ = nullptr;
  std::unique_ptr<const Handler> retired_;  // The running one, once it has been replaced.
  std::deque<Request> requests_;
  bool is_handling_ = false, has_early_ = false;
  std::exception_ptr unreported_;  // From the handler of a post().
  std::thread server_;
  Epoch epoch_ = 0;
  Instant grace_end_{};
};

}  // namespace farwire::detail
