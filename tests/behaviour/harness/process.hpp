#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <thread>
#include <type_traits>

#include "harness/check.hpp"
#include "harness/hosts.hpp"

namespace behaviour {

// The side channel between two processes of a test. It does not involve the device.
class Link {
 public:
  explicit Link(int fd) : fd_(fd) {}
  int fd() const { return fd_; }

  template <class T>
  void tell(const T& value) const {
    static_assert(std::is_trivially_copyable_v<T>);
    put(&value, sizeof value);
  }
  template <class T>
  T hear(Here here = Here()) const {
    T value{};
    get(&value, sizeof value, here);
    return value;
  }
  template <class T>
  T exchange(const T& value, Here here = Here()) const {
    tell(value);
    return hear<T>(here);
  }
  // Returns when the other process has called it as often.
  void sync(Here here = Here()) const { exchange('.', here); }
  // Whether the other process has told something, or waits in sync().
  bool has_news() const { return is_readable(fd_); }

 private:
  void put(const void* data, size_t size) const;
  void get(void* data, size_t size, Here here) const;
  int fd_;
};

using Role = std::function<void(const Link&)>;

// A forked child that plays a role. Start it before opening the device, unless the test is about
// fork. A child that was neither joined nor killed is killed by the destructor.
class Process {
 public:
  explicit Process(const Role& role, Host host = Host::other);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  pid_t pid() const { return pid_; }
  const Link& link() const { return link_; }
  // Waits for the role to end, and fails the test if it failed.
  void join(Here here = Here());
  // Waits for the role to end, and returns whether it passed.
  bool passed(Here here = Here());
  // These return when the signal has taken effect.
  void kill();
  void stop() const;
  void resume() const;

 private:
  pid_t pid_ = -1;
  Link link_{-1};
};

// Ends a role without destructors, exit handlers or a leak check.
[[noreturn]] void leave();
// Ends a role by waiting to be killed.
[[noreturn]] void await_death();

// Runs a test's body in a process of its own, so the suite's process never opens the device.
void run(const std::function<void()>& body, Here here = Here());
// Runs two roles in two processes.
void run(const Role& first, const Role& second, Host host_of_second = Host::other,
         Here here = Here());

// A thread of a test. The destructor joins it.
class Thread {
 public:
  explicit Thread(const std::function<void()>& body);
  ~Thread() { thread_.join(); }
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

  bool finished() const { return finished_; }
  pthread_t handle() { return thread_.native_handle(); }
  void wait_until_asleep() const;

 private:
  std::atomic<pid_t> id_ = 0;
  std::atomic<bool> finished_ = false;
  std::thread thread_;
};

}  // namespace behaviour
