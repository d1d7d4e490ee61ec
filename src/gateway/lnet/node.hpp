#pragma once

#include <deque>
#include <future>
#include <list>
#include <set>
#include <thread>

#include "farwire/raw.hpp"
#include "gateway/common/log.hpp"
#include "gateway/common/subnet.hpp"
#include "gateway/lnet/link.hpp"
#include "util/descriptor.hpp"

namespace farwire::lnet {

struct NodeSettings {
  std::vector<Nid> nids;  // Each of another network.
  uint16_t tcp_port = 988;
  uint16_t o2ib_port = 987;
  std::vector<gateway::Subnet> allowed{};
  size_t most_connections = 4096;
  bool may_call_from_high_ports = false;
};

// The drivers of one process: its listeners, its links, and a queue for each neighbour. One thread
// runs it.
class Node {
 public:
  struct Counters {
    uint64_t connected = 0, refused = 0, failed = 0, expired = 0;
  };

  Node(NodeSettings settings, Intake& intake, const Buffers& buffers, gateway::Log& log);
  ~Node();

  // It throws if any network cannot be served.
  void listen();
  // Calls the neighbour if need be, and keeps trying for as long as a real node would wait.
  void send(Nid neighbour, Packet packet);
  // Does what there is to do, or waits for some until `deadline`.
  void run_once(Instant deadline);
  // From now on run_once() also returns when something new arrives on this.
  void wake_on(int descriptor);

  size_t connections() const { return links_.size(); }
  bool is_idle() const;
  // Why the last call to a neighbour that still has a queue has failed.
  std::string obstacle(Nid neighbour) const;
  const Counters& counters() const { return counters_; }

 private:
  struct Network {
    Interface interface;
    Descriptor tcp{};
    std::optional<RawListener> o2ib{};
  };
  struct Neighbour {
    std::array<std::deque<Packet>, 2> queues;  // Small ones need not wait for large ones.
    std::vector<Link*> links;
    std::optional<uint64_t> stamp;
    bool is_being_called = false;
    Instant next_call{};
    Duration pause{};
    std::string obstacle;
  };
  // An o2iblnd connection, on its thread.
  struct Setup {
    Nid neighbour;
    bool is_call;
    std::future<std::unique_ptr<Link>> link;
    std::jthread thread;
  };

  void watch(int descriptor, uint32_t events, void* token) const;
  void wait_for_events(Instant deadline);
  bool has_room_for(Nid neighbour, bool is_call) const;
  std::string_view objection_to(Nid caller) const;
  void take_callers(Network& network);
  void start_setup(Nid neighbour, bool is_call, std::function<std::unique_ptr<Link>()> make);
  void finish_setups(Instant now);
  void call(Nid nid, Neighbour& neighbour, Instant now);
  void note_failure(Nid nid, std::string_view cause, Instant now);

  void add(std::unique_ptr<Link> link);
  template <class Step>
  void attempt(Link& link, Instant now, Step step);
  void note_meeting(Link& link, Instant now);
  void end(Link& link, std::string_view cause, Instant now);
  void serve(Nid nid, Instant now);
  void review(Instant now);

  const NodeSettings settings_;
  const Buffers& buffers_;
  gateway::Log& log_;
  Descriptor epoll_, setup_done_;
  std::list<Network> networks_;
  std::map<Nid, Neighbour> neighbours_;
  struct Entry {
    std::unique_ptr<Link> link;
    bool has_met = false;
  };
  std::map<Link*, Entry> links_;
  std::set<Link*> ready_;
  std::deque<Link*> waiting_;  // For room, oldest first.
  std::set<Nid> unserved_;
  uint64_t releases_seen_ = 0;
  Instant next_review_{};
  Counters counters_;
  std::list<Setup> setups_;
};

}  // namespace farwire::lnet
