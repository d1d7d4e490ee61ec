#include "cluster.hpp"

#include <stdexcept>

namespace simulation {

Node::Node(Cluster& cluster, int member, int earlier)
    : id(member),
      life(earlier),
      cluster_(cluster),
      clock_offset_(1h + cluster.below(1000) * 1h),
      clock_rate_(0.7 + 0.1 * cluster.below(7)),
      ends_(cluster.count()),
      stored_(cluster.terms_.size),
      copy_(cluster.terms_.size),
      replica_(*this, cluster.count(), first_origin(1 + cluster.below(UINT32_MAX), id),
               cluster.has_true_dates ? cluster.time_ / 1ns * 1000 : cluster.below(2000),
               cluster.terms_, stored_, copy_) {}

Instant Node::now() {
  return Instant(clock_offset_ +
                 std::chrono::duration_cast<Duration>(cluster_.time_ * clock_rate_));
}

void Node::transmit(int member, Packet packet) {
  Node* other = cluster_.node(member);
  if (other == nullptr || ends_[member].state != End::State::open) return;
  if (End& end = other->ends_[id]; end.state == End::State::open) {
    end.coming.push_back(std::move(packet));
  }
}

void Node::send(int member, std::span<const std::byte> message, bool is_urgent) {
  transmit(member, {Packet::Kind::message, {}, {message.begin(), message.end()}, is_urgent});
}

bool Node::is_backed_up(int member) {
  const Node* other = cluster_.node(member);
  return other == nullptr || other->ends_[id].coming.size() > 3;
}

void Node::cut(int member, std::string_view /*cause*/) {
  if (ends_[member].state == End::State::open) ends_[member].state = End::State::ending;
}

bool Node::place(int member, const Write& write) {
  if (cluster_.one_in(8)) return false;
  for (const auto kind : {Packet::Kind::record, Packet::Kind::data}) {
    transmit(member, {kind, write.record, {write.data.begin(), write.data.end()}});
  }
  return true;
}

// More may land in the middle of any call.
std::optional<Write> Node::next_placed(int member) {
  if (cluster_.one_in(4)) land(member, 1);
  auto& placed = ends_[member].placed;
  if (placed.empty()) return std::nullopt;
  taken_ = std::move(placed.front());
  placed.pop_front();
  return Write{taken_.record, taken_.bytes};
}

void Node::land(int member, size_t most) {
  End& end = ends_[member];
  if (end.state != End::State::open || !cluster_.passes(member, id)) return;
  for (; most != 0 && !end.coming.empty(); --most, end.coming.pop_front()) {
    Packet& packet = end.coming.front();
    if (packet.kind == Packet::Kind::data) {
      std::memcpy(&copy_[packet.record.offset()], packet.bytes.data(), packet.bytes.size());
    } else {
      (packet.kind == Packet::Kind::record ? end.placed : end.arrived).push_back(std::move(packet));
    }
  }
}

void Node::serve() {
  bool is_awake = now() >= replica_.due();
  for (const End& end : ends_) {
    is_awake |= end.state == End::State::ending || (end.state == End::State::open && !end.is_known);
    for (const Packet& packet : end.arrived) is_awake |= packet.is_urgent;
  }
  if (!is_awake && !cluster_.one_in(4)) return;
  for (int member = 0; member < cluster_.count(); ++member) {
    End& end = ends_[member];
    if (end.state == End::State::closed) continue;
    if (!std::exchange(end.is_known, true)) replica_.on_linked(member, cluster_.can_place_);
    for (; !end.arrived.empty(); end.arrived.pop_front()) {
      replica_.on_message(member, end.arrived.front().bytes);
      if (cluster_.one_in(3)) replica_.advance();
    }
    if (end.state != End::State::ending) continue;
    replica_.on_unlinked(member);
    end = {};
  }
  replica_.advance();
}

Cluster::Cluster(unsigned seed, int count, size_t size, Quorum quorum)
    : random_(seed),
      terms_{size, size_t{1024} << below(6), patience, quorum == Quorum::majority},
      can_place_(!one_in(3)),
      nodes_(count),
      lives_(count),
      blocked_(count) {}

void Cluster::start(int id) {
  kill(id);
  nodes_[id] = std::make_unique<Node>(*this, id, lives_[id]++);
}

// What it had sent is cut short anywhere.
void Cluster::kill(int id) {
  nodes_[id].reset();
  for (const auto& other : nodes_) {
    if (other) other->ends_[id].coming.resize(below(other->ends_[id].coming.size() + 1));
  }
}

void Cluster::heal() {
  std::ranges::fill(blocked_, 0);
  for (const auto& node : nodes_) {
    if (node) node->is_stopped = false;
  }
}

void Cluster::dial(Node& caller, int member) {
  using State = Node::End::State;
  Node* other = node(member);
  if (other == nullptr || other->is_stopped || !passes(caller.id, member) ||
      !passes(member, caller.id)) {
    return caller.replica().on_absent(member);
  }
  if (other->ends_[caller.id].state != State::closed) return;
  caller.ends_[member].state = other->ends_[caller.id].state = State::open;
  if (on_meeting) on_meeting(caller, *other);
}

void Cluster::step() {
  using State = Node::End::State;
  time_ += one_in(3) ? 1us * below(20) : 100us * below(60);
  for (int id = 0; id < count(); ++id) {
    for (int member = 0; member < count() && node(id) != nullptr; ++member) {
      Node& here = *node(id);
      const State state = here.ends_[member].state;
      if (state == State::open) {
        here.land(member, one_in(3) ? below(4) : SIZE_MAX);
        // Otherwise only the silence tells of the other end.
        const bool has_gone =
            node(member) == nullptr || node(member)->ends_[id].state != State::open;
        if (has_gone && passes(member, id) && one_in(6)) here.cut(member, {});
      } else if (state == State::closed && member != id && !here.is_stopped && one_in(8)) {
        dial(here, member);
      }
    }
    if (node(id) != nullptr && !node(id)->is_stopped && !one_in(4)) node(id)->serve();
  }
}

void Cluster::run_until(const std::function<bool()>& is_done, const char* what) {
  for (const Duration end = time_ + 50 * patience; !is_done(); step()) {
    if (time_ > end) throw std::logic_error(std::string("waited in vain for ") + what);
  }
}

}  // namespace simulation
