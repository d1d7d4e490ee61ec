#include "core/completion_queue.hpp"

#include <bit>

#include "base/log.hpp"
#include "core/queue_pair.hpp"

namespace farwire::core {
namespace {

// A CQ that is never empty must still let other work in now and then.
constexpr uint8_t polls_between_progress = 64;
// How much work for other CQs one poll does before it gives up.
constexpr int rounds_per_poll = 64;

Result<uint32_t> capacity_for(int depth) {
  if (depth < 1 || static_cast<uint32_t>(depth) > limits::completions) {
    return fail(EINVAL, "a CQ has 1 to {} entries, not {}", limits::completions, depth);
  }
  return std::bit_ceil(static_cast<uint32_t>(depth));
}

}  // namespace

Result<CompletionChannel*> CompletionChannel::create(Context& context) {
  const Lock lock(context.device().engine_lock());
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
  auto capacity = capacity_for(depth);
  if (!capacity) return pass_on(capacity);
  if (vector < 0 || vector >= limits::completion_vectors) {
    return fail(EINVAL, "completion vector {} is not below {}", vector, limits::completion_vectors);
  }
  if (channel != nullptr && &channel->owner() != &context) {
    return fail(EINVAL, "the completion channel belongs to another context");
  }
  const Lock lock(context.device().engine_lock());
  return context.adopt(std::unique_ptr<CompletionQueue>(
      new CompletionQueue(context, *capacity, user_context, channel)));
}

CompletionQueue::CompletionQueue(Context& owner, uint32_t capacity, void* user_context,
                                 CompletionChannel* completion_channel)
    : ibv_cq{.context = &owner.context,
             .channel = completion_channel,
             .cq_context = user_context,
             .cqe = static_cast<int>(capacity)},
      Resource(owner, Kind::cq),
      Task(owner.device().progress()),
      progress_(owner.device().progress()),
      capacity_(capacity),
      room_(capacity),
      entries_(new Entry[capacity]),
      channel_(completion_channel) {
  if (channel_) ++channel_->refcnt;
}

CompletionQueue::~CompletionQueue() {
  if (channel_) --channel_->refcnt;
}

int CompletionQueue::poll(int wanted, ibv_wc* completions) {
  if (looks_empty()) {
    for (int round = 0; round < rounds_per_poll && progress_.poll() && looks_empty();) ++round;
    if (looks_empty()) return 0;
  } else {
    const auto polls = static_cast<uint8_t>(polls_.load(std::memory_order_relaxed) + 1);
    polls_.store(polls, std::memory_order_relaxed);
    if (polls % polls_between_progress == 0) progress_.poll();
  }

  const Lock lock(lock_);
  const uint32_t size = size_.load(std::memory_order_relaxed);
  const uint32_t count = std::min<uint32_t>(size, std::max(wanted, 0));
  for (uint32_t index = 0; index < count; ++index) {
    const Entry& entry = at(index);
    completions[index] = entry.completion;
    if (PolledCount* polled = entry.polled) {
      polled->store(polled->load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }
  }
  // Starting over keeps a large CQ that is seldom full within a few cache lines.
  head_ = count == size ? 0 : head_ + count;
  size_.store(size - count, std::memory_order_relaxed);
  return static_cast<int>(count);
}

void CompletionQueue::request_notification(bool solicited_only) {
  if (!channel_) return;
  {
    const Lock lock(lock_);
    armed_ = std::max(armed_, solicited_only ? Armed::for_solicited : Armed::for_any);
  }
  progress_.expect_no_polls();
}

[[gnu::noinline]] void CompletionQueue::notify() try {
  channel_->events().push(this, &completion_debt_);
} catch (const std::bad_alloc&) {
  warn("out of memory: a completion event is lost");  // The completion itself stands.
}

Result<> CompletionQueue::resize(int depth) {
  auto capacity = capacity_for(depth);
  if (!capacity) return pass_on(capacity);
  Entries entries(new Entry[*capacity]);
  const Lock lock(lock_);
  const uint32_t size = size_.load(std::memory_order_relaxed);
  if (size > static_cast<uint32_t>(depth)) {
    return fail(EINVAL, "the CQ holds {} completions, more than {}", size, depth);
  }
  for (uint32_t index = 0; index < size; ++index) entries[index] = at(index);
  entries_.swap(entries);
  head_ = 0;
  capacity_ = *capacity;
  if (room_ != 0) room_ = capacity_;
  cqe = static_cast<int>(capacity_);
  return {};
}

void CompletionQueue::forget(uint32_t qp_number) {
  const Lock lock(lock_);
  const uint32_t size = size_.load(std::memory_order_relaxed);
  uint32_t kept = 0;
  for (uint32_t index = 0; index < size; ++index) {
    if (at(index).completion.qp_num != qp_number) at(kept++) = at(index);
  }
  size_.store(kept, std::memory_order_relaxed);
}

[[gnu::noinline]] void CompletionQueue::overflow() {
  schedule_now();
  if (std::exchange(room_, 0) == 0) return;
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
