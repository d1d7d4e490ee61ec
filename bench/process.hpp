#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <functional>

// Processes, and what the kernel says that they use. Every failure is an exception.
namespace bench {

// Throws the current errno unless `succeeded`.
void require(bool succeeded, const char* action);

// One end of a socket between two processes, which carries plain values.
class Channel {
 public:
  explicit Channel(int fd) : fd_(fd) {}

  template <class T>
  void send(const T& value) const {
    send_bytes(&value, sizeof value);
  }
  template <class T>
  T receive() const {
    T value{};
    receive_bytes(&value, sizeof value);
    return value;
  }
  template <class T>
  T exchange(const T& value) const {
    send(value);
    return receive<T>();
  }
  // Returns once both ends have called it.
  void meet() const { exchange(true); }

 private:
  void send_bytes(const void* data, size_t size) const;
  void receive_bytes(void* data, size_t size) const;

  int fd_;
};

// A process that runs `body` and then waits to be ended with this object, so that it never
// disconnects in the middle of its peer's measurement.
class Child {
 public:
  explicit Child(const std::function<void(Channel)>& body);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  Channel channel() const { return Channel(fd_); }

 private:
  pid_t pid_ = -1;
  int fd_ = -1;
};

enum class Side { client, server };

// Pins the process to the first or the second of the cores that it may use.
void take_core(Side side);

// Where FAR_NAMESPACE names the server's network, moves this thread to that side's.
void enter_network(Side side);
// The IPv4 address of a side, in network order.
uint32_t address_of(Side side);

double wall_seconds();
// Of all the process's threads.
double cpu_seconds();
// Resident pages, shared ones counted in full, and page tables.
double memory_bytes();
size_t open_descriptors();
void allow_many_descriptors();

}  // namespace bench
