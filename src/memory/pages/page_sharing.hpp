#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "host/memory_map.hpp"
#include "memory/shared_files.hpp"
#include "util/error.hpp"
#include "worker/worker.hpp"

namespace farwire::memory {

// Moves private memory onto the arena, a memfd, so that peers can map it. Only --shm-tier map asks
// for that.
//
// Call it without a worker's lock. Their threads store to the heap and to registered memory only
// under those locks, so all are taken for each step of a move, and let go in between.
class PageSharing {
 public:
  enum class LeaseId : uint64_t {};
  struct Lease {
    LeaseId id;
    std::optional<SharedRange> window;  // The longest moved run of the region, if there is one.
  };

  static Result<std::unique_ptr<PageSharing>> create(Workers workers);
  static bool is_arena(const host::MemoryArea& area);
  ~PageSharing();

  // One file for the life of the process. An offset in it is never used twice.
  int arena() const;

  // Every region takes a lease, since peers may be copying into its pages, which must then stay
  // put. `areas` comes from examine_memory().
  Lease acquire(host::AddressRange region, std::span<const host::MemoryArea> areas);
  // No peer uses the region any more. Moves back the pages that no other region touches.
  void release(LeaseId lease) noexcept;

  // The three handlers of pthread_atfork. The child never uses or destroys this object again.
  void before_fork() noexcept;
  void after_fork_in_parent() noexcept;
  void after_fork_in_child() noexcept;

 private:
  class State;
  explicit PageSharing(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace farwire::memory
