#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "base/error.hpp"

// Sockets between the processes of one network namespace. Their names are abstract, so they leave
// no file behind, and the kernel frees a name the moment its holder dies. None blocks.
namespace farwire::host {

// An ordered, reliable stream of messages to one process of this user.
class LocalSocket {
 public:
  static constexpr size_t max_descriptors = 4;

  enum class Status { done, would_block, closed };
  struct Received {
    Status status;
    size_t size = 0;
    std::vector<Descriptor> descriptors;
    bool lost_descriptors = false;  // This process had no room for them.
  };

  LocalSocket() = default;
  // ECONNREFUSED if nobody listens there; EACCES if another user does; EAGAIN if its queue is full.
  static Result<LocalSocket> connect(std::string_view name);
  // The same with the reason in errno, so it never allocates. It is no cancellation point.
  static std::optional<LocalSocket> try_connect(std::string_view name);
  // EAGAIN if nobody is waiting. Other users are turned away.
  static Result<LocalSocket> accept(int listener);

  Status send(std::span<const std::byte> message, std::span<const int> descriptors = {}) const;
  Received receive(std::span<std::byte> buffer) const;

  int fd() const { return socket_.get(); }
  // 0 if the peer is in a PID namespace that we cannot see into.
  pid_t peer_pid() const { return peer_pid_; }

 private:
  LocalSocket(Descriptor socket, pid_t peer_pid)
      : socket_(std::move(socket)), peer_pid_(peer_pid) {}
  static Result<LocalSocket> if_same_user(Descriptor socket);

  Descriptor socket_;
  pid_t peer_pid_ = 0;
};

// EADDRINUSE if the name is taken.
Result<Descriptor> listen_locally(std::string_view name);
// Tries one socket at each name that `next_name` gives, until that gives an empty one.
Result<Descriptor> listen_at_first_free(const std::function<std::string()>& next_name);

// Names a socket that has no name yet. EADDRINUSE if the name is taken.
Result<> give_name(const Descriptor& socket, std::string_view name);

// Holds a name, which is apart from the names that are listened on. EADDRINUSE if it is taken.
Result<Descriptor> hold_name(std::string_view name);
Result<bool> is_name_held(std::string_view name);

}  // namespace farwire::host
