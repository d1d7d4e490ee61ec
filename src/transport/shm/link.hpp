#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "core/device/device.hpp"
#include "transport/shm/exports.hpp"
#include "transport/shm/lane_hold.hpp"
#include "transport/shm/message.hpp"
#include "transport/shm/peer_memory.hpp"
#include "transport/shm/split_copy.hpp"
#include "util/backoff.hpp"

namespace farwire::shm {

// Joins this process to one other, or to itself: a ring each way for all of their QPs, and a
// socket for descriptors, wake-ups and the news of a death. Two processes that call each other at
// the same moment get two links, which does no harm: a reply takes the link that its request took.
//
// link.cpp has the rings, and link_control.cpp the socket. Destroy a link with the worker's lock
// held.
class Link final : Watcher, Task {
 public:
  enum class State : uint8_t { greeting, open, closed };
  enum class Pushed : uint8_t { yes, ring_full, abandoned };

  // Hears of a link's life, with the worker's lock held.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_open(Link& link) REQUIRES(worker_lock) = 0;
    // It must call close(), and may destroy the link.
    virtual void on_hangup(Link& link) REQUIRES(worker_lock) = 0;
    virtual void on_file_gone(Link& link) REQUIRES(worker_lock) = 0;
  };

  // What every link of a process has in common.
  struct Home {
    core::Device& device;
    Exports& exports;
    Observer& observer;
    host::SlotNumber slot;
    bool may_copy;
  };

  static Result<std::shared_ptr<Link>> call(const Home& home, host::SlotNumber slot)
      REQUIRES(worker_lock);
  static Result<std::shared_ptr<Link>> answer(const Home& home, host::LocalSocket socket)
      REQUIRES(worker_lock);
  Link(const Home& home, host::LocalSocket socket);
  ~Link() override;

  State state() const { return state_.load(std::memory_order_acquire); }
  void close() REQUIRES(worker_lock);
  // With the worker's lock held: does not leave the greeting to the worker's thread.
  void read_socket_now() REQUIRES(worker_lock) { on_readable(); }
  host::SlotNumber peer_slot() const { return peer_slot_; }
  pid_t peer_pid() const { return socket_.peer_pid(); }

  bool has_been_open() const { return peer_presence_ != nullptr; }

  // The rest needs a link that is open, or has been.
  PeerMemory& peer() { return *peer_; }
  bool peer_has_died() const { return peer_presence_->life.has_died(); }
  LaneHold hold_lane(uint32_t qp_number, uint32_t key) { return {*ours_, qp_number, key}; }
  SplitCopy& split_copy() { return split_copy_; }
  LinkEnd& our_end() { return *ours_; }
  const LinkEnd& their_end() const { return *theirs_; }
  memory::Lane& their_lane(size_t index) { return theirs_->lanes[index % LinkEnd::lane_count]; }
  std::atomic<LinkEnd::Offer>& their_offer() { return theirs_->offer; }
  // Cancels the peer's matching cross-memory calls. Says whether one is still in the kernel.
  bool cancel_calls(memory::MarkPattern pattern) const;

  // Sends a request from any thread. `fill(body)` writes `size` bytes, or returns false to give up.
  template <class Fill>
  Pushed push(const Header& header, size_t size, Fill fill) {
    send_lock_.lock();
    return push_locked(header, size, fill);
  }
  // The same under an AccessGuard. The lock's holder may be waiting for a change of mappings, which
  // waits for that guard.
  template <class Fill>
  bool try_push(const Header& header, size_t size, Fill fill) {
    return send_lock_.try_lock_without_waiting() && push_locked(header, size, fill) == Pushed::yes;
  }
  // Somebody waits for what was pushed. If the peer seems to have stopped polling, wakes it.
  void urge() {
    if (peer_presence_->alertness.load().attention == Attention::dozing &&
        !urging_.load(std::memory_order_relaxed)) {
      start_urging();
    }
  }
  Attention peer_attention() const { return peer_presence_->alertness.load().attention; }
  // Positions in the ring to the peer.
  uint32_t consumed() const { return outbox_->consumed(); }
  uint32_t published() {
    const Lock lock(send_lock_);
    return outbox_->published();
  }
  bool is_peer_copying() const { return peer_presence_->busy; }
  // How long the peer has left a full ring untouched.
  Duration time_stuck(Instant now);

  // The rest needs the worker's lock. Replies are never refused: they wait here for room.
  void reply(const Header& header, std::span<const std::byte> body);
  // The same with `fill` as for push(), but false if it would have to wait.
  template <class Fill>
  bool try_reply_with(const Header& header, size_t size, Fill fill) {
    if (pending_acknowledgement_) send_acknowledgement();
    return send_waiting_replies() && push(header, size, fill) == Pushed::yes;
  }
  void refuse(const Header& request, Refusal refusal);
  // Acknowledgements for one QP are joined until finish_round().
  void acknowledge(const Header& request);

  RingConsumer& inbox() { return *inbox_; }
  void finish_round() {
    inbox_->release();
    if (pending_acknowledgement_) send_acknowledgement();
  }
  void set_watching(bool watching) { ours_->watching.store(watching); }
  bool is_watching() const { return ours_->watching.load(std::memory_order_relaxed); }
  uint64_t bell_mask() const { return uint64_t{1} << ours_->bell_bit.load(); }
  // Tells the peer which tiers we can fetch its Sends by.
  void publish_abilities();
  void tell_file_gone(uint32_t file);

  // Cancels the peer's matching operations on our memory. Says whether one may still touch it.
  bool fence(memory::MarkPattern pattern) const;
  // Whether a thread of ours is touching the peer's memory.
  bool is_in_use_here(std::optional<uint32_t> peer_qp = std::nullopt) const;

 private:
  template <class Fill>
  Pushed push_locked(const Header& header, size_t size, Fill fill) RELEASE(send_lock_) {
    {
      const Lock lock(send_lock_, std::adopt_lock);
      std::byte* message = outbox_->reserve(sizeof header + size);
      // Short requests could otherwise keep a long reply out for ever.
      if (message == nullptr ||
          (replies_wait_.load(std::memory_order_relaxed) && !is_reply(header.kind))) [[unlikely]] {
        return Pushed::ring_full;
      }
      if (!fill(message + sizeof header)) return Pushed::abandoned;
      store(message, header);
      outbox_->publish(sizeof header + size);
    }
    alert();
    return Pushed::yes;
  }
  void alert() {
    if (!theirs_->watching.load()) [[unlikely]] {
      peer_presence_->bell.fetch_or(uint64_t{1} << theirs_->bell_bit.load() % 64);
    }
    if (peer_presence_->alertness.load().attention == Attention::asleep) [[unlikely]] {
      wake_peer();
    }
  }
  void wake_peer();
  Duration patience() const {
    return PollPolicy::patience_with_a_poller(consumed_when_urged_ - consumed_when_woken_);
  }
  void start_urging();
  void keep_urging(Instant now);
  bool try_reply(const Header& header, std::span<const std::byte> body);
  void send_acknowledgement();
  bool send_waiting_replies();
  void run(Instant now) override REQUIRES(worker_lock);

  Result<> begin_call(host::LocalSocket socket) REQUIRES(worker_lock);
  void call_again(Instant now) REQUIRES(worker_lock);
  // It may destroy the link.
  void give_up(const SystemError& error) REQUIRES(worker_lock);
  Result<> attach(int memory, bool is_caller);
  Result<> greet(std::optional<int> memory);
  Result<> take_greeting(std::span<const std::byte> message, host::LocalSocket::Received& received)
      REQUIRES(worker_lock);
  void lend(const FileRange& pages);
  void take_notice(const Notice& notice, const std::vector<Descriptor>& descriptors)
      REQUIRES(worker_lock);
  void on_readable() override REQUIRES(worker_lock);

  struct WaitingReply {
    Header header;
    std::vector<std::byte> body;
  };

  LinkEnd* ours_ = nullptr;
  LinkEnd* theirs_ = nullptr;
  Presence* peer_presence_ = nullptr;
  std::atomic<State> state_{State::greeting};
  std::atomic<bool> urging_{false};
  std::atomic<bool> replies_wait_{false};
  std::atomic<uint32_t> woken_in_rest_{0};

  Mutex send_lock_;  // Guards this group.
  std::optional<RingProducer> outbox_;
  uint32_t consumed_when_urged_ = 0;
  uint32_t consumed_when_woken_ = 0;
  uint32_t consumed_when_stuck_ = 0;
  Backoff urging_backoff_;
  Backoff stuck_;

  alignas(cache_line) std::optional<RingConsumer> inbox_;
  std::optional<Header> pending_acknowledgement_;
  std::deque<WaitingReply> waiting_replies_;
  Backoff reply_backoff_;
  bool lent_a_file_ = false;
  bool can_supervise_ = false;

  Home home_;
  host::LocalSocket socket_;
  host::SlotNumber peer_slot_{};
  Mapping memory_;
  Descriptor unsent_memory_;                     // Until the call has got through.
  std::optional<memory::PeerLanes> peer_lanes_;  // From our greeting on.
  std::optional<PeerMemory> peer_;
  SplitCopy split_copy_{*this, home_.device.settings()};
};

}  // namespace farwire::shm
