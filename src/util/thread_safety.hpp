#pragma once

// Clang's -Wthread-safety checks these. Other compilers see nothing.
#if defined(__clang__)
#define FARWIRE_LOCKING(attribute) __attribute__((attribute))
#else
#define FARWIRE_LOCKING(attribute)
#endif

#define CAPABILITY(kind) FARWIRE_LOCKING(capability(kind))
#define SCOPED_CAPABILITY FARWIRE_LOCKING(scoped_lockable)
#define GUARDED_BY(lock) FARWIRE_LOCKING(guarded_by(lock))
#define REQUIRES(...) FARWIRE_LOCKING(requires_capability(__VA_ARGS__))
#define EXCLUDES(...) FARWIRE_LOCKING(locks_excluded(__VA_ARGS__))
#define ACQUIRE(...) FARWIRE_LOCKING(acquire_capability(__VA_ARGS__))
#define TRY_ACQUIRE(...) FARWIRE_LOCKING(try_acquire_capability(__VA_ARGS__))
#define RELEASE(...) FARWIRE_LOCKING(release_capability(__VA_ARGS__))
#define ASSERTS(...) FARWIRE_LOCKING(assert_capability(__VA_ARGS__))
#define UNCHECKED_LOCKING FARWIRE_LOCKING(no_thread_safety_analysis)
