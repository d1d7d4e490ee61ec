#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "util/descriptor.hpp"
#include "util/error.hpp"
#include "util/time.hpp"

// Sockets between the processes of one network namespace. Their names are abstract, so they leave
// no file behind, and the kernel frees a name the moment its holder dies. None blocks.
// A name that begins with a slash is a file's, and reaches other namespaces too.
namespace farwire::host {

// A process that dies lets go of its names and ports one by one, so its heir may find one free and
// the next still taken for this long.
inline constexpr Duration time_to_die = 200ms;

// Whom a socket may lead to.
enum class Users : uint8_t { own, any };

// How many sockets other users or hosts may make us hold at one place. They must leave the program
// most of its descriptors.
size_t most_untrusted_sockets();

// An ordered, reliable stream of messages to one process.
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
  static Result<LocalSocket> connect(std::string_view name, Users users = Users::own);
  // The same with the reason in errno, so it never allocates. It is no cancellation point.
  static std::optional<LocalSocket> try_connect(std::string_view name);
  // EAGAIN if nobody is waiting.
  static Result<LocalSocket> accept(int listener, Users users = Users::own);

  Status send(std::span<const std::byte> message, std::span<const int> descriptors = {}) const;
  // Whether what the peer has yet to read fills at most a quarter of the buffer.
  bool is_mostly_empty() const;
  Received receive(std::span<std::byte> buffer) const;

  int fd() const { return socket_.get(); }
  // 0 if the peer is in a PID namespace that we cannot see into.
  pid_t peer_pid() const { return peer_.pid; }
  bool is_roots() const { return peer_.uid == 0; }
  bool is_of_own_user() const { return is_of_own_user_; }
  // Where process ids cannot be seen, it goes by the user.
  bool leads_to(const ucred& other) const {
    return peer_.pid == other.pid && (peer_.pid != 0 || peer_.uid == other.uid);
  }
  const ucred& peer() const { return peer_; }

 private:
  LocalSocket(Descriptor socket, const ucred& peer, bool is_of_own_user)
      : socket_(std::move(socket)), peer_(peer), is_of_own_user_(is_of_own_user) {}
  static Result<LocalSocket> admit(Descriptor socket, Users users, bool is_caller);

  Descriptor socket_;
  ucred peer_{};
  bool is_of_own_user_ = false;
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
