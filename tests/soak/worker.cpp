// One process of the soak. It exits with 1 at the first wrong byte, and otherwise when it is
// killed.
//   soak-worker serve ADDRESS
//   soak-worker visit SEED PAUSE_MS ADDRESS...    prints a line for each visit
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <farwire/farwire.hpp>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

namespace {

using namespace farwire;
using namespace std::chrono_literals;
using Data = std::vector<uint8_t>;

constexpr size_t region_size = 1 << 20;
enum Handlers : HandlerId { echo, checksum };

[[noreturn]] void give_up(const char* what) {
  std::printf("WRONG: %s\n", what);
  std::fflush(stdout);
  _exit(1);
}

uint64_t sum_of(std::span<const uint8_t> bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

void serve_one(Connection peer) try {
  Region<uint8_t> region(region_size);
  peer.on(echo, [](ActiveMessage& call) { call.reply(call.message()); });
  peer.on(checksum, [&](ActiveMessage& call) { call.reply(sum_of(region.span())); });
  peer.send(peer.share(region));
  for (;;) peer.poll(forever);
} catch (const Error&) {  // The visit is over, one way or another.
}

class Visitor {
 public:
  Visitor(uint64_t seed, std::chrono::milliseconds pause) : random_(seed), pause_(pause) {
    std::ranges::generate(noise_, [&] { return static_cast<uint8_t>(random_()); });
  }

  // Keeps a copy of what the server's region must hold. Returns the bytes that were moved.
  size_t visit(const char* address) {
    Connection server = connect(address, {.timeout = 15s, .spin = 20us});
    const auto remote = server.receive(60s).as<RemotePtr<uint8_t>>();
    Data copy(region_size);
    size_t moved = 0;
    for (size_t left = below(300); left != 0; --left) {
      moved += step(server, remote, copy);
      if (below(20) == 0) std::this_thread::sleep_for(pause_);
    }
    server.fence();
    if (server.call(checksum).as<uint64_t>() != sum_of(copy)) give_up("the server's own view");
    server.close();
    return moved;
  }
  size_t below(size_t limit) { return random_() % limit; }

 private:
  size_t step(Connection& server, RemotePtr<uint8_t> remote, Data& copy) {
    const size_t size = 1 + below(size_t{2} << below(18)), offset = below(region_size - size);
    const auto there = remote + static_cast<ptrdiff_t>(offset);
    const auto data = std::span(noise_).subspan(below(region_size - size), size);
    switch (below(4)) {
      case 0:
        server.put(there, data);
        std::ranges::copy(data, &copy[offset]);
        return size;
      case 1: {
        Data fetched(size);
        server.get(there, fetched);
        if (!std::ranges::equal(fetched, std::span(copy).subspan(offset, size))) give_up("a get");
        return size;
      }
      case 2: {
        uint64_t word = 0;
        std::memcpy(&word, &copy[offset / 8 * 8], sizeof word);
        const auto place = remote.as<uint64_t>() + static_cast<ptrdiff_t>(offset / 8);
        if (server.fetch_add(place, size) != word) give_up("an atomic");
        word += size;
        std::memcpy(&copy[offset / 8 * 8], &word, sizeof word);
        return sizeof word;
      }
      default:
        if (!std::ranges::equal(server.call(echo, data), std::as_bytes(data))) give_up("an echo");
        return 2 * size;
    }
  }

  std::mt19937_64 random_;
  std::chrono::milliseconds pause_;
  Data noise_ = Data(region_size);
};

}  // namespace

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (argc == 3) {
    Listener listener = listen(argv[2], {.spin = 20us});
    for (;;) std::thread(serve_one, listener.accept()).detach();
  }
  if (argc < 5) return 2;
  const std::chrono::milliseconds pause(std::stoi(argv[3]));
  Visitor visitor(std::stoull(argv[2]), pause);
  for (;; std::this_thread::sleep_for(pause)) {
    const char* address = argv[4 + visitor.below(argc - 4)];
    try {
      std::printf("verified %s %zu\n", address, visitor.visit(address));
    } catch (const Error& error) {
      std::printf("lost %s %s\n", address, error.what());
    }
  }
} catch (const std::exception& error) {
  give_up(error.what());
}
