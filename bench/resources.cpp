// What a verbs library costs besides its speed. Each measurement prints lines of "name value".
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "endpoint.hpp"
#include "process.hpp"

extern "C" void __libc_free(void* block);  // NOLINT(bugprone-reserved-identifier,readability-*)

namespace bench {
namespace {

using std::chrono_literals::operator""ms;

constexpr size_t kibibyte = 1024;
constexpr size_t mebibyte = 1024 * kibibyte;

void report(const char* name, double value) { std::printf("%s %f\n", name, value); }

std::span<std::byte> touched_memory(size_t size) {
  const auto memory = fresh_memory(size);
  std::ranges::fill(memory, std::byte{1});
  return memory;
}

// One of two connected processes, each on its own core.
struct Party {
  Side side;
  Channel peer;
  Endpoint endpoint;
  ibv_qp* qp = endpoint.connect(peer);

  void ping_pong(ibv_qp* on) {
    if (side == Side::client) endpoint.send(on);
    endpoint.receive(on);
    if (side == Side::server) endpoint.send(on);
  }
  double worse_of_both(double value) const { return std::max(value, peer.exchange(value)); }
};

// Runs `body` here as the client, and in a child as the server.
void on_both_sides(const std::function<void(Party&)>& body) {
  const auto play = [&](Side side, Channel peer) {
    take_core(side);
    Party party{side, peer};
    body(party);
  };
  const Child server([&](Channel client) { play(Side::server, client); });
  play(Side::client, server.channel());
}

void measure_opening() {
  const double memory_before = memory_bytes();
  const double start = wall_seconds();
  open_first_device();
  const double elapsed = wall_seconds() - start;
  report("mebibytes", (memory_bytes() - memory_before) / mebibyte);
  report("milliseconds", elapsed * 1e3);
}

void measure_idling() {
  on_both_sides([](Party& party) {
    const Region region = party.endpoint.register_memory(touched_memory(64 * kibibyte));
    party.endpoint.write(party.qp, region, party.peer.exchange(RemoteBuffer::of(region)));
    party.ping_pong(party.qp);
    std::this_thread::sleep_for(100ms);
    const double cpu_before = cpu_seconds();
    const double start = wall_seconds();
    std::this_thread::sleep_for(1000ms);
    const double share = (cpu_seconds() - cpu_before) / (wall_seconds() - start);
    const double worse = party.worse_of_both(share);
    if (party.side == Side::client) report("percent", worse * 100);
  });
}

struct Footprint {
  double bytes;
  double descriptors;
};

// Connects more QPs and uses each, so that nothing is left to be set up on first use.
Footprint add_qps(Party& party, int count) {
  party.ping_pong(party.qp);
  const double memory_before = memory_bytes();
  for (int made = 0; made < count; ++made) {
    ibv_qp* qp = party.endpoint.connect(party.peer);
    for (uint32_t slot = 0; slot < Endpoint::queue_depth; ++slot) party.ping_pong(qp);
  }
  return {party.worse_of_both(memory_bytes() - memory_before),
          party.worse_of_both(static_cast<double>(open_descriptors()))};
}

// Tells `control` the footprint of `idle_qps`, then times a busy QP whenever it asks.
void serve_timings(Channel control, int idle_qps) {
  constexpr int round_trips = 10'000;
  on_both_sides([&](Party& party) {
    const Footprint footprint = add_qps(party, idle_qps);
    const bool leads = party.side == Side::client;
    if (leads) control.send(footprint);
    for (;;) {
      if (leads) control.receive<bool>();
      party.peer.meet();
      for (int trip = 0; trip < round_trips / 10; ++trip) party.ping_pong(party.qp);
      const double start = wall_seconds();
      for (int trip = 0; trip < round_trips; ++trip) party.ping_pong(party.qp);
      if (leads) control.send(wall_seconds() - start);
    }
  });
}

// Latency between cores drifts, so a pair of processes with the crowd of QPs takes turns with a
// pair that has none.
void measure_many_qps() {
  constexpr int crowd = 10'000;
  const rlimit descriptors{1024, 1024};
  require(setrlimit(RLIMIT_NOFILE, &descriptors) == 0, "setrlimit");
  const Child plain([](Channel control) { serve_timings(control, 0); });
  plain.channel().receive<Footprint>();
  const Child crowded([](Channel control) { serve_timings(control, crowd); });
  const auto footprint = crowded.channel().receive<Footprint>();

  const auto time = [](const Child& pair) {
    pair.channel().send(true);
    return pair.channel().receive<double>();
  };
  std::array<double, 31> ratios{};
  for (double& ratio : ratios) {
    const double alone = time(plain);
    ratio = time(crowded) / alone;
  }
  std::ranges::sort(ratios);
  report("kibibytes", footprint.bytes / crowd / kibibyte);
  report("descriptors", footprint.descriptors);
  report("percent", (ratios[ratios.size() / 2] - 1) * 100);
}

void measure_many_regions() {
  constexpr size_t wanted = 100'000;
  const size_t size = getpagesize();
  const Endpoint endpoint;
  const auto memory = fresh_memory(wanted * size);
  std::vector<Region> regions;
  while (regions.size() < wanted) {
    Region region = endpoint.try_register(memory.subspan(regions.size() * size, size));
    if (!region) break;
    regions.push_back(std::move(region));
  }
  report("count", static_cast<double>(regions.size()));
}

void measure_untouched_region() {
  const size_t page = getpagesize();
  const Endpoint endpoint;
  const auto memory = fresh_memory(4096 * mebibyte);
  const double memory_before = memory_bytes();
  const Region region = endpoint.register_memory(memory);
  const double growth = memory_bytes() - memory_before;
  // Pages of a shared file can be resident without counting against the process.
  std::vector<unsigned char> flags(memory.size() / page);
  require(mincore(memory.data(), memory.size(), flags.data()) == 0, "mincore");
  const size_t resident = std::ranges::count_if(flags, [](auto flag) { return (flag & 1) != 0; });
  report("mebibytes", std::max(growth, static_cast<double>(resident * page)) / mebibyte);
}

// free as the program calls it, or glibc's own, past the hooks. The code around it is the same.
void (*chosen_free)(void* block) = nullptr;

template <class T>
struct Allocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)
  Allocator() = default;
  template <class Other>
  explicit Allocator(const Allocator<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(std::malloc(count * sizeof(T))); }
  void deallocate(T* block, size_t /*count*/) { chosen_free(block); }
  bool operator==(const Allocator&) const = default;
};

// A store of strings in which each step replaces one: two allocations and two frees.
[[gnu::noinline]] double time_store(void (*free)(void*)) {
  using Text = std::basic_string<char, std::char_traits<char>, Allocator<char>>;
  chosen_free = free;
  std::map<uint32_t, Text, std::less<>, Allocator<std::pair<const uint32_t, Text>>> store;
  static std::minstd_rand dice;
  const double start = wall_seconds();
  for (int step = 0; step < 20'000; ++step) {
    const auto key = static_cast<uint32_t>(dice() % 1000);
    store.erase(key);
    store.emplace(key, Text(16 + dice() % 500, 'x'));
  }
  return wall_seconds() - start;
}

// The seconds of one malloc and its free.
[[gnu::noinline]] double time_bare_pair(void (*free)(void*)) {
  constexpr int pairs = 100'000;
  const double start = wall_seconds();
  for (int pair = 0; pair < pairs; ++pair) {
    void* volatile block = std::malloc(64);
    free(block);
  }
  return (wall_seconds() - start) / pairs;
}

template <class Measure>
double median_of(Measure measure) {
  std::vector<double> values(201);
  std::ranges::generate(values, measure);
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The hooks are at work once part of the heap is registered.
void measure_hooks() {
  const Endpoint endpoint;
  std::vector<std::byte> buffer(16 * kibibyte);
  const Region region = endpoint.register_memory(buffer);
  report("percent",
         100 * median_of([] { return time_store(std::free) / time_store(__libc_free) - 1; }));
  report("nanoseconds",
         1e9 * median_of([] { return time_bare_pair(std::free) - time_bare_pair(__libc_free); }));
}

struct Measurement {
  std::string_view name;
  void (*run)();
};

constexpr std::array<Measurement, 6> measurements{{
    {"open", measure_opening},
    {"idle", measure_idling},
    {"qps", measure_many_qps},
    {"regions", measure_many_regions},
    {"untouched", measure_untouched_region},
    {"hooks", measure_hooks},
}};

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  for (const auto& measurement : bench::measurements) {
    if (argc != 2 || measurement.name != argv[1]) continue;
    measurement.run();
    return 0;
  }
  std::fputs("usage: bench-resources MEASUREMENT, which is one of:", stderr);
  for (const auto& measurement : bench::measurements) {
    std::fprintf(stderr, " %s", measurement.name.data());
  }
  std::fputs("\n", stderr);
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
