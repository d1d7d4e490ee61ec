#pragma once

#include <deque>

#include "cm/ib/carrier.hpp"
#include "host/local_socket.hpp"
#include "util/backoff.hpp"
#include "worker/worker.hpp"

namespace farwire::cm {

// Carries CM messages between two processes of this host, on a socket to the listener's port. It
// loses nothing, and it notices a death at once.
class LocalCarrier final : public Carrier, Watcher, Task {
 public:
  // `untrusted_backlog` counts the unsent messages of all carriers to other users.
  static Result<std::shared_ptr<Carrier>> create(Worker& worker, host::LocalSocket socket,
                                                 Receiver& receiver, size_t& untrusted_backlog)
      REQUIRES(worker_lock);
  LocalCarrier(Worker& worker, host::LocalSocket socket, Receiver& receiver,
               size_t& untrusted_backlog)
      : Task(worker),
        worker_(worker),
        socket_(std::move(socket)),
        receiver_(receiver),
        untrusted_backlog_(untrusted_backlog) {}
  ~LocalCarrier() override;

  void send(const wire::CmMessage& message) override REQUIRES(worker_lock);
  bool is_other_users() const override { return !socket_.is_of_own_user(); }

 private:
  void on_readable() override REQUIRES(worker_lock);
  void run(Instant now) override REQUIRES(worker_lock);

  Worker& worker_;
  host::LocalSocket socket_;
  Receiver& receiver_;
  std::deque<wire::CmMessage> unsent_;
  size_t& untrusted_backlog_;
  Backoff backoff_;
};

}  // namespace farwire::cm
