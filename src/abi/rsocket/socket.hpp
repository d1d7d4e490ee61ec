#pragma once

#include <sys/uio.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "abi/rsocket/options.hpp"
#include "abi/rsocket/waiting.hpp"
#include "util/descriptor.hpp"

namespace farwire::rsocket {

// A stream socket, for any number of threads. Its descriptor is that of its event channel. Unless
// they say otherwise, its calls return an errno or 0.
class Socket {
 public:
  static Result<std::shared_ptr<Socket>> create(int family);
  ~Socket();
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  int descriptor() const { return later_descriptor_ ? later_descriptor_.get() : channel_->fd; }
  std::atomic<bool> is_nonblocking{false};

  // socket.cpp

  int bind(const sockaddr* address, socklen_t size);
  int connect(const sockaddr* address, socklen_t size);
  int shut_down(int how);
  // Waits until the peer has what was sent. Calls that other threads are in then fail.
  void close();
  int name(bool of_peer, sockaddr* address, socklen_t* size);
  int set_option(int level, int name, std::span<const std::byte> value);
  int get_option(int level, int name, void* value, socklen_t* size);

  // listening.cpp

  int listen(int backlog);
  int accept(std::shared_ptr<Socket>& accepted);

  // transfers.cpp. Both return a count, or a negative errno.

  ssize_t send(std::span<const iovec> parts, int flags);
  ssize_t receive(std::span<const iovec> parts, int flags);

  // A wait for the events of poll(2).
  class Poll : public Watch {
   public:
    Poll(Socket& socket, short events) : socket_(socket), events_(events) {}
    bool look() override;
    Instant start_sleeping(int alarm, std::vector<pollfd>& descriptors) override;
    void stop_sleeping(int alarm, std::span<const pollfd> descriptors) override;

    short found = 0;
    uint64_t activity = 0;  // It grows with anything that might be news.

   private:
    Socket& socket_;
    short events_;
  };

 private:
  using Guard = std::unique_lock<std::mutex>;
  enum class State { fresh, bound, listening, connecting, accepting, open, ended, closed };
  // Not one of poll(2)'s: all that was sent has arrived, or never will.
  static constexpr short drained = 0x4000;

  Socket(rdma_event_channel* channel, int family) : channel_(channel), family_(family) {}
  int check_address(const sockaddr* address, socklen_t size) const;
  int start_connecting(const sockaddr* address);
  int await_resolution();
  void advance();
  void take_cm_events();
  void on_cm_event(const rdma_cm_event& event);
  void end(int error);
  void note_activity();
  short readiness();
  // It lets go of the lock meanwhile.
  int await(Guard& guard, short events, Instant deadline);
  // The same for a call that is free to block, as its flags and options say.
  int await_turn(Guard& guard, short direction, int flags, Instant& deadline);

  void serve_requests();
  void take_request(rdma_cm_event& event);
  int answer(const rdma_cm_event& request, const Terms& theirs);
  void stop_listening(Guard& guard);

  std::mutex lock_;
  rdma_event_channel* channel_;
  Descriptor later_descriptor_;  // Of the same channel, from the time of raccept.
  rdma_cm_id* id_ = nullptr;
  int family_;
  Options options_;
  State state_ = State::fresh;
  std::unique_ptr<Connection> connection_;
  int error_ = 0;  // Until it has been reported.
  bool was_open_ = false, is_read_shut_ = false, is_write_shut_ = false;
  Sleepers sleepers_;
  uint64_t activity_ = 0, activity_at_keepalive_ = 0;
  Instant next_cm_look_{}, next_keepalive_{};

  // As with TCP, a client need not wait for raccept, so a thread answers it.
  std::thread acceptor_;
  Descriptor acceptor_alarm_;
  size_t backlog_ = 0;
  std::deque<std::shared_ptr<Socket>> accepted_;
};

}  // namespace farwire::rsocket
