#pragma once

// What the engine exports for the hooks.
extern "C" {

// Both let out what the process owes its peers. They are safe in a signal handler and in the child
// of a fork or a vfork. After the first, the process must end.
[[gnu::visibility("default")]] void farwire_before_exit();
[[gnu::visibility("default")]] void farwire_before_exec();

// The lowest descriptor from `first` to `last` that is the engine's own, or -1. As safe as those.
[[gnu::visibility("default")]] int farwire_first_own_descriptor(unsigned first, unsigned last);

// mlockall(2), for all but the engine's sparse files.
[[gnu::visibility("default")]] int farwire_lock_all_memory(int flags);
}
