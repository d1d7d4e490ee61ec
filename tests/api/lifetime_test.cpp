// Making connections, bad addresses, and peers that die.
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "harness.hpp"

namespace api_test {
namespace {

using Clock = std::chrono::steady_clock;

size_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST(Addresses, BadOnesAreNamed) {
  const Process process([] {
    EXPECT_FAILS(invalid_argument, (void)connect("localhost"), "has no port");
    EXPECT_FAILS(invalid_argument, (void)connect("[::1]"), "has no port");
    EXPECT_FAILS(invalid_argument, (void)connect("::1:7471"), "[2001:db8::1]:7471");
    EXPECT_FAILS(invalid_argument, (void)connect("localhost:65536"), "1 to 65535");
    EXPECT_FAILS(invalid_argument, (void)connect("localhost:0"), "1 to 65535");
    EXPECT_FAILS(invalid_argument, (void)listen("localhost:\x1b"), "localhost:\\x1b");
    EXPECT_FAILS(invalid_argument, (void)listen(":0", {}, pattern(1, 33)), "at most 32 bytes");
    EXPECT_FAILS(unreachable, (void)listen("203.0.113.9:0"), "203.0.113.9");
    EXPECT_FAILS(unreachable, (void)connect("127.0.0.1:9", {.provider = Provider::system}),
                 "no RDMA device");
    EXPECT_FAILS(system, Region<uint64_t>(SIZE_MAX / 2), "cannot allocate");
    EXPECT_FAILS(invalid_argument, Connection().flush(), "empty");
    setenv("FARWIRE_PROVIDER", "fast", 1);
    EXPECT_FAILS(invalid_argument, (void)listen(":0"), "auto, system, builtin");
  });
}

TEST(Addresses, AWildcardListenerTakesNamesAndBothFamilies) {
  const Process process([] {
    setenv("FARWIRE_PROVIDER", " Built-In ", 1);
    Listener listener = listen(":0");
    std::vector<std::string> hosts{"localhost", " 127.0.0.1"};
    if (std::filesystem::exists("/proc/sys/net/ipv6")) hosts.emplace_back("[::1]");
    for (const std::string& host : hosts) {
      EXPECT_FALSE(is_readable(listener.descriptor()));
      Connection client = connect(host + ":" + std::to_string(listener.port()));
      client.send(host);
      EXPECT_TRUE(is_readable(listener.descriptor(), patience));
      EXPECT_EQ(listener.try_accept().value().receive(patience).text(), host);
    }
  });
}

TEST(Lifetime, ListenersRefuseTimeOutAndClose) {
  const Process process([] {
    EXPECT_FAILS(refused, (void)connect(address()), "nobody listens");
    EXPECT_FAILS(timed_out, (void)connect(address(), {.timeout = 300ms, .wait_for_listener = true}),
                 address());
    Listener listener = listen(address());
    EXPECT_FAILS(system, (void)listen(address()), "in use");
    EXPECT_FAILS(timed_out, listener.accept(5ms), "nobody has connected");
    std::jthread waiter([&] { EXPECT_FAILS(closed, listener.accept(), "was closed"); });
    listener.close();
  });
}

TEST(Lifetime, AKilledPeerFailsPendingAndLaterCalls) {
  const Board board;
  Process server([] {
    Connection peer = listen(address()).accept(patience);
    const Region<int> region(1);
    peer.send(peer.share(region));
    await_death();
  });
  const Process client(
      [&] {
        Connection peer = connect_patiently({.peer_timeout = 1s});
        const auto far = peer.receive(patience).as<RemotePtr<int>>();
        Call call = peer.start_call(1);
        board[0] = 1;
        const auto start = Clock::now();
        EXPECT_FAILS(peer_lost, peer.receive(), address());
        EXPECT_LT(Clock::now() - start, 10s);
        EXPECT_FAILS(peer_lost, call.wait(), "has died");
        EXPECT_FAILS(peer_lost, peer.put(far, 1), "has died");
        EXPECT_FAILS(peer_lost, peer.poll(), "has died");
        EXPECT_TRUE(is_readable(peer.descriptor()));
        EXPECT_FAILS(peer_lost, peer.close(), "has died");
      },
      1);
  await([&] { return board[0] != 0; });
  server.kill();
}

TEST(Lifetime, ASendWithATimeLimitDoesNotWaitForAStoppedPeer) {
  const Board board;
  Process server([] {
    const Connection peer = listen(address()).accept(patience);
    await_death();
  });
  const Process client(
      [&] {
        Connection peer = connect_patiently();
        board.meet(0, 2);
        board.meet(1, 2);
        const auto flood = [&] {
          for (int count = 0; count < 1000; ++count) peer.send(count, 20ms);
        };
        EXPECT_FAILS(timed_out, flood(), "nothing was sent");
        board[2] = 1;
      },
      1);
  board.meet(0, 2);
  server.stop();
  board.meet(1, 2);
  await([&] { return board[2] != 0; });
  server.kill();
}

TEST(Lifetime, AnIdleConnectionOutlastsAStoppedPeer) {
  const Board board;
  const Process server([] {
    Connection peer = listen(address()).accept(patience);
    peer.send(peer.receive(patience));
    peer.send(peer.receive(patience));
  });
  const Process client([&] {
    Connection peer = connect_patiently({.peer_timeout = 1s});
    for (const int round : {0, 1}) {
      peer.send(round);
      EXPECT_EQ(peer.receive(patience).as<int>(), round);
      if (round == 0) board.meet(0, 2), board.meet(1, 2);
    }
  });
  board.meet(0, 2);
  std::this_thread::sleep_for(200ms);  // For the last acknowledgement.
  server.stop();
  std::this_thread::sleep_for(1200ms);
  server.resume();
  board.meet(1, 2);
}

TEST(Lifetime, UsingARegionThatIsGoneEndsTheConnection) {
  const Process process([] {
    Listener listener = listen(address());
    Connection client = connect(address()), server = listener.accept(patience);
    const auto far = server.share(Region<int>(1));
    EXPECT_FAILS(peer_lost, client.get(far), "has ended");
    EXPECT_FAILS(peer_lost, server.receive(patience), "has ended");
  });
}

TEST(Lifetime, ShortLivedClientsLeaveNothingBehind) {
  const int count = std::stoi(setting("API_TEST_CLIENTS", "40"));
  const Process server([&] {
    Listener listener = listen(address());
    size_t early = 0;
    for (int index = 0; index < count; ++index) {
      EXPECT_EQ(listener.accept(patience).receive(patience).as<int>(), index);
      if (index == 5) early = open_descriptors();
    }
    await([&] { return open_descriptors() <= early; });
  });
  const Process client([&] {
    for (int index = 0; index < count; ++index) connect_patiently().send(index);
  });
}

TEST(Fork, AChildLeavesItsParentsObjectsAlone) {
  const Process process([] {
    Listener listener = listen(address());
    Connection client = connect(address()), server = listener.accept(patience);
    Region<int> region(1);
    region[0] = 7;
    const auto far = server.share(region);
    Process([&] {
      EXPECT_FAILS(invalid_argument, client.flush(), "child of fork()");
      client = {};
      server = {};
      listener = {};
      region = {};
    }).join();
    EXPECT_EQ(client.get(far), 7);
  });
}

}  // namespace
}  // namespace api_test
