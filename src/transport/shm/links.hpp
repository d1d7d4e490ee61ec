#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "transport/shm/link.hpp"
#include "worker/acceptor.hpp"

namespace farwire::shm {

// A device's links, and which of them new traffic to each slot takes.
class Links {
 public:
  Links() : routes_(size_t{1} << (24 - host::qp_bits_within_slot)) {}

  // Answers calls from then on.
  Result<> start(const Link::Home& home, int listener) REQUIRES(worker_lock);
  host::SlotNumber own_slot() const { return home_->slot; }

  const std::vector<std::shared_ptr<Link>>& all() const REQUIRES(worker_lock) { return links_; }
  // Calls the slot if need be. ECONNREFUSED if nobody holds it, and EACCES if another user does.
  Result<std::shared_ptr<Link>> to(host::SlotNumber slot) REQUIRES(worker_lock);
  bool reach(host::SlotNumber slot) REQUIRES(worker_lock);
  void on_open(Link& link) REQUIRES(worker_lock);
  // It may destroy the link.
  void remove(Link& link) REQUIRES(worker_lock);

  // Null if there is none. Either this lock or the worker's keeps it so.
  Mutex& routes_lock() { return routes_lock_; }
  Link* route(host::SlotNumber slot) const { return routes_[static_cast<size_t>(slot)].get(); }

 private:
  void answer_calls() REQUIRES(worker_lock);
  void set_route(host::SlotNumber slot, std::shared_ptr<Link> link) REQUIRES(worker_lock);

  std::optional<Link::Home> home_;
  std::optional<Acceptor> acceptor_;
  std::vector<std::shared_ptr<Link>> links_;
  Mutex routes_lock_;
  std::vector<std::shared_ptr<Link>> routes_;
};

}  // namespace farwire::shm
