#include "gateway/lnet/router.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include "gateway/common/counter_file.hpp"
#include "gateway/common/signals.hpp"
#include "gateway/lnet/routing.hpp"

namespace farwire::lnet {
namespace {

constexpr Duration time_to_drain = 2s;

// If the kernel cannot be asked, that says nothing against it.
bool has_interface(Nid nid) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return true;
  bool is_up = false;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const auto* address = reinterpret_cast<const sockaddr_in*>(entry->ifa_addr);
    if (address == nullptr || address->sin_family != AF_INET ||
        (entry->ifa_flags & IFF_RUNNING) == 0)
      continue;
    const bool is_loopback =
        (entry->ifa_flags & IFF_LOOPBACK) != 0 && nid.address() >> 24 == IN_LOOPBACKNET;
    is_up |= is_loopback || ntohl(address->sin_addr.s_addr) == nid.address();
  }
  freeifaddrs(list);
  return is_up;
}

class Router {
 public:
  Router(const RouterSettings& settings, gateway::Log::Sink sink)
      : log_(std::move(sink)),
        buffers_(settings.buffer_bytes, settings.share_bytes),
        routing_(
            settings.node.nids, settings.node.allowed, buffers_, log_,
            [this](Packet packet) {
              const Nid next = packet.header.destination;
              node_.send(next, std::move(packet));
            },
            Clock::now()),
        node_(settings.node, routing_, buffers_, log_),
        counter_file_(settings.counter_file, counters()) {
    node_.listen();
    node_.wake_on(signals_.descriptor());
    std::string nids;
    for (const Nid nid : settings.node.nids) nids += (nids.empty() ? "" : ", ") + nid.text();
    log_.say("routing between {} for {}", nids, gateway::text_of(settings.node.allowed));
  }

  void run() {
    for (Instant next_look{}; !signals_.ask_to_stop([&] { log_.say("{}", counters()); });) {
      if (const Instant now = Clock::now(); now >= next_look) {
        next_look = now + 1s;
        routing_.review_sides(now, has_interface);
        counter_file_.update(counters(), log_);
      }
      node_.run_once(next_look);
    }
    for (const Instant end = Clock::now() + time_to_drain; !node_.is_idle() && Clock::now() < end;)
      node_.run_once(end);
    counter_file_.update(counters(), log_);
    log_.say("stopped: {}", counters());
  }

 private:
  std::string counters() const {
    const Routing::Counters& messages = routing_.counters();
    const Node::Counters& links = node_.counters();
    return gateway::counters_as_json({{"connections", node_.connections()},
                                      {"buffer_bytes", buffers_.used()},
                                      {"connected", links.connected},
                                      {"refused", links.refused},
                                      {"failed_calls", links.failed},
                                      {"forwarded", messages.forwarded},
                                      {"forwarded_bytes", messages.forwarded_bytes},
                                      {"pings", messages.pings},
                                      {"dropped", messages.dropped + links.expired}});
  }

  gateway::Signals signals_;
  gateway::Log log_;
  Buffers buffers_;
  Routing routing_;
  Node node_;
  gateway::CounterFile counter_file_;
};

}  // namespace

void run_router(const RouterSettings& settings, gateway::Log::Sink sink) {
  Router(settings, std::move(sink)).run();
}

}  // namespace farwire::lnet
