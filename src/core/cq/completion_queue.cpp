#include "core/cq/completion_queue.hpp"

#include <bit>

#include "core/qp/queue_pair.hpp"
#include "util/log.hpp"

namespace farwire::core {
namespace {

// A CQ that is never empty must still let other work in now and then.
constexpr uint8_t polls_between_progress = 64;
// How much work for other CQs one poll does before it gives up.
constexpr int rounds_per_poll = 64;

constexpr uint64_t timestamp_fields =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

Result<> check_features(const ibv_cq_init_attr_ex& initial) {
  if (initial.comp_mask >= IBV_CQ_INIT_ATTR_MASK_PD << 1) {
    return fail(EINVAL, "unknown attributes in comp_mask {:#x}", initial.comp_mask);
  }
  if (const uint64_t others = initial.wc_flags & ~(IBV_WC_STANDARD_FLAGS | timestamp_fields)) {
    return fail(EOPNOTSUPP, "completions lack the fields {:#x} of wc_flags", others);
  }
  if ((initial.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 &&
      (initial.flags & ~uint32_t{IBV_CREATE_CQ_ATTR_SINGLE_THREADED}) != 0) {
    return fail(EOPNOTSUPP, "the only flag of a CQ is IBV_CREATE_CQ_ATTR_SINGLE_THREADED");
  }
  return {};
}

Result<uint32_t> depth_for(const Device& device, int depth) {
  if (depth < 1 || static_cast<uint32_t>(depth) > limits::completions) {
    return fail(EINVAL, "a CQ has 1 to {} entries, not {}", limits::completions, depth);
  }
  return device.granted_depth(depth);
}

}  // namespace

Result<CompletionChannel*> CompletionChannel::create(Context& context) {
  const WorkerLock lock(context.device().worker());
  auto signal = EventSignal::create();
  if (!signal) return pass_on(signal);
  return context.adopt(
      std::unique_ptr<CompletionChannel>(new CompletionChannel(context, std::move(*signal))));
}

CompletionChannel::CompletionChannel(Context& owner, EventSignal signal)
    : ibv_comp_channel{.context = &owner.context, .fd = signal.fd()},
      Resource(owner, Kind::channel),
      events_(std::move(signal)) {}

Result<CompletionQueue*> CompletionQueue::create(Context& context, int depth, void* user_context,
                                                 CompletionChannel* channel, int vector) {
  return create_extended(context, {.cqe = static_cast<uint32_t>(depth),
                                   .cq_context = user_context,
                                   .channel = channel,
                                   .comp_vector = static_cast<uint32_t>(vector)});
}

Result<CompletionQueue*> CompletionQueue::create_extended(Context& context,
                                                          const ibv_cq_init_attr_ex& initial) {
  if (auto valid = check_features(initial); !valid) return pass_on(valid);
  auto capacity = depth_for(context.device(), static_cast<int>(initial.cqe));
  if (!capacity) return pass_on(capacity);
  if (initial.comp_vector >= limits::completion_vectors) {
    return fail(EINVAL, "completion vector {} is not from 0 to {}",
                static_cast<int>(initial.comp_vector), limits::completion_vectors - 1);
  }
  if (initial.channel != nullptr && initial.channel->context != &context.context) {
    return fail(EINVAL, "the completion channel belongs to another context");
  }
  ProtectionDomain* parent = nullptr;
  if ((initial.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0) {
    parent = static_cast<ProtectionDomain*>(initial.parent_domain);
    if (parent == nullptr || !parent->is_parent() || &parent->owner() != &context) {
      return fail(EINVAL, "parent_domain is not a parent domain of this context");
    }
  }
  const WorkerLock lock(context.device().worker());
  return context.adopt(
      std::unique_ptr<CompletionQueue>(new CompletionQueue(context, *capacity, initial, parent)));
}

CompletionQueue::CompletionQueue(Context& owner, uint32_t capacity,
                                 const ibv_cq_init_attr_ex& initial, ProtectionDomain* parent)
    : Extensible({.context = &owner.context,
                  .channel = initial.channel,
                  .cq_context = initial.cq_context,
                  .cqe = static_cast<int>(capacity)}),
      Resource(owner, Kind::cq),
      Task(owner.device().worker()),
      worker_(owner.device().worker()),
      observer_(owner.device().observer()),
      capacity_(std::bit_ceil(capacity)),
      room_(capacity),
      has_timestamps_((initial.wc_flags & timestamp_fields) != 0),
      parent_(parent),
      entries_(allocate(capacity_)),
      channel_(static_cast<CompletionChannel*>(initial.channel)),
      wall_times_(
          (initial.wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK) != 0 ? capacity_ : 0) {
  if (channel_) ++channel_->refcnt;
}

QueueMemory CompletionQueue::allocate(uint32_t capacity) const {
  return {parent_ ? &parent_->allocator() : nullptr, QueueMemory::Purpose::completions,
          capacity * sizeof(Entry)};
}

CompletionQueue::~CompletionQueue() {
  if (channel_) --channel_->refcnt;
}

void CompletionQueue::stamp(uint32_t offset) {
  at(offset).timestamp = device_clock::now();
  if (has_wall_times()) wall_time_at(offset) = device_clock::wall_time();
}

[[gnu::always_inline]] inline bool CompletionQueue::has_any_after_progress() {
  worker_.end_burst();
  if (looks_empty()) {
    for (int round = 0; round < rounds_per_poll && worker_.poll() && looks_empty();) ++round;
    return !looks_empty();
  }
  const auto polls = static_cast<uint8_t>(polls_.load(std::memory_order_relaxed) + 1);
  polls_.store(polls, std::memory_order_relaxed);
  if (polls % polls_between_progress == 0) worker_.poll();
  return true;
}

// Calls `copy(index, entry)` for each completion that it removes.
template <class Copy>
uint32_t CompletionQueue::take(uint32_t wanted, Copy copy) {
  std::unique_lock lock(lock_);
  const uint32_t size = size_.load(std::memory_order_relaxed);
  const uint32_t count = std::min(size, wanted);
  for (uint32_t index = 0; index < count; ++index) {
    const Entry& entry = at(index);
    copy(index, entry);
    if (observer_ != nullptr) [[unlikely]] {
      observer_->on_polled(entry.completion);
    }
    if (PolledCount* polled = entry.polled) {
      polled->store(polled->load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }
  }
  // Starting over keeps a large CQ that is seldom full within a few cache lines.
  head_ = count == size ? 0 : head_ + count;
  size_.store(size - count, std::memory_order_relaxed);
  announced_ -= std::min(announced_, count);
  lock.unlock();
  worker_.wait_for_answers();
  return count;
}

int CompletionQueue::poll(int wanted, ibv_wc* completions) {
  if (!has_any_after_progress()) return 0;
  return static_cast<int>(take(std::max(wanted, 0), [&](uint32_t index, const Entry& entry) {
    completions[index] = entry.completion;
  }));
}

bool CompletionQueue::take_current() {
  return take(1, [&](uint32_t index, const Entry& entry) {
           current_ = entry;
           if (has_wall_times()) current_wall_time_ = wall_time_at(index);
           extended().wr_id = entry.completion.wr_id;
           extended().status = entry.completion.status;
         }) != 0;
}

bool CompletionQueue::start_batch() {
  if (!has_any_after_progress()) return false;
  batch_lock_.lock();
  if (take_current()) return true;
  batch_lock_.unlock();
  return false;
}

// A program may wait for the next completion without ending its batch.
bool CompletionQueue::advance() { return has_any_after_progress() && take_current(); }

// Mellanox's adapters give an event for a completion that is already waiting, and programs such as
// Open MPI rely on that: they poll, then arm, and then sleep.
void CompletionQueue::request_notification(bool solicited_only) {
  if (!channel_) return;
  bool is_overdue = false;
  {
    const Lock lock(lock_);
    const uint32_t size = size_.load(std::memory_order_relaxed);
    is_overdue = !solicited_only && size > announced_;
    if (is_overdue) announced_ = size;
    armed_ = is_overdue ? Armed::no
                        : std::max(armed_, solicited_only ? Armed::for_solicited : Armed::for_any);
  }
  if (is_overdue) notify();
  worker_.end_burst();
  worker_.expect_no_polls();
}

[[gnu::noinline]] void CompletionQueue::notify() try {
  channel_->events().push(this, &completion_debt_);
} catch (const std::bad_alloc&) {
  warn("out of memory: a completion event is lost");  // The completion itself stands.
}

Result<> CompletionQueue::resize(int depth) {
  auto capacity = depth_for(device(), depth);
  if (!capacity) return pass_on(capacity);
  QueueMemory entries = allocate(std::bit_ceil(*capacity));
  const Lock lock(lock_);
  const uint32_t size = size_.load(std::memory_order_relaxed);
  if (size > static_cast<uint32_t>(depth)) {
    return fail(EINVAL, "the CQ holds {} completions, more than {}", size, depth);
  }
  if (has_wall_times()) {
    std::vector<uint64_t> times(std::bit_ceil(*capacity));
    for (uint32_t index = 0; index < size; ++index) times[index] = wall_time_at(index);
    wall_times_ = std::move(times);
  }
  for (uint32_t index = 0; index < size; ++index) entries_in(entries)[index] = at(index);
  std::swap(entries_, entries);
  head_ = 0;
  capacity_ = std::bit_ceil(*capacity);
  if (room_ != 0) room_ = *capacity;
  cqe = static_cast<int>(*capacity);
  return {};
}

bool CompletionQueue::holds_success_of(uint32_t qp_number) {
  const Lock lock(lock_);
  for (uint32_t index = 0; index < size_.load(std::memory_order_relaxed); ++index) {
    const ibv_wc& completion = at(index).completion;
    if (completion.qp_num == qp_number && completion.status == IBV_WC_SUCCESS) return true;
  }
  return false;
}

void CompletionQueue::forget(uint32_t qp_number) {
  const Lock lock(lock_);
  const uint32_t size = size_.load(std::memory_order_relaxed);
  uint32_t kept = 0;
  for (uint32_t index = 0; index < size; ++index) {
    if (at(index).completion.qp_num == qp_number) continue;
    if (has_wall_times()) wall_time_at(kept) = wall_time_at(index);
    at(kept++) = at(index);
  }
  size_.store(kept, std::memory_order_relaxed);
  announced_ -= std::min(announced_, size - kept);
}

[[gnu::noinline]] void CompletionQueue::overflow() {
  schedule_now();
  if (std::exchange(room_, 0) == 0) return;
  record(
      {"cq-overrun",
       fmt::format("a CQ of {} entries has overrun, which fails its QPs; poll it sooner, or give "
                   "it room for all of their requests",
                   cqe),
       observer_ != nullptr ? observer_->trace_creation(*this) : std::vector<Trace>()});
  owner().raise({.element = {.cq = this}, .event_type = IBV_EVENT_CQ_ERR}, *this);
}

// After an overflow.
void CompletionQueue::run(Instant /*now*/) {
  for (QueuePair* qp : device().qps()) {
    if (qp != nullptr && (qp->send_cq == this || qp->recv_cq == this)) qp->fail_fatally();
  }
}

void CompletionQueue::stop() {
  if (channel_) channel_->events().withdraw(completion_debt_);
}

void CompletionQueue::wait_for_acknowledgements(const char* call) {
  completion_debt_.wait_until_paid(call);
  Resource::wait_for_acknowledgements(call);
}

}  // namespace farwire::core
