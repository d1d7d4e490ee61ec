#include "inspect/strictness.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/mr/memory_region.hpp"
#include "memory/locking.hpp"

namespace farwire::inspect {
namespace {

using core::Resource;

constexpr uint32_t polls_before_a_start = 16;
constexpr Duration least_deferral = 50us;
constexpr Duration longest_deferral = 2ms;
constexpr int poison_byte = 0xa5;
// Receives are often far longer than what arrives, and poison makes pages resident.
constexpr size_t most_poison = size_t{64} << 10;
// Programs overstate the length of a receive that no message fills, and no adapter punishes that.
constexpr size_t spared_tail = 256;

// An adapter's queues are pinned too, at about a cache line for each entry.
uint64_t pinned_by(const Resource& resource) {
  constexpr uint64_t entry = 64;
  if (resource.kind() == Resource::Kind::cq) {
    return entry * static_cast<const core::CompletionQueue&>(resource).cqe;
  }
  if (resource.kind() == Resource::Kind::qp) {
    const ibv_qp_cap& capacities = static_cast<const core::QueuePair&>(resource).capacities();
    return entry *
           (capacities.max_send_wr + (static_cast<const core::QueuePair&>(resource).srq == nullptr
                                          ? capacities.max_recv_wr
                                          : 0));
  }
  if (resource.kind() != Resource::Kind::region) return 0;
  const auto& region = static_cast<const core::MemoryRegion&>(resource);
  const uintptr_t start = reinterpret_cast<uintptr_t>(region.addr);
  return region.pinned_bytes() == 0 ? 0
                                    : host::pages_touching({start, start + region.length}).size();
}

}  // namespace

Strictness::Strictness(core::Device& device, Ledger& ledger, Mutex& lock)
    : Task(device.worker()), rules_(device.settings().strict), ledger_(ledger), lock_(lock) {
  device.worker().add(*this);
}

Result<> Strictness::charge(const Resource& resource) {
  const uint64_t bytes = pinned_by(resource);
  if (bytes == 0 || !applies(StrictRule::memlock)) return {};
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const auto& named = resource.device().settings().memlock;
  if (named) limit.rlim_cur = *named;
  if (locked_bytes_ + bytes > limit.rlim_cur && (named || !memory::may_lock_without_limit())) {
    return fail(
        ENOMEM,
        "an adapter would pin {} bytes for it, beside {} already, and RLIMIT_MEMLOCK is {}; "
        "raise it with ulimit -l or --memlock",
        bytes, locked_bytes_, limit.rlim_cur);
  }
  locked_bytes_ += charges_[&resource] = bytes;
  return {};
}

void Strictness::refund(const Resource& resource) {
  if (const auto charge = charges_.extract(&resource)) locked_bytes_ -= charge.mapped();
}

bool Strictness::defer(core::QueuePair& qp) {
  if (!applies(StrictRule::defer)) return false;
  const Instant now = Clock::now();
  if (waiting_.try_emplace(&qp, Wait{now}).second) schedule(now + longest_deferral);
  return true;
}

bool Strictness::poll() {
  const Lock lock(lock_);
  if (waiting_.empty()) return false;
  const Instant now = Clock::now();
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    auto& [qp, wait] = *next;
    const Duration needed = ++wait.polls < polls_before_a_start ? longest_deferral : least_deferral;
    if (now < wait.since + needed) {
      schedule(wait.since + longest_deferral);
      ++next;
    } else {
      qp->sends().start_deferred();
      next = waiting_.erase(next);
    }
  }
  return false;
}

// Memory that another request is still using must stay as it is.
void Strictness::poison(const Pending& request) const {
  if (!applies(StrictRule::poison) || ledger_.overlaps_a_receive(request)) return;
  const auto uses_it = [&](const Pending& other) { return other.overlaps(request); };
  for (const auto& [queue, account] : ledger_.accounts()) {
    if (std::ranges::any_of(account.sends, uses_it)) return;
  }
  const LikeDma like_dma;
  for (const auto& [range, region] : request.pieces) {
    const size_t spared = !request.opcode && range.size() > 2 * spared_tail ? spared_tail : 0;
    const host::AddressRange start{range.begin,
                                   range.begin + std::min(range.size() - spared, most_poison)};
    const memory::AccessGuard guard;
    if (region->is_intact() && host::is_mapped(start)) {
      std::memset(as_pointer(start.begin), poison_byte, start.size());
    }
  }
}

}  // namespace farwire::inspect
