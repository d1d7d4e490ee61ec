#include "inspect/faults.hpp"

#include <algorithm>
#include <array>

#include "core/qp/qp_state.hpp"

namespace farwire::inspect {
namespace {

constexpr Duration default_outage = 1s;

void announce_fault(const std::string& words) { record({"fault", "--fault: " + words, {}, false}); }

bool makes_something(std::string_view verb) {
  constexpr std::array words{"_create_", "_alloc_", "_reg_", "_rereg_", "_modify_", "_open_"};
  return std::ranges::any_of(words, [&](const char* word) { return verb.find(word) != verb.npos; });
}

Failure injected(int code) { return Failure(SystemError{code, "--fault has made it fail", true}); }

}  // namespace

Faults::Faults(core::Device& device, Disconnect disconnect, Mutex& lock)
    : Task(device.worker()),
      device_(device),
      plan_(device.settings().faults),
      disconnect_(std::move(disconnect)),
      lock_(lock),
      random_(device.settings().seed),
      calls_(plan_.calls.size()) {}

Result<> Faults::admit_call(std::string_view verb) {
  bool fails = false;
  for (size_t index = 0; index < calls_.size(); ++index) {
    const auto& [name, number] = plan_.calls[index];
    if (name != verb || ++calls_[index] != number) continue;
    announce_fault(fmt::format("call {} of {} fails", number, verb));
    fails = true;
  }
  if (is_dead_ && makes_something(verb)) return injected(EIO);
  if (!fails) return {};
  const bool needs_memory = makes_something(verb) || verb.starts_with("ibv_post_");
  return injected(needs_memory ? ENOMEM : EIO);
}

bool Faults::on_send_posted(core::QueuePair& qp, core::SendRequest& request) {
  const uint64_t before = requests_++;
  const auto strikes = [&](const std::optional<uint64_t>& count, std::string_view what) {
    if (count != before) return false;
    announce_fault(
        fmt::format("{} after {} requests, at one of QP {:#x}", what, before, qp.qp_num));
    return true;
  };
  if (strikes(plan_.qp_error, "a QP error")) request.forced_status = IBV_WC_RETRY_EXC_ERR;
  if (strikes(plan_.disconnect, "a disconnect")) {
    request.forced_status = IBV_WC_WR_FLUSH_ERR;
    qp_to_disconnect_ = qp.qp_num;
  }
  if (strikes(plan_.port_down, "the port goes down")) {
    port_up_at_ = Clock::now() + plan_.port_up.value_or(default_outage);
    schedule_now();
  }
  if (strikes(plan_.device_fatal, "the device fails")) {
    is_dead_ = true;
    schedule_now();
  }
  if (is_dead_) request.forced_status = IBV_WC_WR_FLUSH_ERR;
  return port_up_at_ != never && wait_for_port(qp, request);
}

// A reliable request outlives the outage if its retries do.
bool Faults::wait_for_port(const core::QueuePair& qp, core::SendRequest& request) {
  const Duration patience =
      device_.capabilities().fixed_patience.value_or(core::retry_patience(qp.attributes()));
  if (qp.is_reliable() && patience < port_up_at_ - Clock::now())
    request.forced_status = IBV_WC_RETRY_EXC_ERR;
  if (request.forced_status != 0) giving_up_.insert(qp.qp_num);
  return request.forced_status == 0;
}

void Faults::on_send_retired(const core::QueuePair& qp, const core::SendRequest& request) {
  if (request.forced_status == 0 || qp.qp_num != qp_to_disconnect_) return;
  due_qp_ = std::exchange(qp_to_disconnect_, 0);
  schedule_now();
}

void Faults::run(Instant now) {
  uint32_t due_qp = 0;
  bool dies = false;
  bool is_down = false;
  bool comes_up = false;
  {
    const Lock lock(lock_);
    due_qp = std::exchange(due_qp_, 0);
    dies = is_dead_ && !std::exchange(has_told_of_death_, true);
    is_down = port_up_at_ != never;
    comes_up = port_up_at_ <= now;
    if (comes_up) port_up_at_ = never;
    schedule(port_up_at_);
  }

  if (due_qp != 0) disconnect_(due_qp);
  if (is_down) device_.port().force_down(core::Port::DownBy::fault_option, true);
  if (comes_up) device_.port().force_down(core::Port::DownBy::fault_option, false);
  if (dies) device_.raise_in_every_context(IBV_EVENT_DEVICE_FATAL);
  for (core::QueuePair* qp : device_.qps()) {
    if (qp != nullptr && comes_up) qp->sends().start_deferred();
    if (qp != nullptr && dies) qp->fail_fatally();
  }
}

}  // namespace farwire::inspect
