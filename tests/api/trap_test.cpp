// Calls that a newcomer would write, and limits that a peer might pass.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "harness.hpp"

namespace api_test {
namespace {

static_assert(!Plain<std::string_view> && !Plain<std::span<double>> && !Plain<Bytes>);
static_assert(!Plain<std::array<const char*, 2>> && !Plain<std::optional<std::string_view>>);
static_assert(!Plain<std::vector<int>::iterator> && !Plain<std::reference_wrapper<int>>);
static_assert(Plain<std::array<char, 4>> && Plain<int[2][3]> && Plain<RemotePtr<int>>);

TEST(Traps, TextEndsAtItsTerminatorHoweverItIsHeld) {
  char buffer[16] = "hi\0secret";
  const char full[2] = {'h', 'i'};
  char* const pointer = buffer;
  for (const Bytes text :
       {Bytes(buffer), Bytes(std::as_const(buffer)), Bytes(full), Bytes(pointer), Bytes("hi")}) {
    EXPECT_EQ(text.size(), 2U);
  }
  EXPECT_EQ(Bytes(std::span(buffer)).size(), 16U);

  const Process process([&] {
    ReflectiveMemory memory({.members = {address()}, .size = 16});
    using Field = std::array<char, 16>;
    memory.write(0, "a longer text");
    memory.write(0, buffer);
    EXPECT_EQ(memory.read<Field>(0), Field{"hi"});
    auto& field = *reinterpret_cast<char(*)[16]>(memory.data());
    std::strcpy(field, "h");
    memory.publish(std::as_const(field));
    EXPECT_EQ(memory.read<Field>(0), Field{"h"});
  });
}

TEST(Pair, ATemporaryIsPutBeforeItGoes) {
  constexpr size_t count = 200'000;
  pair(
      [](Connection& peer) {
        const Region<int> memory(3 * count);
        peer.send(peer.share(memory));
        peer.wait_notification(patience);
        EXPECT_EQ(std::ranges::count(memory, 1), 3 * count);
      },
      [](Connection& peer) {
        const auto far = peer.receive(patience).as<RemotePtr<int>>();
        const Handle first = peer.start_put(far, std::vector(count, 1));
        const Handle second = peer.start_put(far + count, std::vector(count, 1), Shape(count, {}));
        std::vector<PutPart> parts{{far + 2 * count, std::vector(count, 1)}};
        const Handle third = peer.start_put(parts);
        parts.clear();
        const std::vector others(count, 2);
        peer.notify(0);
      });
}

TEST(Traps, AMessagePastTheReceiversLimitIsRefusedAndNothingIsLost) {
  const Process process([] {
    constexpr size_t limit = 4 << 20;
    Listener listener = listen(address(), {.max_message = limit});
    Connection client = connect(address());
    Connection server = listener.accept(patience);
    const std::vector<char> large(limit + 1);
    EXPECT_FAILS(invalid_argument, client.send(large), "raise its Options::max_message");
    client.on(1, [&](ActiveMessage& call) { call.reply(large); });
    client.serve_in_background();
    EXPECT_FAILS(handler_failed, server.call(1), "up to 4194304 bytes");
    client.send(std::span(large).first(limit));
    const Message message = server.receive(patience);
    EXPECT_EQ(message.as_vector<int>(), std::vector<int>(limit / sizeof(int)));
    EXPECT_FAILS(protocol, (message.as_vector<std::array<char, 3>>()), "its type has 3");
  });
}

TEST(Traps, AFailureThatIsThrownHasItsCauseAndIsNotPrinted) {
  const Process process([] {
    const int log = memfd_create("errors", 0);
    const int errors = dup(STDERR_FILENO);
    dup2(log, STDERR_FILENO);
    const std::string wire = setting("FARWIRE_WIRE");
    setenv("FARWIRE_WIRE", "tcp", 1);
    EXPECT_FAILS(system, (void)listen(address()), "FARWIRE_WIRE");
    setenv("FARWIRE_WIRE", wire.c_str(), 1);

    Listener listener = listen(address());
    EXPECT_FAILS(system, (void)listen(address()), "in use");
    EXPECT_FAILS(refused, (void)connect(address(1)), "nobody listens");
    Connection client = connect(address());
    Connection server = listener.accept(patience);
    const auto gone = server.share(Region<int>(1));
    EXPECT_FAILS(peer_lost, client.get(gone), "has ended");
    dup2(errors, STDERR_FILENO);
    EXPECT_EQ(lseek(log, 0, SEEK_END), 0);
  });
}

TEST(Traps, TheFolderForCountersIsMade) {
  const Process process([] {
    std::string parent = std::filesystem::temp_directory_path() / "counters-XXXXXX";
    setenv("FARWIRE_KEEP_COUNTERS", (std::string(mkdtemp(parent.data())) + "/a/b").c_str(), 1);
    (void)listen(address());
    EXPECT_FALSE(std::filesystem::is_empty(parent + "/a/b"));
    std::filesystem::remove_all(parent);
  });
}

TEST(Traps, RankZeroListensOnlyWhereItWasTold) {
  start_members(2, [](int rank) {
    const std::string port = address().substr(address().rfind(':'));
    if (rank == 0) return void(Group(0, 2, "127.0.0.1" + port, {.timeout = patience}).barrier());
    await([&] {
      try {
        (void)connect("127.0.0.1" + port);
      } catch (const Error& error) {
        return error.code() == Errc::protocol;
      }
      return false;
    });
    EXPECT_FAILS(refused, (void)connect("127.0.0.2" + port), "nobody listens");
    Group(1, 2, "127.0.0.1" + port, {.timeout = patience}).barrier();
  });
}

}  // namespace
}  // namespace api_test
