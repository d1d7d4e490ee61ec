#pragma once

#include <cxxabi.h>

#include <exception>
#include <new>
#include <type_traits>

#include "util/cancellation.hpp"
#include "util/error.hpp"

// Turns a Result into each return convention of the manual pages. No exception passes, apart from
// thread cancellation in the calls that block.
namespace farwire::abi {

// Sets errno, and explains the failure unless programs expect it.
void report(const char* call, const SystemError& error) noexcept;
Failure inherited_failure();
// Fails if --fault has chosen this call.
Result<> admit(const char* call);

// For a body that waits for an event, and so can be cancelled.
template <class Body>
auto run_cancellable(const char* call, Body body) -> decltype(body()) {
  auto result = [&]() -> decltype(body()) {
    try {
      return body();
    } catch (const __cxxabiv1::__forced_unwind&) {
      throw;  // Swallowing it would abort the process.
    } catch (const std::bad_alloc&) {
      return Failure(SystemError{ENOMEM, "out of memory"});
    } catch (...) {
      return Failure(SystemError{EIO, "internal error"});
    }
  }();
  if (!result) report(call, result.error());
  return result;
}

template <class Body>
auto run(const char* call, Body body) -> decltype(body()) {
  const NoCancellation no_cancellation;
  return run_cancellable(call, [&]() -> decltype(body()) {
    if (auto admitted = admit(call); !admitted) return pass_on(admitted);
    return body();
  });
}

template <class T>
int zero_or_errno(const Result<T>& result) {
  return result ? 0 : result.error().code;
}
template <class T>
int zero_or_minus_one(const Result<T>& result) {
  return result ? 0 : -1;
}
template <class T>
T* pointer_or_null(const Result<T*>& result) {
  return result ? *result : nullptr;
}

// Gives `body` the object, unless it is null or came through a fork.
template <class Object, class Body>
auto with(Object* object, Body body) -> decltype(body(*object)) {
  if (object == nullptr) return fail(EINVAL, "the handle is null");
  if (object->device().is_inherited()) return inherited_failure();
  return body(*object);
}

template <class Object, class Body>
auto run_on(const char* call, Object* object, Body body) {
  return run(call, [&] { return with(object, body); });
}

// For the data path, which has no cancellation point: only a failure to allocate can be thrown.
template <class Object, class Body>
int guarded(Object* target, int if_inherited, int if_thrown, Body body) noexcept {
  if (target->device().is_inherited()) [[unlikely]] {
    return if_inherited;
  }
  try {
    return body(*target);
  } catch (const std::exception&) {
    return if_thrown;
  }
}

// The child of a fork may tidy up its parent's objects on its way out. That does nothing.
template <class Object, class Body>
Result<> run_destroy(const char* call, Object* object, Body body) {
  if (object != nullptr && object->device().is_inherited()) return {};
  return run_on(call, object, [&](Object& victim) -> Result<> {
    if constexpr (std::is_void_v<decltype(body(victim))>) {
      body(victim);
      return {};
    } else {
      return body(victim);
    }
  });
}

}  // namespace farwire::abi
