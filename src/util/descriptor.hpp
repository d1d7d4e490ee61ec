#pragma once

#include <string_view>
#include <utility>

#include "util/error.hpp"

namespace farwire {

// Owns a file descriptor. Create it close-on-exec.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  // Takes the return value of a call that makes a descriptor; `action` names it in the error.
  static Result<Descriptor> from(int fd, std::string_view action);

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

  // Exempts a descriptor that the program knows about from close_all_after_fork().
  void keep_across_fork() const;

  // The lowest descriptor from `first` to `last` that has an owner and that the program does not
  // know about, or -1. Safe in a signal handler.
  static int first_hidden(unsigned first, unsigned last);

  // For the child of a fork, whose copies would hide the parent's death from its peers. The child
  // must never use or destroy the Descriptor objects that it inherited.
  static void close_all_after_fork();

 private:
  int fd_ = -1;
};

}  // namespace farwire
