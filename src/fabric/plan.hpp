#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "settings/fault_plan.hpp"

// A fabric is a set of named nodes, and the faults that `farwire fault` has put between them.
namespace farwire::fabric {

// Where traffic starts or ends. `node` is empty outside the fabric, and `device` if any is meant.
struct End {
  std::string node;
  std::string device;
};

struct Node {
  std::set<std::string> devices;
  bool uses_iwarp = false;
};
using Nodes = std::map<std::string, Node>;

// What becomes of the traffic in one direction.
struct Conditions {
  bool is_cut = false;
  FaultPlan packets;
};

// The faults that are in effect.
class Plan {
 public:
  // From text().
  static Result<Plan> parse(std::string_view text);
  // The commands that make it, a line each.
  std::string text() const;

  // Carries out a command such as "partition a b,c". After a failure, discard the plan.
  Result<> apply(std::string_view command, const Nodes& nodes) { return apply(command, &nodes); }
  // Fails if the node has a fault that would not act on its wire.
  Result<> check_wire(const std::string& name, const Node& node) const;

  bool is_empty() const { return cuts_.empty() && ports_down_.empty() && links_.empty(); }
  bool is_down(const End& port) const { return ports_down_.contains({port.node, port.device}); }
  Conditions between(const End& from, const End& to) const;

 private:
  using Pair = std::pair<std::string, std::string>;
  using Words = std::vector<std::string>;
  struct Link {
    std::string text;
    FaultPlan faults;
  };

  // With no `nodes`, any name is taken.
  Result<> apply(std::string_view command, const Nodes* nodes);
  Result<> partition(Words words, const Nodes* nodes);
  Result<> set(const Words& words, const Nodes* nodes);
  Result<> switch_ports(const Words& words, bool is_down, const Nodes* nodes);
  Result<> heal(const Words& words, const Nodes* nodes);

  std::set<Pair> cuts_;        // From, and to. "*" is everybody else.
  std::set<Pair> ports_down_;  // Node and device.
  std::map<std::string, Link> links_;
};

}  // namespace farwire::fabric
