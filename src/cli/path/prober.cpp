#include "cli/path/prober.hpp"

#include <algorithm>
#include <vector>

#include "util/random.hpp"

namespace farwire::cli::path {
namespace {

using Kind = Message::Kind;

constexpr Duration probe_interval = 200ms;
constexpr int copies_of_the_verdict = 3;  // Nothing acknowledges it.
// Besides RoCEv2's own sizes, so that a remedy can name an MTU that is known to pass: the least of
// IPv6, those of common tunnels, and Ethernet's.
constexpr std::array<unsigned, 5> common_mtus{1280, 1400, 1420, 1450, 1500};

}  // namespace

Result<Prober> Prober::open(const host::IpAddress& source, const host::SocketAddress& listener,
                            bool peer_is_here, Introduction self) {
  std::optional<Socket> roce_port;
  if (!peer_is_here) {
    auto opened = Socket::open(source.is_ipv4(), listener.port);
    if (!opened) return pass_on(opened);
    roce_port = std::move(*opened);
  }
  auto sender = Socket::open(source.is_ipv4(), 0);
  if (!sender) return pass_on(sender);
  if (auto keeping = sender->keep_errors(); !keeping) return pass_on(keeping);
  Observations seen{{endpoint(source, sender->port()), listener}, peer_is_here};
  return Prober(std::move(*sender), std::move(roce_port), std::move(self), std::move(seen));
}

Prober::Prober(Socket sender, std::optional<Socket> roce_port, Introduction self, Observations seen)
    : sender_(std::move(sender)),
      roce_port_(std::move(roce_port)),
      self_(std::move(self)),
      test_(random_bits()),
      seen_(std::move(seen)) {
  seen_.size_needed = size_for(self_.port_mtu);
}

unsigned Prober::header_bytes() const { return host::udp_overhead(seen_.as_sent.to.ip.is_ipv4()); }

unsigned Prober::size_for(unsigned port_mtu) const {
  return port_mtu + host::roce_overhead(seen_.as_sent.to.ip.is_ipv4());
}

bool Prober::complete() const {
  return seen_.size_out >= seen_.size_needed &&
         (seen_.peer_is_here || seen_.size_back >= seen_.size_needed);
}

const Observations& Prober::measure(Instant deadline) {
  std::vector<const Socket*> sockets{&sender_};
  if (roce_port_) sockets.push_back(&*roce_port_);
  Instant next_round = Clock::now();
  while (!complete() && Clock::now() < deadline) {
    if (Clock::now() >= next_round) {
      send_probes();
      next_round = Clock::now() + probe_interval;
    }
    Socket::wait(sockets, std::min(next_round, deadline));
    take_errors();
    for (const Socket* socket : sockets) note_answer(socket->receive());
  }
  return seen_;
}

void Prober::finish(bool passed) {
  for (int copy = 0; copy < copies_of_the_verdict; ++copy) {
    send(passed ? Kind::passed : Kind::failed, header_bytes() + Message::size);
  }
}

void Prober::send(Kind kind, unsigned size) {
  take_errors();
  const auto sent = sender_.send({.kind = kind,
                                  .test = test_,
                                  .probe_bytes = static_cast<uint16_t>(size - header_bytes()),
                                  .as_sent = seen_.as_sent,
                                  .sender = self_});
  if (!sent) note_error(sent.error().code);
}

void Prober::send_probes() {
  send(Kind::probe, header_bytes() + Message::size);
  for (unsigned mtu = host::smallest_roce_mtu; size_for(mtu) <= seen_.size_needed; mtu *= 2) {
    send(Kind::probe, size_for(mtu));
  }
  for (const unsigned mtu : common_mtus) {
    if (mtu < seen_.size_needed) send(Kind::probe, mtu);
  }
}

void Prober::take_errors() {
  // A bound, lest a stream of errors keep us past the deadline.
  constexpr int most_at_once = 64;
  for (int count = 0; count < most_at_once; ++count) {
    const auto code = sender_.take_error();
    if (!code) return;
    note_error(*code);
  }
}

// A veth refuses a packet that is too long for its other end with ENOBUFS.
void Prober::note_error(int code) {
  if (code != EMSGSIZE && code != ENOBUFS && code != EAGAIN) seen_.error = code;
}

void Prober::note_answer(const std::optional<Arrival>& arrival) {
  if (!arrival || arrival->message.test != test_) return;
  const Message& answer = arrival->message;
  if (answer.kind != Kind::receipt && answer.kind != Kind::echo) return;
  const unsigned size = header_bytes() + answer.probe_bytes;
  seen_.peer = answer.sender;
  seen_.as_seen = answer.probe_as_seen;
  seen_.size_needed = std::max(seen_.size_needed, size_for(answer.sender.port_mtu));
  seen_.size_out = std::max(seen_.size_out, size);
  if (answer.kind == Kind::echo) {
    seen_.echo = {answer.as_sent, arrival->as_seen};
    seen_.size_back = std::max(seen_.size_back, size);
  }
}

}  // namespace farwire::cli::path
