#pragma once

#include <deque>
#include <functional>
#include <map>
#include <random>

#include "station.hpp"

namespace farwire::roce::simulated {

// The standard fixes the generator but not the distributions, and a seed must replay anywhere.
class Dice {
 public:
  explicit Dice(uint64_t seed) : generator_(seed) {}

  uint64_t bits() { return generator_(); }
  uint32_t below(uint32_t bound) { return static_cast<uint32_t>(bits() % bound); }
  bool chance(double probability) { return below(1'000'000) < probability * 1e6; }
  Duration up_to(Duration most) { return Duration(bits() % (most.count() + 1)); }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return std::data(choices)[bits() % choices.size()];
  }
  void fill(std::span<std::byte> bytes);

 private:
  std::mt19937_64 generator_;
};

// One direction of the network.
struct Path {
  Duration delay = 20us;
  double loss = 0;
  double duplication = 0;
  double reordering = 0;
  Duration longest_detour{};  // Of a packet that is reordered, and of a duplicate.
  Duration batching = 1ns;    // The receiver looks at its socket this often.

  // A bottleneck with a drop-tail queue, whose length is given as the time that it takes to drain.
  double bits_per_second = 0;  // Zero for none.
  Duration queue{};
  Duration marks_beyond = Duration::max();
  Instant busy_until{};
  uint64_t overflows = 0;

  struct Passage {
    Instant arrival;
    bool marked;
  };
  // Through the bottleneck and the delay alone. Empty if the queue is full.
  std::optional<Passage> pass(Instant now, size_t frame_bytes);
};

// Two hosts, each with one flow, and the QPs that join them. The clock jumps from event to event.
class Simulation {
 public:
  struct Pair {
    Station& client;
    Station& server;
  };

  explicit Simulation(uint64_t seed, const Path& path = {}) : dice(seed), out(path), back(path) {}

  Pair connect(const QpOptions& options);
  Instant now() const { return sim_time(); }
  void at(Instant when, std::function<void()> action) { events_.emplace(when, std::move(action)); }
  // Calls `program` after each event until it returns true. False if that takes longer than
  // `limit`, or if nothing is left to happen.
  bool run_until(Duration limit, const std::function<bool()>& program);
  // Of the next timer.
  Instant deadline() const { return client_host_.deadline(); }
  // Whether no packet is still counted against a window.
  bool windows_are_empty() const;

  Dice dice;
  Path out;  // From the clients to the servers.
  Path back;

 private:
  static constexpr uint32_t max_window = 1024;

  void carry(Station& from, Station& to, Path& path);
  void deliver(Station& to, const Bytes& bytes, Path::Passage passage, const Path& path);

  Host client_host_{max_window};
  Host server_host_{max_window};
  std::deque<Station> clients_;
  std::deque<Station> servers_;
  std::multimap<Instant, std::function<void()>> events_;
  size_t first_in_turn_ = 0;
};

}  // namespace farwire::roce::simulated
