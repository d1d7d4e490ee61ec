#pragma once

#include <functional>
#include <random>
#include <set>
#include <vector>

#include "core/qp/queue_pair.hpp"

namespace farwire::inspect {

// --fault.
class Faults final : Task {
 public:
  // Ends the rdma_cm connection of a QP, if it has one.
  using Disconnect = std::function<void(uint32_t qp_number)>;

  // `lock` guards it.
  Faults(core::Device& device, Disconnect disconnect, Mutex& lock);

  // For each call of a verb, before it does anything.
  Result<> admit_call(std::string_view verb);
  // Says whether the request has to wait for the port.
  bool on_send_posted(core::QueuePair& qp, core::SendRequest& request);
  void on_send_retired(const core::QueuePair& qp, const core::SendRequest& request);
  bool may_start(const core::QueuePair& qp) const {
    return port_up_at_ == never || giving_up_.contains(qp.qp_num);
  }
  core::Observer::Fate fate_of_packet(size_t size) {
    return core::Observer::Fate::draw(plan_, size, random_);
  }

 private:
  void run(Instant now) override REQUIRES(worker_lock);
  bool wait_for_port(const core::QueuePair& qp, core::SendRequest& request);

  core::Device& device_;
  const FaultPlan& plan_;
  Disconnect disconnect_;
  Mutex& lock_;
  std::mt19937_64 random_;
  std::vector<uint64_t> calls_;  // So far, for each of the plan's.
  uint64_t requests_ = 0;
  uint32_t qp_to_disconnect_ = 0;  // To be disconnected once its earlier requests have completed.
  uint32_t due_qp_ = 0;
  Instant port_up_at_ = never;    // While it is down.
  std::set<uint32_t> giving_up_;  // The QPs that do not outlive the outage.
  bool is_dead_ = false;
  bool has_told_of_death_ = false;
};

}  // namespace farwire::inspect
