#pragma once

#include <unordered_map>

#include "inspect/ledger.hpp"

namespace farwire::inspect {

// --strict, apart from the exact sizes of queues, which the core grants itself.
class Strictness final : Source, Task {
 public:
  // `lock` guards it and the ledger.
  Strictness(core::Device& device, Ledger& ledger, Mutex& lock);

  bool applies(StrictRule rule) const { return rules_.has(rule); }
  Result<> charge(const core::Resource& resource);
  void refund(const core::Resource& resource);

  // In an adapter's send queue.
  bool has_room(const Account& account, uint32_t count) const {
    return !applies(StrictRule::signalling) ||
           account.posted - account.covered + count <= account.qp->capacities().max_send_wr;
  }
  // The QP's requests wait until the program has polled for a while, or has had time to go wrong.
  // Says whether they do.
  bool defer(core::QueuePair& qp);
  bool may_start(core::QueuePair& qp) const { return !waiting_.contains(&qp); }
  void forget(core::QueuePair& qp) { waiting_.erase(&qp); }
  // For a receive, a Read or an atomic, before the ledger has it.
  void poison(const Pending& request) const;

 private:
  struct Wait {
    Instant since;
    uint32_t polls;
  };

  bool poll() override REQUIRES(worker_lock);
  void drain() override REQUIRES(worker_lock) {}
  void announce(Attention /*attention*/) override {}
  void on_thread_start() override {}
  void run(Instant /*now*/) override REQUIRES(worker_lock) { poll(); }

  Rules<StrictRule> rules_;
  Ledger& ledger_;
  Mutex& lock_;
  std::unordered_map<core::QueuePair*, Wait> waiting_;
  std::unordered_map<const core::Resource*, uint64_t> charges_;
  uint64_t locked_bytes_ = 0;
};

}  // namespace farwire::inspect
