#pragma once

#include <linux/futex.h>
#include <pthread.h>

namespace farwire::host {

// A word in shared memory that the kernel marks when a process exits, execs or is killed, so that
// peers can check on it before each operation without a system call. It is a robust mutex that is
// never unlocked and that nobody waits for.
class Liveness {
 public:
  // Call it on a thread that lasts as long as the process.
  void raise() {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    // Where robust mutexes are missing, peers still learn of a death from their sockets.
    if (pthread_mutex_init(&mutex_, &attributes) == 0) pthread_mutex_lock(&mutex_);
    pthread_mutexattr_destroy(&attributes);
  }

  bool has_died() const {
    return (__atomic_load_n(&mutex_.__data.__lock, __ATOMIC_RELAXED) & FUTEX_OWNER_DIED) != 0;
  }

 private:
  pthread_mutex_t mutex_;
};

}  // namespace farwire::host
