#pragma once

#include "api/link/protocol.hpp"
#include "api/provider/cm_connection.hpp"

namespace farwire::detail {

// Our side of a Hello.
struct Greeting {
  Greeting(Use use, Bytes private_data);
  Hello hello;
};

// Whom to connect to, and how.
struct Dialling {
  std::vector<Way> ways;
  std::optional<Address> source;
  Greeting greeting;
  Timeout timeout;
  bool waits_for_listener = false;
};

// Decides which way a link tries next, and when it gives up.
class Dialler {
 public:
  explicit Dialler(Dialling dialling) : dialling_(std::move(dialling)) {}

  const Dialling& dialling() const { return dialling_; }
  const Way& way() const { return dialling_.ways[way_]; }
  void note_route() { has_route_ = true; }
  // The way has failed. Says when to try way(), or throws the best cause of all.
  Instant give_up_way(const Error& error);
  // Why the way has failed. It throws instead if no other will do better.
  Error explain_rejection(const CmEvent& event);
  // Throws unless the listener is of this protocol and version.
  static Hello hello_in(const CmEvent& established);
  // Whether the peer has answered, if only to put us off.
  bool was_answered() const { return was_answered_; }
  std::string why_late() const;

 private:
  Dialling dialling_;
  size_t way_ = 0;
  bool has_route_ = false, was_answered_ = false, should_retry_ = false;
  Timeout pause_ = 1ms;
  std::optional<Error> best_;
};

}  // namespace farwire::detail
