#include "inspect/inspector.hpp"

#include <algorithm>

#include "core/qp/explanation.hpp"
#include "core/qp/qp_state.hpp"
#include "inspect/sanitizers.hpp"
#include "inspect/symbols.hpp"

namespace farwire::inspect {
namespace {

bool has_requests(const core::Resource& resource) {
  return resource.kind() == core::Resource::Kind::qp ||
         resource.kind() == core::Resource::Kind::srq;
}

const TraceFile* trace_of_requests() {
  const TraceFile* file = TraceFile::get();
  return file != nullptr && file->has_data_path() ? file : nullptr;
}

// Programs overstate the length of a receive, so its start alone shows that it has been freed.
void check_start(host::AddressRange range, Touch touch) {
  check_addressable({range.begin, range.begin + std::min<size_t>(range.size(), 1)}, touch);
}

}  // namespace

Result<> prepare_findings(const Settings& settings) {
  auto known = settings.suppressions.empty() ? std::vector<Suppression>()
                                             : read_suppressions(settings.suppressions);
  if (!known) return pass_on(known);
  const Tracer tracer = [] { return trace_of("called at", unwind()); };
  configure_findings(settings.journal, settings.check ? tracer : nullptr, std::move(*known));
  return {};
}

std::unique_ptr<Inspector> Inspector::create(core::Device& device, Faults::Disconnect disconnect) {
  const Settings& settings = device.settings();
  if (!settings.check && !settings.strict && settings.faults.is_empty() &&
      settings.capture.empty() && trace_of_requests() == nullptr &&
      !has_address_sanitizer(settings)) {
    return nullptr;
  }
  return std::unique_ptr<Inspector>(new Inspector(device, std::move(disconnect)));
}

Inspector::Inspector(core::Device& device, Faults::Disconnect disconnect)
    : has_asan_(has_address_sanitizer(device.settings())) {
  const Settings& settings = device.settings();
  if (settings.check) checker_.emplace(ledger_, settings.check);
  if (settings.strict) strictness_.emplace(device, ledger_, lock_);
  if (!settings.faults.is_empty()) faults_.emplace(device, std::move(disconnect), lock_);
  if (!settings.capture.empty()) capture_.emplace(device);
  if (const TraceFile* file = trace_of_requests()) trace_.emplace(*file);
  device.set_observer(*this);
}

Result<> Inspector::admit_call(std::string_view verb) {
  if (!faults_) return {};
  const Lock lock(lock_);
  return faults_->admit_call(verb);
}

void Inspector::at_exit(const core::Resource* own) {
  // A signal handler that calls exit() may have interrupted a holder of the lock.
  if (!checker_ || !lock_.lock_within(200ms)) return;
  const Lock lock(lock_, std::adopt_lock);
  checker_->at_exit(own);
}

// Objects

Result<> Inspector::on_created(core::Resource& resource) {
  const Lock lock(lock_);
  if (auto charged = strictness_ ? strictness_->charge(resource) : Result<>(); !charged)
    return charged;
  if (has_requests(resource)) ledger_.open(resource);
  if (checker_) checker_->on_created(resource);
  if (capture_ && resource.kind() == core::Resource::Kind::qp) {
    capture_->shared_memory().on_created(static_cast<core::QueuePair&>(resource));
  }
  return {};
}

void Inspector::on_destroying(core::Resource& resource) {
  if (resource.kind() != core::Resource::Kind::region) return;
  const Lock lock(lock_);
  leave_region(static_cast<core::MemoryRegion&>(resource));
}

void Inspector::on_destroyed(core::Resource& resource) {
  const Lock lock(lock_);
  if (has_requests(resource)) ledger_.close(resource);
  if (checker_) checker_->on_destroyed(resource);
  if (strictness_) strictness_->refund(resource);
}

// Whether a message could still come for one of its receives.
bool Inspector::is_listening(const Account& account) {
  if (account.qp != nullptr) return account.qp->current_state() != IBV_QPS_ERR;
  return std::ranges::any_of(ledger_.accounts(), [&](const auto& other) {
    const core::QueuePair* qp = other.second.qp;
    return qp != nullptr && qp->shared_receives() == account.queue && qp->can_receive();
  });
}

// An unsignalled request that has finished is the program's to judge, since no completion tells.
void Inspector::leave_region(const core::MemoryRegion& region) {
  const auto uses_it = [&](const Pending& request) {
    return std::ranges::count(request.pieces, &region.record(), &Pending::Piece::region) != 0;
  };
  for (auto& [queue, account] : ledger_.accounts()) {
    const bool is_live = checker_ && is_listening(account);
    for (Pending& request : account.sends) {
      if (!uses_it(request)) continue;
      if (is_live &&
          (request.position < account.signalled || request.position >= account.retired)) {
        checker_->on_deregistering(region, account, request);
      }
      request.forget_memory();
    }
    for (Pending& request : account.receives) {
      if (!uses_it(request)) continue;
      if (is_live) checker_->on_deregistering(region, account, request);
      ledger_.forget_memory(request);
    }
  }
}

// Requests

core::Observer::Admission Inspector::on_send_posted(core::QueuePair& qp,
                                                    core::SendRequest& request) {
  const Lock lock(lock_);
  Account& account = ledger_.account_of(qp);
  const bool fetches = core::fetches(request.opcode);
  Pending pending =
      Pending::of(qp.keys(), qp.domain(), request.id, request.length,
                  request.segments().first(request.is_inline ? 0 : request.segment_count),
                  fetches ? core::Right::local_write : core::Right::local_read);
  pending.opcode = request.opcode;
  pending.signalled = request.signalled;
  pending.fenced = request.fenced;
  if (has_asan_) {
    for (const auto& piece : pending.pieces) check_addressable(piece.range, Touch{fetches});
  }
  if (checker_ && !checker_->on_send_posted(account, pending)) {
    request.forced_status = IBV_WC_LOC_PROT_ERR;
    pending.forget_memory();
  }
  const bool is_live = qp.can_send();
  if (strictness_ && is_live && !strictness_->has_room(account, 1)) return Admission::queue_full;
  compare_mtus(account, pending, request);
  bool waits = faults_ && faults_->on_send_posted(qp, request);
  if (strictness_ && is_live) {
    if (fetches) strictness_->poison(pending);
    waits |= strictness_->defer(qp);
  }
  if (trace_) trace_->on_send_posted(account, request);
  ledger_.add_send(account, std::move(pending));
  return waits ? Admission::defer : Admission::start;
}

// Shared memory carries what a network, which cuts messages into packets, would refuse.
void Inspector::compare_mtus(const Account& account, const Pending& pending,
                             core::SendRequest& request) {
  const ibv_mtu ours = account.qp->attributes().path_mtu;
  const ibv_mtu theirs = account.qp->peer_mtu().value_or(ours);
  if (ours == theirs || request.length <= core::bytes_of(std::min(ours, theirs))) return;
  const std::string words = fmt::format("its QP has a path MTU of {}, and the peer's has {}",
                                        core::bytes_of(ours), core::bytes_of(theirs));
  if (strictness_ && strictness_->applies(StrictRule::path_mtu)) {
    request.forced_status = IBV_WC_REM_INV_REQ_ERR;
    explain_call("path-mtu", "QP {:#x}: a {} fails with IBV_WC_REM_INV_REQ_ERR: {}",
                 account.qp->qp_num, core::describe(request.opcode, request.length, request.id),
                 words);
  } else if (checker_) {
    checker_->on_mtu_mismatch(account, pending, words);
  }
}

bool Inspector::has_room(core::QueuePair& qp, uint32_t count) {
  const Lock lock(lock_);
  return !strictness_ || !qp.can_send() || strictness_->has_room(ledger_.account_of(qp), count);
}

bool Inspector::may_start(core::QueuePair& qp) {
  const Lock lock(lock_);
  return (!strictness_ || strictness_->may_start(qp)) && (!faults_ || faults_->may_start(qp));
}

void Inspector::on_send_retired(core::QueuePair& qp, const core::SendRequest& request,
                                ibv_wc_status status) {
  const Lock lock(lock_);
  Account& account = ledger_.account_of(qp);
  if (trace_) trace_->on_send_retired(account, request, status);
  ++account.retired;
  if (faults_) faults_->on_send_retired(qp, request);
  if (capture_) capture_->shared_memory().on_send_retired(qp, request, status);
}

void Inspector::on_send_reported(core::QueuePair& qp) {
  const Lock lock(lock_);
  Account& account = ledger_.account_of(qp);
  account.reports.push_back(account.retired);
  account.signalled = std::max(account.signalled, account.retired);  // It may be a bind's.
}

void Inspector::on_receive_posted(core::Resource& queue, core::DomainId domain,
                                  const core::ReceiveRequest& request) {
  const Lock lock(lock_);
  Account& account = ledger_.account_of(queue);
  Pending pending = Pending::of(queue.device().keys(), domain, request.id, request.length,
                                request.segments(), core::Right::local_write);
  if (has_asan_) {
    for (const auto& piece : pending.pieces) check_start(piece.range, Touch::write);
  }
  if (trace_) trace_->on_receive_posted(account, request, pending);
  if (checker_) checker_->on_receive_posted(account, pending);
  if (strictness_) strictness_->poison(pending);
  ledger_.add_receive(account, std::move(pending));
}

void Inspector::on_receiver_not_ready(core::QueuePair& qp, uint8_t timer_code) {
  const Lock lock(lock_);
  if (checker_) checker_->on_receiver_not_ready(ledger_.account_of(qp), timer_code);
}

bool Inspector::on_reached(core::QueuePair& qp, const core::RegionRecord& region,
                           host::AddressRange range, core::Opcode opcode) {
  if (has_asan_) check_addressable(range, Touch{opcode != core::Opcode::read});
  const Lock lock(lock_);
  return !checker_ || checker_->on_reached(qp, region, range);
}

bool Inspector::may_touch(const core::QueuePair& qp, const core::Buffers& buffers) {
  if (has_asan_) {
    for (const host::AddressRange range : buffers.ranges()) check_start(range, Touch::read);
  }
  if (!checker_ || buffers.have_their_pages()) return true;
  const Lock lock(lock_);
  checker_->find_unmapped(ledger_.account_of(qp));
  if (const auto* shared = qp.shared_receives()) {
    checker_->find_unmapped(ledger_.account_of(*shared));
  }
  return false;
}

void Inspector::on_reset(core::QueuePair& qp) {
  const Lock lock(lock_);
  ledger_.reset(ledger_.account_of(qp));
  if (strictness_) strictness_->forget(qp);
  if (capture_) capture_->shared_memory().on_reset(qp);
}

void Inspector::release_sends(Account& account, uint64_t end, bool have_succeeded) {
  Checker::Look last;
  ledger_.release_sends(account, end, [&](Pending& request) {
    if (checker_ && have_succeeded) checker_->on_released(account, request, last);
  });
}

void Inspector::on_polled(const ibv_wc& completion) {
  const Lock lock(lock_);
  if (trace_) trace_->on_polled(completion);
  Account* account = ledger_.account_of(completion.qp_num);
  if (account == nullptr) return;
  const bool is_success = completion.status == IBV_WC_SUCCESS;
  if ((completion.opcode & IBV_WC_RECV) == 0) {
    if (account->reports.empty()) return;
    account->covered = account->reports.front();
    account->reports.pop_front();
    return release_sends(*account, account->covered, is_success);
  }
  // An answer can prove that what went before it has been read, and programs rely on that.
  release_sends(*account, account->retired, is_success);
  const core::QueuePair& qp = *account->qp;
  if (qp.shared_receives() != nullptr) account = &ledger_.account_of(*qp.shared_receives());
  const auto receive = ledger_.take_receive(*account, completion.wr_id);
  if (trace_ && receive) trace_->on_received(*account, *receive, completion.status);
  if (capture_ && receive && is_success)
    capture_->shared_memory().on_received(qp, completion, *receive);
}

std::vector<Trace> Inspector::trace_oldest(core::QueuePair& qp) {
  const Lock lock(lock_);
  return checker_ ? checker_->trace_oldest(ledger_.account_of(qp)) : std::vector<Trace>();
}

std::vector<Trace> Inspector::trace_creation(const core::Resource& resource) {
  const Lock lock(lock_);
  return checker_ ? checker_->trace_creation(resource) : std::vector<Trace>();
}

// Wires

core::Observer::Fate Inspector::fate_of_packet(size_t size) {
  const Lock lock(lock_);
  return faults_ ? faults_->fate_of_packet(size) : Fate{};
}

void Inspector::on_packet(const Flow& flow, uint16_t identification,
                          std::span<const std::byte> udp_payload) {
  const Lock lock(lock_);
  if (capture_) capture_->on_packet(flow, identification, udp_payload);
}

void Inspector::on_stream(const Flow& flow, std::span<const std::byte> bytes) {
  const Lock lock(lock_);
  if (capture_) capture_->on_stream(flow, bytes);
}

void Inspector::on_stream_closed(const host::SocketAddress& local,
                                 const host::SocketAddress& remote) {
  const Lock lock(lock_);
  if (capture_) capture_->on_stream_closed(local, remote);
}

}  // namespace farwire::inspect
