#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/device/context.hpp"
#include "core/device/device_clock.hpp"
#include "core/device/extensible.hpp"

namespace farwire::core {

class CompletionQueue;

class CompletionChannel final : public ibv_comp_channel, public Resource {
 public:
  static Result<CompletionChannel*> create(Context& context);
  EventQueue<CompletionQueue*>& events() { return events_; }
  // Blocks like read().
  Result<CompletionQueue*> take() {
    device().worker().end_burst();
    device().worker().expect_no_polls();
    auto event = events_.take();
    if (event) device().worker().wait_for_answers();
    return event;
  }

 private:
  CompletionChannel(Context& owner, EventSignal signal);
  EventQueue<CompletionQueue*> events_;
};

class CompletionQueue final : public Extensible<ibv_cq, ibv_cq_ex>, public Resource, Task {
 public:
  // Counts the completions of one send queue that have been polled. This CQ's lock guards writes.
  using PolledCount = std::atomic<uint32_t>;

  static Result<CompletionQueue*> create(Context& context, int depth, void* user_context,
                                         CompletionChannel* channel, int vector);
  static Result<CompletionQueue*> create_extended(Context& context,
                                                  const ibv_cq_init_attr_ex& initial);
  ~CompletionQueue() override;

  int poll(int wanted, ibv_wc* completions);
  void request_notification(bool solicited_only);
  Result<> resize(int depth);
  EventDebt& completion_debt() { return completion_debt_; }

  // Extended polling. start_batch() and advance() take one completion, or return false. A batch
  // that has started keeps other threads' batches out, and nothing else.
  bool start_batch() UNCHECKED_LOCKING;
  bool advance();
  void end_batch() UNCHECKED_LOCKING { batch_lock_.unlock(); }
  const ibv_wc& current() const { return current_.completion; }
  uint64_t current_timestamp() const { return has_timestamps_ ? current_.timestamp : 0; }
  uint64_t current_wall_time() const { return current_wall_time_; }

  // Adds the completion that `fill(ibv_wc&)` writes. An overflow breaks the CQ and its QPs.
  template <class Fill>
  void push(PolledCount* polled, bool solicited, Fill fill) {
    {
      const Lock lock(lock_);
      const uint32_t size = size_.load(std::memory_order_relaxed);
      if (size >= room_) [[unlikely]] {
        return overflow();
      }
      Entry& entry = at(size);
      entry.polled = polled;
      fill(entry.completion);
      size_.store(size + 1, std::memory_order_relaxed);
      if (armed_ == Armed::no && !has_timestamps_) [[likely]] {
        return;
      }
      if (has_timestamps_) stamp(size);
      const bool is_urgent = solicited || entry.completion.status != IBV_WC_SUCCESS;
      if (armed_ == Armed::no || (armed_ == Armed::for_solicited && !is_urgent)) return;
      armed_ = Armed::no;
      announced_ = size + 1;
    }
    notify();
  }

  bool holds_success_of(uint32_t qp_number);
  // Drops the completions of a QP that is being reset or destroyed.
  void forget(uint32_t qp_number);

 private:
  struct Entry {
    ibv_wc completion;
    PolledCount* polled;
    uint64_t timestamp;
  };
  enum class Armed : uint8_t { no, for_solicited, for_any };

  CompletionQueue(Context& owner, uint32_t capacity, const ibv_cq_init_attr_ex& initial,
                  ProtectionDomain* parent);

  QueueMemory allocate(uint32_t capacity) const;
  static Entry* entries_in(const QueueMemory& memory) {
    return reinterpret_cast<Entry*>(memory.data());
  }
  uint32_t place_of(uint32_t offset) const { return (head_ + offset) & (capacity_ - 1); }
  Entry& at(uint32_t offset) { return entries_in(entries_)[place_of(offset)]; }
  bool has_wall_times() const { return !wall_times_.empty(); }
  uint64_t& wall_time_at(uint32_t offset) { return wall_times_[place_of(offset)]; }
  void stamp(uint32_t offset);
  bool has_any_after_progress();
  template <class Copy>
  uint32_t take(uint32_t wanted, Copy copy);
  bool take_current();
  bool looks_empty() const { return size_.load(std::memory_order_relaxed) == 0; }
  void notify();
  [[gnu::cold]] void overflow();
  void run(Instant now) override REQUIRES(worker_lock);
  void stop() override REQUIRES(worker_lock);
  void wait_for_acknowledgements(const char* call) override;

  Worker& worker_;
  Observer* observer_;
  Mutex lock_;
  std::atomic<uint32_t> size_{0};  // Written under the lock; a poll of an empty CQ takes none.
  uint32_t head_ = 0;
  uint32_t capacity_;       // A power of two.
  uint32_t room_;           // What was granted, or 0 after an overflow.
  uint32_t announced_ = 0;  // So many of the oldest completions were there at the last event.
  Armed armed_ = Armed::no;
  bool has_timestamps_;
  std::atomic<uint8_t> polls_{0};
  Use<ProtectionDomain> parent_;
  QueueMemory entries_;
  Use<CompletionChannel> channel_;
  EventDebt completion_debt_;
  Mutex batch_lock_;  // Taken before all others.
  Entry current_{};
  uint64_t current_wall_time_ = 0;
  // One for each entry, if the program has asked for them. An entry fills its cache line already.
  std::vector<uint64_t> wall_times_;
};

}  // namespace farwire::core
