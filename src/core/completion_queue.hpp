#pragma once

#include <atomic>
#include <memory>

#include "core/context.hpp"

namespace farwire::core {

class CompletionQueue;

class CompletionChannel final : public ibv_comp_channel, public Resource {
 public:
  static Result<CompletionChannel*> create(Context& context);
  EventQueue<CompletionQueue*>& events() { return events_; }
  // Blocks like read().
  Result<CompletionQueue*> take() {
    device().progress().expect_no_polls();
    return events_.take();
  }

 private:
  CompletionChannel(Context& owner, EventSignal signal);
  EventQueue<CompletionQueue*> events_;
};

class CompletionQueue final : public ibv_cq, public Resource, Task {
 public:
  // Counts the completions of one send queue that have been polled. This CQ's lock guards writes.
  using PolledCount = std::atomic<uint32_t>;

  static Result<CompletionQueue*> create(Context& context, int depth, void* user_context,
                                         CompletionChannel* channel, int vector);
  ~CompletionQueue() override;

  int poll(int wanted, ibv_wc* completions);
  void request_notification(bool solicited_only);
  Result<> resize(int depth);
  EventDebt& completion_debt() { return completion_debt_; }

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
      if (armed_ == Armed::no) [[likely]] {
        return;
      }
      const bool is_urgent = solicited || entry.completion.status != IBV_WC_SUCCESS;
      if (armed_ == Armed::for_solicited && !is_urgent) return;
      armed_ = Armed::no;
    }
    notify();
  }

  // Drops the completions of a QP that is being reset or destroyed.
  void forget(uint32_t qp_number);

 private:
  struct Entry {
    ibv_wc completion;
    PolledCount* polled;
  };
  using Entries = std::unique_ptr<Entry[]>;  // NOLINT(modernize-avoid-c-arrays)
  enum class Armed : uint8_t { no, for_solicited, for_any };

  CompletionQueue(Context& owner, uint32_t capacity, void* user_context,
                  CompletionChannel* completion_channel);

  Entry& at(uint32_t offset) { return entries_[(head_ + offset) & (capacity_ - 1)]; }
  bool looks_empty() const { return size_.load(std::memory_order_relaxed) == 0; }
  void notify();
  [[gnu::cold]] void overflow();
  void run(Instant now) override;
  void stop() override;
  void wait_for_acknowledgements(const char* call) override;

  Progress& progress_;
  Mutex lock_;
  std::atomic<uint32_t> size_{0};  // Written under the lock; a poll of an empty CQ takes none.
  uint32_t head_ = 0;
  uint32_t capacity_;
  uint32_t room_;  // The capacity, or 0 after an overflow.
  Armed armed_ = Armed::no;
  std::atomic<uint8_t> polls_{0};
  Entries entries_;
  Use<CompletionChannel> channel_;
  EventDebt completion_debt_;
};

}  // namespace farwire::core
