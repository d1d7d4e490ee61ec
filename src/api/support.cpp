#include "api/support.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "farwire/message.hpp"

namespace farwire {

Error::Error(Errc code, const std::string& cause) : runtime_error(cause), code_(code) {}

namespace detail {

Error make_error(Errc code, fmt::string_view format, fmt::format_args arguments) {
  return {code, printable(fmt::vformat(format, arguments))};
}

std::string errno_text(int code) { return std::generic_category().message(code); }

void fail_errno(std::string_view action) {
  const int code = errno;
  fail(Errc::system, "{}: {}", action, errno_text(code));
}

void throw_wrong_size(size_t size, size_t wanted) {
  fail(Errc::protocol, "the message has {} bytes, but its type has {}", size, wanted);
}

void warn(std::string_view text) noexcept try {
  std::fprintf(stderr, "farwire: %s\n", printable(text).c_str());
} catch (const std::bad_alloc&) {
  std::fputs("farwire: out of memory\n", stderr);
}

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : trimmed(value);
}

std::optional<uint64_t> parse_number(std::string_view text, uint64_t largest) {
  const auto number = count_from(text);
  return number <= largest ? number : std::nullopt;
}

void check_options(const Options& options) {
  if (options.peer_timeout < 1ms) {
    fail(Errc::invalid_argument, "Options::peer_timeout must be at least a millisecond");
  }
}

std::atomic<unsigned> Ancestry::forks{0};

Ancestry::Ancestry() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, [] { ++forks; }); });
  generation_ = forks;
}

Flag::Flag() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor_ < 0) fail_errno("cannot create an eventfd");
}

Flag::~Flag() {
  if (!ancestry_.is_inherited()) close(descriptor_);
}

void Flag::set(bool is_raised) noexcept {
  if (std::exchange(is_raised_, is_raised) == is_raised) return;
  eventfd_t count = 1;
  if (is_raised) {
    eventfd_write(descriptor_, count);
  } else {
    eventfd_read(descriptor_, &count);
  }
}

void SpinLock::contend() {
  constexpr int spins = 100, yields = 10;
  ++waiters_;
  for (int turn = 0; is_held_.load(std::memory_order_relaxed) ||
                     is_held_.exchange(true, std::memory_order_acquire);
       turn = std::min(turn + 1, spins + yields)) {
    if (turn < spins) {
      relax();
    } else if (turn < spins + yields) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(20us);  // The holder may have a lower priority.
    }
  }
  --waiters_;
}

}  // namespace detail
}  // namespace farwire
