#pragma once

#include <memory>

#include "wire/cm_message.hpp"

namespace farwire::cm {

// Takes CM messages to one peer.
class Carrier : public std::enable_shared_from_this<Carrier> {
 public:
  // Takes what comes back, with the engine lock held.
  class Receiver {
   public:
    virtual ~Receiver() = default;
    virtual void on_message(Carrier& carrier, const wire::CmMessage& message) = 0;
    virtual void on_peer_lost(Carrier& carrier) = 0;
  };

  virtual ~Carrier() = default;
  virtual void send(const wire::CmMessage& message) = 0;
};

}  // namespace farwire::cm
