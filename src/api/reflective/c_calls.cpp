// The calls of farwire/reflective.h, which only translate.
#include <array>
#include <cerrno>
#include <mutex>

#include "api/support.hpp"
#include "farwire/reflective.h"
#include "farwire/reflective.hpp"

struct farwire_rm {
  farwire::ReflectiveMemory memory;
  std::mutex guard;  // Of `held`.
  farwire::ReflectiveLock held;
  std::atomic<farwire::Timeout> timeout{farwire::forever};
};

namespace farwire::detail {
namespace {

thread_local std::array<char, 512> last_cause;

int errno_for(Errc code) {
  switch (code) {
    case Errc::invalid_argument: return EINVAL;
    case Errc::out_of_range: return ERANGE;
    case Errc::timed_out: return ETIMEDOUT;
    case Errc::refused: return ECONNREFUSED;
    case Errc::unreachable: return EHOSTUNREACH;
    case Errc::closed:
    case Errc::peer_lost: return ECONNRESET;
    case Errc::protocol: return EPROTO;
    default: return EIO;
  }
}

int failed(int code, std::string_view cause) {
  last_cause[cause.copy(last_cause.data(), last_cause.size() - 1)] = '\0';
  return -code;
}

// `needed` are the pointers that must not be null.
template <class Body, class... Pointers>
int status_of(Body body, const Pointers*... needed) try {
  if (!(needed && ...)) return failed(EINVAL, "an argument is a null pointer");
  body();
  return 0;
} catch (const Error& error) {
  return failed(errno_for(error.code()), error.what());
} catch (const std::exception& error) {
  return failed(ENOMEM, error.what());
}

Timeout timeout_of(int milliseconds) { return milliseconds < 0 ? forever : milliseconds * 1ms; }

ReflectiveConfig config_of(const farwire_rm_config& given) {
  ReflectiveConfig config{.id = given.id, .size = given.size};
  for (int member = 0; member < given.member_count; ++member) {
    if (given.members == nullptr || given.members[member] == nullptr) {
      fail(Errc::invalid_argument, "the address of member {} is a null pointer", member);
    }
    config.members.emplace_back(given.members[member]);
  }
  if (given.backlog != 0) config.backlog = given.backlog;
  if (given.patience_ms != 0) config.patience = given.patience_ms * 1ms;
  if (given.timeout_ms != 0) config.options.timeout = timeout_of(given.timeout_ms);
  if (given.each_side != 0) config.quorum = Quorum::each_side;
  return config;
}

}  // namespace
}  // namespace farwire::detail

using farwire::detail::status_of;
using farwire::detail::timeout_of;

int farwire_rm_join(const farwire_rm_config* config, farwire_rm** memory) {
  return status_of(
      [&] {
        *memory = nullptr;
        *memory = new farwire_rm{farwire::ReflectiveMemory(farwire::detail::config_of(*config))};
      },
      config, memory);
}

void farwire_rm_leave(farwire_rm* memory) { delete memory; }

const char* farwire_rm_error() { return farwire::detail::last_cause.data(); }

int farwire_rm_set_timeout(farwire_rm* memory, int timeout_ms) {
  return status_of([&] { memory->timeout = timeout_of(timeout_ms); }, memory);
}

void* farwire_rm_data(const farwire_rm* memory) {
  return memory != nullptr ? memory->memory.data() : nullptr;
}

size_t farwire_rm_size(const farwire_rm* memory) {
  return memory != nullptr ? memory->memory.size() : 0;
}

int farwire_rm_write(farwire_rm* memory, size_t offset, const void* from, size_t size) {
  return status_of(
      [&] {
        memory->memory.write(offset, {from, size}, memory->timeout);
      },
      memory, from);
}

int farwire_rm_publish(farwire_rm* memory, const void* start, size_t size) {
  return status_of([&] { memory->memory.publish({start, size}, memory->timeout); }, memory, start);
}

int farwire_rm_read(const farwire_rm* memory, size_t offset, void* to, size_t size) {
  return status_of(
      [&] {
        memory->memory.read(offset, {static_cast<std::byte*>(to), size});
      },
      memory, to);
}

int farwire_rm_flush(farwire_rm* memory, int timeout_ms) {
  return status_of([&] { memory->memory.flush(timeout_of(timeout_ms)); }, memory);
}

int farwire_rm_notify(farwire_rm* memory, int member, uint32_t value) {
  return status_of(
      [&] {
        if (member == FARWIRE_RM_EVERYONE)
          return memory->memory.notify(value, memory->timeout.load());
        memory->memory.notify(member, value, memory->timeout);
      },
      memory);
}

int farwire_rm_wait_notification(farwire_rm* memory, int timeout_ms,
                                 farwire_rm_notification* notification) {
  return status_of(
      [&] {
        const auto taken = memory->memory.wait_notification(timeout_of(timeout_ms));
        *notification = {taken.source, taken.value, taken.dropped};
      },
      memory, notification);
}

int farwire_rm_descriptor(farwire_rm* memory) {
  int descriptor = -1;
  const int status = status_of([&] { descriptor = memory->memory.descriptor(); }, memory);
  return status != 0 ? status : descriptor;
}

int farwire_rm_lock(farwire_rm* memory, int timeout_ms, int* lost_holder) {
  return status_of(
      [&] {
        farwire::ReflectiveLock held = memory->memory.lock(timeout_of(timeout_ms));
        if (lost_holder != nullptr) *lost_holder = held.lost_holder().value_or(FARWIRE_RM_NOBODY);
        const std::lock_guard guard(memory->guard);
        memory->held = std::move(held);
      },
      memory);
}

int farwire_rm_unlock(farwire_rm* memory) {
  return status_of(
      [&] {
        std::unique_lock guard(memory->guard);
        farwire::ReflectiveLock held = std::move(memory->held);
        guard.unlock();
        held.unlock(memory->timeout);
      },
      memory);
}

uint64_t farwire_rm_members(const farwire_rm* memory) {
  uint64_t set = 0;
  status_of(
      [&] {
        for (const int member : memory->memory.members()) set |= uint64_t{1} << member;
      },
      memory);
  return set;
}

uint64_t farwire_rm_rejoins(const farwire_rm* memory) {
  uint64_t count = 0;
  status_of([&] { count = memory->memory.rejoins(); }, memory);
  return count;
}

int farwire_rm_wait_for_members(farwire_rm* memory, int count, int timeout_ms) {
  const auto least = static_cast<size_t>(std::max(count, 0));
  return status_of([&] { memory->memory.wait_for_members(least, timeout_of(timeout_ms)); }, memory);
}

int farwire_rm_wait_event(farwire_rm* memory, int timeout_ms, farwire_rm_event* event) {
  return status_of(
      [&] {
        const auto [kind, member, offset, size, dropped] =
            memory->memory.wait_event(timeout_of(timeout_ms));
        *event = {static_cast<farwire_rm_event_kind>(kind), member, offset, size, dropped};
      },
      memory, event);
}

int farwire_rm_event_descriptor(farwire_rm* memory) {
  int descriptor = -1;
  const int status = status_of([&] { descriptor = memory->memory.event_descriptor(); }, memory);
  return status != 0 ? status : descriptor;
}
