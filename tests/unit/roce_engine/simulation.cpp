#include "simulation.hpp"

namespace farwire::roce::simulated {

void Dice::fill(std::span<std::byte> bytes) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = bits();
    std::memcpy(&bytes[at], &word, std::min(sizeof word, bytes.size() - at));
  }
}

std::optional<Path::Passage> Path::pass(Instant now, size_t frame_bytes) {
  if (bits_per_second == 0) return Passage{now + delay, false};
  const Duration wait = std::max(busy_until, now) - now;
  if (wait > queue) {
    ++overflows;
    return std::nullopt;
  }
  const std::chrono::duration<double> sending(8.0 * frame_bytes / bits_per_second);
  busy_until = now + wait + std::chrono::duration_cast<Duration>(sending);
  return Passage{busy_until + delay, wait > marks_beyond};
}

Simulation::Pair Simulation::connect(const QpOptions& options) {
  const Pair pair{clients_.emplace_back(options, client_host_),
                  servers_.emplace_back(options, server_host_)};
  pair.client.connect(pair.server);
  pair.server.connect(pair.client);
  return pair;
}

bool Simulation::run_until(Duration limit, const std::function<bool()>& program) {
  const Instant end = sim_time() + limit;
  while (!program()) {
    client_host_.step();
    server_host_.step();
    ++first_in_turn_;
    for (size_t turn = 0; turn < clients_.size(); ++turn) {
      const size_t index = (first_in_turn_ + turn) % clients_.size();
      carry(clients_[index], servers_[index], out);
      carry(servers_[index], clients_[index], back);
    }
    Instant next = deadline();
    if (!events_.empty()) next = std::min(next, events_.begin()->first);
    if (next > end) return program();
    sim_time() = std::max(next, sim_time() + 1ns);
    while (!events_.empty() && events_.begin()->first <= sim_time()) {
      events_.extract(events_.begin()).mapped()();
    }
  }
  return true;
}

bool Simulation::windows_are_empty() const {
  const auto is_empty = [](const Flow& flow) { return flow.allowance() == flow.window(); };
  return is_empty(client_host_.window->flow) && is_empty(server_host_.window->flow);
}

void Simulation::carry(Station& from, Station& to, Path& path) {
  constexpr size_t ethernet_ip_and_udp = 66;
  for (const Bytes& bytes : from.take_outbox()) {
    auto passage = path.pass(sim_time(), bytes.size() + ethernet_ip_and_udp);
    if (!passage || dice.chance(path.loss)) continue;
    if (dice.chance(path.reordering)) passage->arrival += dice.up_to(path.longest_detour);
    deliver(to, bytes, *passage, path);
    if (!dice.chance(path.duplication)) continue;
    passage->arrival += dice.up_to(path.longest_detour);
    deliver(to, bytes, *passage, path);
  }
}

void Simulation::deliver(Station& to, const Bytes& bytes, Path::Passage passage, const Path& path) {
  const Duration since_last_look = passage.arrival.time_since_epoch() % path.batching;
  at(passage.arrival - since_last_look + path.batching,
     [&to, bytes, passage] { to.take(wire::Packet::parse(bytes).value(), passage.marked); });
}

}  // namespace farwire::roce::simulated
