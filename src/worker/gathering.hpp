#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "worker/sharing_policy.hpp"
#include "worker/worker.hpp"

namespace farwire {

// The part of the poll policy that lets the posts of a burst share a system call. The first two
// after a pause or a poll leave at once. Later ones wait for the next poll, a full batch or a
// timer. Calls come with the worker's lock held.
class Gathering final : Task {
 public:
  static constexpr Duration longest_hold = 50us;
  // One segmented send takes this many packets, and more bytes would leave the peer idle for long.
  static constexpr uint32_t requests_of_a_batch = 64;
  static constexpr uint32_t bytes_of_a_batch = 128 << 10;

  // What has posts to hold: a QP.
  class Member {
   public:
    virtual ~Member() = default;
    // With no QP's lock held. The last one of a batch makes the system call, if they can share it.
    virtual void release(bool is_last) REQUIRES(worker_lock) = 0;

   private:
    friend class Gathering;
    bool is_listed_ = false;
  };

  explicit Gathering(Worker& worker) : Task(worker), worker_(worker) {}

  // For each post. Unless it is held, the member sends for itself and then calls note_sent().
  bool holds(Member& member, uint32_t requests, size_t bytes);
  void note_sent() { last_post_ = worker_.now(); }

  bool is_holding() const { return !members_.empty(); }
  // These two need all QPs' locks to be free. The first follows each post.
  void release_if_full() REQUIRES(worker_lock) {
    if (is_full_) release_all();
  }
  void release_all() REQUIRES(worker_lock);
  // Says whether it had posts here.
  bool remove(Member& member);

 private:
  void end_batch();
  void run(Instant now) override REQUIRES(worker_lock);

  Worker& worker_;
  std::vector<Member*> members_;
  uint32_t posts_ = 0;  // These three count what is held.
  uint32_t requests_ = 0;
  size_t bytes_ = 0;
  bool is_full_ = false;
  Instant first_held_{};
  Instant last_post_{};
  Balance balance_;
};

}  // namespace farwire
