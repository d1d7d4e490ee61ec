// What the API's sources share.
#pragma once

#include <fmt/format.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "farwire/error.hpp"
#include "farwire/options.hpp"
#include "util/format.hpp"
#include "util/random.hpp"
#include "util/spin.hpp"
#include "util/text.hpp"
#include "util/time.hpp"

namespace farwire::detail {

static_assert(std::endian::native == std::endian::little, "messages are sent as they lie");

inline Instant after(Timeout timeout) {
  constexpr std::chrono::years as_good_as_forever{100};
  return timeout > as_good_as_forever ? never : Clock::now() + std::max(timeout, Timeout{});
}
inline Timeout until(Instant deadline) {
  return deadline == never ? forever : std::max<Timeout>(deadline - Clock::now(), {});
}

// On glibc before 2.30, wait_until() overflows at `never`, and then spins with the lock held.
template <class Condition>
bool wait_until(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                Instant deadline, Condition is_met) {
  if (deadline != never) return changed.wait_until(lock, deadline, is_met);
  changed.wait(lock, is_met);
  return true;
}

[[gnu::cold]] Error make_error(Errc code, fmt::string_view format, fmt::format_args arguments);

// The text is made printable, since parts of it come from users and peers.
template <class... Args>
Error error_of(Errc code, fmt::format_string<Args...> format, Args&&... arguments) {
  return make_error(code, pattern_of(format), fmt::make_format_args(arguments...));
}
template <class... Args>
[[noreturn, gnu::cold]] void fail(Errc code, fmt::format_string<Args...> format,
                                  Args&&... arguments) {
  throw make_error(code, pattern_of(format), fmt::make_format_args(arguments...));
}
// For the call that has just set errno.
[[noreturn, gnu::cold]] void fail_errno(std::string_view action);
std::string errno_text(int code);
// For a failure that no caller can be told of.
void warn(std::string_view text) noexcept;

// Trimmed. Empty if it is not set.
std::string_view variable(const char* name);
std::optional<uint64_t> parse_number(std::string_view text, uint64_t largest);
void check_options(const Options& options);

inline bool contains(std::span<const std::byte> whole, uintptr_t address, size_t size) {
  const uintptr_t offset = address - reinterpret_cast<uintptr_t>(whole.data());
  return offset <= whole.size() && size <= whole.size() - offset;
}

// Objects that a child of fork() has inherited are its parent's, and it must leave them alone.
class Ancestry {
 public:
  Ancestry();
  bool is_inherited() const { return generation_ != forks.load(std::memory_order_relaxed); }

 private:
  static std::atomic<unsigned> forks;
  unsigned generation_;
};

// A child of fork() keeps for good what it has inherited.
template <class Pointer>
void abandon(Pointer pointer) {
  static std::atomic<void*> kept;  // Leak checkers follow it.
  kept = new std::pair(std::move(pointer), kept.load());
}

// What a public object holds.
template <class Pointer>
auto& usable(const Pointer& pointer, std::string_view type) {
  if (!pointer || pointer->is_inherited()) {
    fail(Errc::invalid_argument,
         "this {} is empty, was moved from, or belongs to the parent process", type);
  }
  return *pointer;
}

// The one T of this process. It is never destroyed, since the library's thread outlives main().
template <class T>
T& process_wide() {
  struct Holder {
    Ancestry ancestry;
    T value;
  };
  static std::atomic<Holder*> latest{nullptr};
  Holder* known = latest.load();
  if (known != nullptr && !known->ancestry.is_inherited()) return known->value;
  auto* made = new Holder();
  if (latest.compare_exchange_strong(known, made)) return made->value;
  delete made;
  return known->value;
}

// An eventfd that is readable exactly while it is raised.
class Flag {
 public:
  Flag();
  ~Flag();
  Flag(const Flag&) = delete;
  Flag& operator=(const Flag&) = delete;

  int descriptor() const { return descriptor_; }
  void set(bool is_raised) noexcept;

 private:
  Ancestry ancestry_;
  int descriptor_;
  bool is_raised_ = false;
};

// A single word, the commonest case, takes no call and does not tear.
inline void copy_bytes(std::byte* to, std::span<const std::byte> from) {
  if (from.size() == sizeof(uint64_t)) {
    std::memmove(to, from.data(), sizeof(uint64_t));
  } else if (!from.empty()) {
    std::memmove(to, from.data(), from.size());
  }
}

// Unlocking is a plain store, which does not wait for a put's stores to reach the other core.
class SpinLock {
 public:
  void lock() {
    if (is_held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      contend();
    }
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }
  bool is_wanted() const { return waiters_.load(std::memory_order_relaxed) != 0; }

 private:
  void contend();
  std::atomic<bool> is_held_{false};
  std::atomic<int> waiters_{0};
};

}  // namespace farwire::detail
