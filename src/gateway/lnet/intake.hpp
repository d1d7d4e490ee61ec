#pragma once

#include "gateway/lnet/buffers.hpp"

namespace farwire::lnet {

// What the drivers give their messages to. `peer` is the other end of the connection. Any call may
// throw a ProtocolError.
class Intake {
 public:
  struct Admission {
    enum class Verdict : uint8_t { take, wait, drop } verdict;
    Buffer buffer{};
  };

  virtual ~Intake() = default;
  // Before the payload comes. After `wait` it is asked again, with the same `arrival`.
  virtual Admission admit(Nid peer, const Header& header, Instant arrival, Instant now) = 0;
  virtual void take(Nid peer, Packet packet) = 0;
  // For a GET whose driver carries the answer itself. Empty if nothing matches.
  virtual std::optional<std::vector<std::byte>> answer(Nid peer, const Header& get) = 0;
};

}  // namespace farwire::lnet
