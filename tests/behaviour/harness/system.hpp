#pragma once

// What the kernel shows of a process, and ways to confine one.

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "harness/memory.hpp"

namespace behaviour {

// The names in a directory, sorted.
std::vector<std::string> entries(const std::string& directory);
std::vector<int> open_descriptors();
// The ids of this process's threads.
std::vector<int> threads();
// A value from /proc/TASK/status, such as that of "SigBlk".
std::string status_field(pid_t task, const std::string& name);
// Without the pages of files, which come and go with the code that runs.
size_t resident_bytes();
// What malloc has given out.
size_t heap_bytes();
size_t resident_pages(Bytes pages);
size_t mapping_count();
// Whether `address` lies in a MAP_SHARED mapping.
bool is_shared(const void* address);

// Lowers a soft resource limit for a scope.
class Limit {
 public:
  Limit(int resource, rlim_t value);
  ~Limit();
  Limit(const Limit&) = delete;
  Limit& operator=(const Limit&) = delete;

 private:
  int resource_;
  rlimit before_{};
};

// Makes process_vm_readv and process_vm_writev end in a SECCOMP_RET_* action, in all threads.
void forbid_cross_memory_calls(uint32_t action);
// From now on, any other system call of this thread kills the process.
void forbid_all_calls_but_exit();
// Whether a process may use process_vm_readv on that relative, as seccomp or Yama may forbid.
bool may_read_its_parent();
bool may_read_its_child();
// For this thread and those that it starts.
void keep_to_one_core();
void drop_capabilities();
void become_nobody();
bool may_become_nobody();
// `kind` is a CLONE_NEW* flag.
bool may_unshare(int kind);
// Enters a network namespace that has loopback alone.
void enter_empty_network();
// The same, where only one caller can wait at each listening socket.
void enter_network_with_short_queues();
bool may_shorten_socket_queues();
// Runs ip(8).
void change_network(const std::string& arguments);
// Enters a mount namespace in which each directory is a fresh tmpfs.
void cover_directories(const std::vector<std::string>& directories, unsigned long mount_flags);

}  // namespace behaviour
