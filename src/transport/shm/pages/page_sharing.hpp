#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/error.hpp"
#include "host/memory_map.hpp"

namespace farwire::shm {

// Whole pages of this process that a peer reaches by mapping a file.
struct Window {
  host::AddressRange range;  // Page-aligned. It may reach beyond the region that asked for it.
  int fd;                    // The arena or a file of the program's. Valid until release().
  uint64_t offset;           // Of range.begin in the file.
  bool writable;             // Whether `fd` can be mapped for writing.
};

// Makes registered memory mappable by peers: it finds the file behind memory that is shared
// already, and moves private memory onto the arena, a memfd, where that is safe.
//
// Not thread-safe. Callers hold the engine lock, and the engine's own threads store to the heap
// and to registered memory only while they hold it.
class PageSharing {
 public:
  enum class Policy { when_safe, always };
  enum class LeaseId : uint64_t {};
  struct Lease {
    LeaseId id;
    std::optional<Window> window;  // The largest mappable run of the region, if there is one.
  };

  static Result<std::unique_ptr<PageSharing>> create(Policy policy);
  ~PageSharing();

  // One file for the life of the process. An offset in it is never used twice.
  int arena() const;

  // Every region takes a lease, since peers may be copying into its pages, which must then stay
  // put. `areas` comes from examine_memory(); `engine_threads` of the process's threads are ours.
  Lease acquire(host::AddressRange region, std::span<const host::MemoryArea> areas,
                unsigned engine_threads);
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

}  // namespace farwire::shm
