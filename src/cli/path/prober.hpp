#pragma once

#include <optional>

#include "cli/path/socket.hpp"

namespace farwire::cli::path {

// What the probes showed. Sizes are those of IP packets, and 0 if none passed.
struct Observations {
  struct Echo {
    Flow as_sent;
    Flow as_seen;
  };

  Flow as_sent;
  bool peer_is_here;  // The listener has this host's RoCEv2 port, so there are no echoes.
  std::optional<Introduction> peer;  // Empty if nothing answered.
  Flow as_seen;                      // By the peer.
  std::optional<Echo> echo;
  unsigned size_needed = 0;  // By the port with the larger MTU.
  unsigned size_out = 0;
  unsigned size_back = 0;
  int error = 0;  // The last from ICMP or from sending, other than one about size.
};

// The `--peer` end of the test.
class Prober {
 public:
  static Result<Prober> open(const host::IpAddress& source, const host::SocketAddress& listener,
                             bool peer_is_here, Introduction self);

  // Probes until every size that matters has passed both ways, or the deadline has come.
  const Observations& measure(Instant deadline);
  // Lets the listener go.
  void finish(bool passed);

 private:
  Prober(Socket sender, std::optional<Socket> roce_port, Introduction self, Observations seen);

  unsigned header_bytes() const;
  unsigned size_for(unsigned port_mtu) const;
  bool complete() const;
  void send(Message::Kind kind, unsigned size);
  void send_probes();
  void take_errors();
  void note_error(int code);
  void note_answer(const std::optional<Arrival>& arrival);

  Socket sender_;
  std::optional<Socket> roce_port_;
  Introduction self_;
  uint64_t test_;
  Observations seen_;
};

}  // namespace farwire::cli::path
