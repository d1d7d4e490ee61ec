#pragma once

#include <cstddef>

// A process whose main thread has called pthread_exit ends with its last thread. The workers'
// threads would keep it alive for good, so this ends it once only those are left.
namespace farwire::last_thread {

// It does nothing on another thread. The child of a fork starts afresh with it.
void watch_main_thread();
void set_own_threads(size_t count);

}  // namespace farwire::last_thread
