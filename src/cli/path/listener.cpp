#include "cli/path/listener.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "cli/path/socket.hpp"
#include "util/log.hpp"

namespace farwire::cli::path {
namespace {

using Kind = Message::Kind;

// A prober sends several times a second.
constexpr Duration longest_silence = 5s;

// The sockets of one address family.
struct Station {
  Socket roce_port;
  Socket other_port;

  // What cannot be sent is part of what the prober measures.
  void answer(const Arrival& probe, const Introduction& self) const {
    const auto& [prober, here] = probe.as_seen;
    Message message{.kind = Kind::receipt,
                    .test = probe.message.test,
                    .probe_bytes = probe.message.probe_bytes,
                    .as_sent = {here, prober},
                    .probe_as_seen = probe.as_seen,
                    .sender = self};
    std::ignore = roce_port.send(message);
    message.kind = Kind::echo;
    message.as_sent.from.port = other_port.port();
    message.as_sent.to.port = roce_port.port();
    std::ignore = other_port.send(message);
  }
};

Result<std::vector<Station>> open_stations(uint16_t port) {
  std::vector<Station> stations;
  for (const bool ipv4 : {true, false}) {
    auto roce_port = Socket::open(ipv4, port);
    if (!roce_port && !ipv4 && roce_port.error().code == EAFNOSUPPORT) continue;
    if (!roce_port) return pass_on(roce_port);
    auto other_port = Socket::open(ipv4, 0);
    if (!other_port) return pass_on(other_port);
    stations.push_back({std::move(*roce_port), std::move(*other_port)});
  }
  return stations;
}

std::string invitation(const host::PortIdentity& identity, uint16_t port) {
  const std::string option = port == standard_udp_port ? "" : fmt::format(" --udp-port {}", port);
  return fmt::format("Listening on UDP port {}. On the other host, run: farwire doctor --peer {}{}",
                     port, identity.address.ip.text(), option);
}

}  // namespace

Result<> listen(const Settings& settings, std::chrono::seconds patience,
                const std::function<void(const std::string&)>& say) {
  auto identity = host::PortIdentity::read(settings).map([](auto ports) { return ports.front(); });
  if (!identity) return pass_on(identity);
  auto stations = open_stations(settings.udp_port);
  if (!stations) return pass_on(stations);
  std::vector<const Socket*> sockets;
  for (const Station& station : *stations) sockets.push_back(&station.roce_port);
  const Introduction self = Introduction::of_this_host(*identity);
  say(invitation(*identity, settings.udp_port));

  const Instant end = Clock::now() + patience;
  std::optional<uint64_t> test;
  for (Instant deadline = end; Clock::now() < deadline;) {
    Socket::wait(sockets, deadline);
    for (const Station& station : *stations) {
      const auto arrival = station.roce_port.receive();
      if (!arrival) continue;
      const Message& message = arrival->message;
      if (!test && message.kind == Kind::probe) {
        test = message.test;
        say(fmt::format("Probes arrive from {} ({}).", arrival->as_seen.from.ip.text(),
                        printable(message.sender.name)));
      }
      if (message.test != test) continue;
      deadline = std::min(end, Clock::now() + longest_silence);
      if (message.kind == Kind::probe) station.answer(*arrival, self);
      if (message.kind == Kind::failed) {
        return fail(EIO, "the other host found a fault; its report names the remedy");
      }
      if (message.kind == Kind::passed) {
        say("RoCEv2 can pass between these hosts.");
        return {};
      }
    }
  }
  if (test) return fail(ETIMEDOUT, "the other host did not finish its test");
  return fail(
      ETIMEDOUT,
      "no probe arrived within {} s; if one was sent, UDP port {} is blocked on the way here",
      patience.count(), settings.udp_port);
}

}  // namespace farwire::cli::path
