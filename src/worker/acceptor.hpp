#pragma once

#include <functional>

#include "host/local_socket.hpp"
#include "worker/worker.hpp"

namespace farwire {

// Accepts local peers from a listening socket, which must outlive it.
class Acceptor final : Watcher, Task {
 public:
  using Handler = std::function<void(host::LocalSocket)>;

  Acceptor(Worker& worker, int listener, Handler handler, host::Users users = host::Users::own)
      : Task(worker),
        worker_(worker),
        listener_(listener),
        handler_(std::move(handler)),
        users_(users) {}
  ~Acceptor() override { worker_.unwatch(listener_); }

  Result<> start() REQUIRES(worker_lock) { return worker_.watch(listener_, *this); }
  // Takes those who are waiting, for a caller that would not wait for the worker's thread.
  void accept_now() REQUIRES(worker_lock);

 private:
  // Says whether anybody was there.
  bool accept_one() REQUIRES(worker_lock);
  void on_readable() override REQUIRES(worker_lock) { accept_one(); }
  void run(Instant now) override REQUIRES(worker_lock);

  Worker& worker_;
  int listener_;
  Handler handler_;
  host::Users users_;
  bool warned_ = false;
};

}  // namespace farwire
