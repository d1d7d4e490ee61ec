#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/error.hpp"
#include "base/mutex.hpp"
#include "host/memory_map.hpp"
#include "memory/shared_files.hpp"

namespace farwire::memory {

// Moves private memory onto the arena, a memfd, so that peers can map it. Only --shm-tier map asks
// for that.
//
// Call it without the engine lock. The engine's own threads store to the heap and to registered
// memory only under that lock, so it is taken for each step of a move, and let go in between.
class PageSharing {
 public:
  enum class LeaseId : uint64_t {};
  struct Lease {
    LeaseId id;
    std::optional<SharedRange> window;  // The longest moved run of the region, if there is one.
  };

  static Result<std::unique_ptr<PageSharing>> create(Mutex& engine_lock);
  static bool is_arena(const host::MemoryArea& area);
  ~PageSharing();

  // One file for the life of the process. An offset in it is never used twice.
  int arena() const;

  // Every region takes a lease, since peers may be copying into its pages, which must then stay
  // put. `areas` comes from examine_memory(); `engine_threads` of the process's threads are ours.
  Lease acquire(host::AddressRange region, std::span<const host::MemoryArea> areas,
                unsigned engine_threads);
  // No peer uses the region any more. Moves back the pages that no other region touches.
  void release(LeaseId lease, unsigned engine_threads) noexcept;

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
