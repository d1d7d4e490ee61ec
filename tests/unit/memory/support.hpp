#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <thread>

#include "emulator.hpp"
#include "memory/pages/page_sharing.hpp"
#include "util/mapping.hpp"

#define NEEDS_MOVING() SKIP_UNDER_QEMU("does not tell where stacks are, so no page is moved")
#define NEEDS_SECCOMP() SKIP_UNDER_QEMU("has no seccomp")

namespace farwire::test {

using Bytes = std::span<uint8_t>;
using Lease = memory::PageSharing::Lease;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

inline constexpr size_t mebibyte = size_t{1} << 20;
inline const size_t page = page_size();

host::AddressRange range_of(Bytes bytes);
void fill(Bytes bytes, uint8_t value);
bool holds_only(Bytes bytes, uint8_t value);
// How many of the pages lie in shared mappings.
size_t shared_pages(Bytes bytes);
size_t resident_pages(Bytes bytes);

// Fresh pages between two inaccessible ones, so that their area merges with no other.
class Pages {
 public:
  explicit Pages(size_t count);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  Bytes all() const { return bytes_; }
  Bytes at(size_t first, size_t count = 1) const {
    return bytes_.subspan(first * page, count * page);
  }

 private:
  Bytes bytes_;
};

// Maps something else over `bytes`.
void replace(Bytes bytes, int protection, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1,
             off_t offset = 0);

// A PageSharing, used as the engine and a peer use it.
class Sharing {
 public:
  Sharing();

  memory::PageSharing* operator->() const { return sharing_.get(); }
  Lease acquire(Bytes bytes) const;
  void release(const Lease& lease) const { sharing_->release(lease.id); }
  // Whether a region of these bytes gets a window.
  bool offers_window(Bytes bytes) const;
  size_t pages_in_arena() const;

 private:
  std::unique_ptr<memory::PageSharing> sharing_;
};

// Stores `value` in all of `target` as a peer would: through the file of the lease's window.
void peer_fill(const Lease& lease, Bytes target, uint8_t value);

class IdleThread {
 public:
  IdleThread() : thread_([this] { finish_.get_future().wait(); }) {}
  ~IdleThread();
  IdleThread(const IdleThread&) = delete;
  IdleThread& operator=(const IdleThread&) = delete;

 private:
  std::promise<void> finish_;
  std::thread thread_;
};

// Runs `body` in a child process, for what cannot be undone. Its failures fail the test.
void in_child(const std::function<void()>& body);
[[noreturn]] void exit_with_verdict();
int wait_for(pid_t child);

// From now on the system call gets a seccomp `verdict`; if given, only with that third argument.
void filter_call(long call, uint32_t verdict, std::optional<uint32_t> third = std::nullopt);
// Makes the kernel look like one without PROCMAP_QUERY and MADV_POPULATE_WRITE.
void imitate_old_kernel();

// Lets no descriptor be opened while it lives, whichever ones are closed.
class NoDescriptors {
 public:
  NoDescriptors();
  ~NoDescriptors();
  NoDescriptors(const NoDescriptors&) = delete;
  NoDescriptors& operator=(const NoDescriptors&) = delete;

 private:
  rlimit previous_{};
};

}  // namespace farwire::test
