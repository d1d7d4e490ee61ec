// Replicas on a simulated network, with a clock each.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <random>

#include "api/reflective/protocol/replica.hpp"

namespace simulation {

using namespace farwire;
using namespace farwire::detail::reflective;

class Cluster;

// One process of a member.
class Node final : Replica::Network {
 public:
  Node(Cluster& cluster, int member, int earlier);

  Replica& replica() { return replica_; }
  std::span<std::byte> copy() { return copy_; }
  // What the library's thread would do now.
  void serve();

  const int id;
  const int life;  // How many came before it.
  bool is_stopped = false;

 private:
  friend class Cluster;

  struct Packet {
    enum class Kind { message, record, data };
    Kind kind;
    Record record;
    std::vector<std::byte> bytes;
    bool is_urgent = false;
  };
  struct End {
    enum class State { closed, open, ending };
    State state = State::closed;
    bool is_known = false;       // To the replica.
    std::deque<Packet> coming;   // Still on the wire.
    std::deque<Packet> placed;   // Records.
    std::deque<Packet> arrived;  // Messages.
  };

  Instant now() override;
  void send(int member, std::span<const std::byte> message, bool is_urgent) override;
  bool is_backed_up(int member) override;
  void cut(int member, std::string_view cause) override;
  bool place(int member, const Write& write) override;
  std::optional<Write> next_placed(int member) override;
  void transmit(int member, Packet packet);
  void land(int member, size_t most);

  Cluster& cluster_;
  Duration clock_offset_;
  double clock_rate_;
  std::vector<End> ends_;
  Packet taken_{};
  std::vector<std::byte> stored_, copy_;
  Replica replica_;
};

class Cluster {
 public:
  static constexpr Duration patience = 100ms;

  Cluster(unsigned seed, int count, size_t size, Quorum quorum);

  size_t below(size_t limit) { return random_() % limit; }
  bool one_in(size_t count) { return below(count) == 0; }

  int count() const { return static_cast<int>(nodes_.size()); }
  // Null unless it lives.
  Node* node(int id) { return nodes_[id].get(); }
  void start(int id);
  void kill(int id);
  // In one direction.
  void block(int from, int to) { blocked_[from] |= bit(to); }
  void heal();
  // A moment passes: some packets land, and some members run.
  void step();
  void run_until(const std::function<bool()>& is_done, const char* what);

  // Whether a process starts with a later stamp than all before it.
  bool has_true_dates = false;
  // Called before two processes are linked.
  std::function<void(Node&, Node&)> on_meeting;

 private:
  friend class Node;

  bool passes(int from, int to) const { return (blocked_[from] & bit(to)) == 0; }
  void dial(Node& caller, int member);

  std::mt19937_64 random_;
  Terms terms_;
  bool can_place_;
  Duration time_{};
  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<int> lives_;
  std::vector<Members> blocked_;
};

}  // namespace simulation
