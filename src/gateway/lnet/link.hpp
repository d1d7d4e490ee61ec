#pragma once

#include <string>

#include "gateway/lnet/intake.hpp"

namespace farwire::lnet {

// What a node is on one network.
struct Interface {
  Incarnation self;
  uint16_t port;
  Intake& intake;
};

// A connection to a neighbour, by either driver. An exception from any call ends it.
class Link {
 public:
  virtual ~Link() = default;

  // It is known from the start, from the other end's address.
  virtual Nid neighbour() const = 0;
  // Empty until the two have met.
  virtual std::optional<uint64_t> neighbours_stamp() const = 0;
  // For epoll.
  virtual int descriptor() = 0;
  virtual uint32_t events() const = 0;

  // Does a bounded amount of work. False once it must wait for its descriptor, or for room.
  virtual bool advance(Instant now) = 0;
  virtual bool is_waiting_for_room() const = 0;
  virtual void check_time(Instant now) = 0;

  // A packet goes on one of the links that suit it best, when that can take it. 0 is not at all.
  virtual int suitability(bool is_large) const = 0;
  virtual bool can_send(bool is_large) const = 0;
  virtual void send(Packet packet, Instant now) = 0;
  // After its end: what another link can still deliver, with no risk of a second copy.
  virtual std::vector<Packet> take_unsent() = 0;
};

}  // namespace farwire::lnet
