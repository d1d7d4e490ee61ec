#include "fabric/plan.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>
#include <sstream>

#include "util/text.hpp"

namespace farwire::fabric {
namespace {

constexpr const char* everybody = "*";
constexpr const char* one_way = "--one-way";

// A list may be typed with spaces, as in "b, c".
std::vector<std::string> words_of(std::string_view command) {
  std::vector<std::string> words;
  std::istringstream stream{std::string(command)};
  for (std::string word; stream >> word;) {
    if (!words.empty() && (words.back().ends_with(',') || word.starts_with(','))) {
      words.back() += word;
    } else {
      words.push_back(word);
    }
  }
  return words;
}

Result<> check_known(const std::string& name, const Nodes* nodes) {
  if (nodes == nullptr || nodes->contains(name)) return {};
  if (name.starts_with("--")) return fail(EINVAL, "unknown option '{}'", name);
  std::vector<std::string_view> known;
  for (const auto& node : *nodes) known.push_back(node.first);
  return fail(ENOENT, "no process has joined as the node '{}'; the nodes are {}", name,
              fmt::join(known, ", "));
}

Result<std::vector<std::string>> nodes_in(std::string_view list, const Nodes* nodes) {
  std::vector<std::string> names;
  for (const std::string_view name : items_of(list)) {
    if (name.empty()) continue;
    if (auto known = check_known(names.emplace_back(name), nodes); !known) return pass_on(known);
  }
  if (names.empty()) return fail(EINVAL, "'{}' names no node", list);
  return names;
}

double either(double one, double other) { return one + other - one * other; }

}  // namespace

Result<Plan> Plan::parse(std::string_view text) {
  Plan plan;
  std::istringstream stream{std::string(text)};
  for (std::string line; std::getline(stream, line);) {
    if (auto applied = plan.apply(line, nullptr); !applied) return pass_on(applied);
  }
  return plan;
}

std::string Plan::text() const {
  std::string text;
  for (const auto& [from, to] : cuts_) {
    const bool is_mutual = cuts_.contains({to, from});
    if (is_mutual && to == everybody) {
      text += fmt::format("partition {}\n", from);
    } else if (!is_mutual || (from != everybody && from < to)) {
      text += fmt::format("partition {} {}{}\n", from, to, is_mutual ? "" : " --one-way");
    }
  }
  for (const auto& [node, link] : links_) text += fmt::format("set {} {}\n", node, link.text);
  for (const auto& [node, device] : ports_down_) {
    text += fmt::format("port-down {}:{}\n", node, device);
  }
  return text;
}

Result<> Plan::apply(std::string_view command, const Nodes* nodes) {
  Words words = words_of(command);
  const std::string typed = words.empty() ? "" : words.front();
  if (!words.empty()) words.erase(words.begin());
  const std::string verb = keyword(typed);
  if (verb == "partition") return partition(std::move(words), nodes);
  if (verb == "set") return set(words, nodes);
  if (verb == "port-down" || verb == "port-up") {
    return switch_ports(words, verb == "port-down", nodes);
  }
  if (verb == "show") return fail(EINVAL, "show takes no arguments");
  if (verb == "heal") return heal(words, nodes);
  return fail(EINVAL, "'{}' is not valid; use partition, set, port-down, port-up, heal or show",
              typed);
}

// Each word is a side. A side that stands alone is cut off from everybody.
Result<> Plan::partition(Words words, const Nodes* nodes) {
  const bool is_mutual = std::erase(words, one_way) == 0;
  if (words.empty() || (!is_mutual && words.size() != 2)) {
    return fail(EINVAL, "partition needs {}, as in 'partition a b,c'",
                is_mutual ? "its sides" : "two sides with --one-way");
  }
  std::vector<Words> sides;
  for (const std::string& word : words) {
    auto side = nodes_in(word, nodes);
    if (!side) return pass_on(side);
    sides.push_back(std::move(*side));
  }
  if (sides.size() == 1) {
    if (sides[0].size() != 1) return fail(EINVAL, "name the other side too, as in 'a,b c'");
    sides.push_back({everybody});
  }
  for (size_t near = 0; near < sides.size(); ++near) {
    for (size_t far = is_mutual ? 0 : near; far < sides.size(); ++far) {
      if (far == near) continue;
      for (const std::string& from : sides[near]) {
        if (std::ranges::count(sides[far], from) != 0) {
          return fail(EINVAL, "the node '{}' is on two sides", from);
        }
        for (const std::string& to : sides[far]) cuts_.emplace(from, to);
      }
    }
  }
  return {};
}

Result<> Plan::set(const Words& words, const Nodes* nodes) {
  constexpr const char* forms =
      "loss=2%, duplicate=2%, reorder=2%, corrupt=2% and delay=5ms, joined by commas, or none";
  if (words.size() < 2) return fail(EINVAL, "set needs a node and its faults: {}", forms);
  auto names = nodes_in(words[0], nodes);
  if (!names) return pass_on(names);
  std::string text = words[1];
  for (const std::string& word : std::span(words).subspan(2)) {
    const bool begins_a_fault = word.find('=') != std::string::npos && !word.starts_with('=') &&
                                word.find('=') < word.find(',') && !text.ends_with('=');
    text += (begins_a_fault ? ',' : ' ') + word;
  }
  const auto faults = keyword(text) == "none" ? FaultPlan() : FaultPlan::parse(text);
  if (!faults) {
    const std::string& cause = faults.error().cause;
    return fail(EINVAL, "{}; the forms are {}", cause.substr(0, cause.rfind("; the forms")), forms);
  }
  if (faults->counts_calls()) {
    return fail(EINVAL, "'{}' is for one process's --fault; the forms here are {}", text, forms);
  }
  for (const std::string& name : *names) {
    links_[name] = {text, *faults};
    if (faults->is_empty()) links_.erase(name);
    if (auto fits = nodes != nullptr ? check_wire(name, nodes->at(name)) : Result<>(); !fits) {
      return fits;
    }
  }
  return {};
}

Result<> Plan::check_wire(const std::string& name, const Node& node) const {
  const auto link = links_.find(name);
  if (!node.uses_iwarp || link == links_.end() || !link->second.faults.damages_packets()) return {};
  return fail(EINVAL,
              "the node '{}' uses iWARP, whose TCP hides the fate of packets, so it cannot have "
              "'{}'; of these faults it takes only delay",
              name, link->second.text);
}

Result<> Plan::switch_ports(const Words& words, bool is_down, const Nodes* nodes) {
  const std::string list = fmt::to_string(fmt::join(words, ","));
  if (list.empty()) return fail(EINVAL, "name a node or its port, as in a or a:farwire1");
  for (const std::string_view port : items_of(list)) {
    const std::string node(port.substr(0, port.find(':')));
    if (auto known = check_known(node, nodes); !known) return known;
    std::set<std::string> devices =
        nodes != nullptr ? nodes->at(node).devices : decltype(devices)();
    if (node.size() != port.size()) {
      const std::string device(port.substr(node.size() + 1));
      if (nodes != nullptr && !devices.contains(device)) {
        return fail(ENOENT, "the node '{}' has no device '{}'; it has {}", node, device,
                    fmt::join(devices, ", "));
      }
      devices = {device};
    }
    for (const std::string& device : devices) {
      ports_down_.erase({node, device});
      if (is_down) ports_down_.emplace(node, device);
    }
  }
  return {};
}

Result<> Plan::heal(const Words& words, const Nodes* nodes) {
  if (words.empty()) {
    *this = {};
    return {};
  }
  return nodes_in(fmt::to_string(fmt::join(words, ",")), nodes).map([&](const Words& names) {
    for (const std::string& name : names) {
      std::erase_if(cuts_,
                    [&](const Pair& cut) { return cut.first == name || cut.second == name; });
      std::erase_if(ports_down_, [&](const Pair& port) { return port.first == name; });
      links_.erase(name);
    }
  });
}

Conditions Plan::between(const End& from, const End& to) const {
  Conditions way{.is_cut = is_down(from) || is_down(to)};
  if (from.node == to.node) return way;
  way.is_cut |= cuts_.contains({from.node, to.node}) || cuts_.contains({from.node, everybody}) ||
                cuts_.contains({everybody, to.node});
  for (const End* end : {&from, &to}) {
    const auto link = links_.find(end->node);
    if (link == links_.end()) continue;
    for (const auto rate : {&FaultPlan::loss, &FaultPlan::duplication, &FaultPlan::reordering,
                            &FaultPlan::corruption}) {
      way.packets.*rate = either(way.packets.*rate, link->second.faults.*rate);
    }
    way.packets.delay += link->second.faults.delay;
  }
  return way;
}

}  // namespace farwire::fabric
