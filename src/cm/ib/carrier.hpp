#pragma once

#include <memory>
#include <string>

#include "wire/cm_message.hpp"
#include "worker/worker.hpp"

namespace farwire::cm {

// Takes CM messages to one peer.
class Carrier : public std::enable_shared_from_this<Carrier> {
 public:
  // Takes what comes back, with the worker's lock held.
  class Receiver {
   public:
    virtual ~Receiver() = default;
    virtual void on_message(Carrier& carrier, const wire::CmMessage& message)
        REQUIRES(worker_lock) = 0;
    virtual void on_peer_lost(Carrier& carrier) REQUIRES(worker_lock) = 0;
  };

  virtual ~Carrier() = default;
  virtual void send(const wire::CmMessage& message) = 0;
  // Whether it leads to another user of this host.
  virtual bool is_other_users() const { return false; }

  // In a fabric, where its last message came from.
  std::string node;
};

}  // namespace farwire::cm
