#pragma once

#include <deque>

#include "base/backoff.hpp"
#include "cm/carrier.hpp"
#include "core/progress.hpp"
#include "host/local_socket.hpp"

namespace farwire::cm {

// Carries CM messages between two processes of this host, on a socket to the listener's port. It
// loses nothing, and it notices a death at once.
class LocalCarrier final : public Carrier, core::Watcher, core::Task {
 public:
  static Result<std::shared_ptr<Carrier>> create(core::Progress& progress, host::LocalSocket socket,
                                                 Receiver& receiver);
  LocalCarrier(core::Progress& progress, host::LocalSocket socket, Receiver& receiver)
      : Task(progress), progress_(progress), socket_(std::move(socket)), receiver_(receiver) {}
  ~LocalCarrier() override { progress_.unwatch(socket_.fd()); }

  void send(const wire::CmMessage& message) override;

 private:
  void on_readable() override;
  void run(Instant now) override;

  core::Progress& progress_;
  host::LocalSocket socket_;
  Receiver& receiver_;
  std::deque<wire::CmMessage> unsent_;
  Backoff backoff_;
};

}  // namespace farwire::cm
