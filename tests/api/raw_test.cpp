#include <thread>

#include "harness.hpp"

namespace api_test {
namespace {

using Kind = RawCompletion::Kind;

// One end, with memory that is its own and memory that its peer may use.
struct RawEnd {
  explicit RawEnd(RawConnection made) : link(std::move(made)) {}

  std::span<std::byte> slot(size_t index) { return own.span().subspan(index * 64, 64); }
  std::string_view text(size_t index, size_t size) {
    return {reinterpret_cast<char*>(slot(index).data()), size};
  }
  void say(std::string_view words, std::optional<uint32_t> key = {}) {
    std::memcpy(slot(9).data(), words.data(), words.size());
    link.post_send(slot(9).first(words.size()), 9, key);
    EXPECT_EQ(link.wait_completion(patience).kind, Kind::send);
  }

  Region<std::byte> own{1 << 16}, open{1 << 16};
  RawConnection link;
  RawMemory own_key = link.register_memory(own.span());
  RawMemory open_key = link.register_memory(open.span(), RawAccess::read_write);
};

// Both ends are in one process, and each has receives 0 and 1 posted.
void raw_pair(const std::function<void(RawEnd& client, RawEnd& server)>& body) {
  const Process process([&] {
    RawListener listener(address());
    RawEnd client(RawConnection(address(), 4));
    std::optional<RawEnd> server;
    const auto establish = [](RawEnd& end, Bytes greeting) {
      for (const size_t index : {0, 1}) end.link.post_receive(end.slot(index), index);
      end.link.establish(greeting);
    };
    std::jthread accepter([&] {
      RawRequest request = listener.wait_request(patience);
      EXPECT_TRUE(request.private_data().text().starts_with("knock"));
      establish(server.emplace(RawConnection(std::move(request), 4)), "enter");
    });
    establish(client, "knock");
    accepter.join();
    EXPECT_TRUE(client.link.private_data().text().starts_with("enter"));
    EXPECT_EQ(client.link.route().local_address, server->link.route().peer_address);
    client.say("first");  // On iWARP nobody else may begin.
    const RawCompletion first = server->link.wait_completion(patience);
    EXPECT_EQ(std::tuple(first.kind, first.tag, first.invalidated_key),
              std::tuple(Kind::receive, 0, std::nullopt));
    EXPECT_EQ(server->text(0, first.size), "first");
    body(client, *server);
  });
}

void expect_end(RawConnection& link) {
  try {
    for (;;) link.wait_completion(patience);
  } catch (const Error& error) {
    EXPECT_TRUE(error.code() == Errc::closed || error.code() == Errc::peer_lost) << error.what();
  }
}

TEST(Raw, MoreWritesAndReadsThanTheQueueHoldsAllComplete) {
  raw_pair([](RawEnd& client, RawEnd& server) {
    const auto data = pattern(1, 300 * 33);
    const auto there = client.own.span().subspan(1024, data.size());
    const auto back = client.own.span().subspan(32768, data.size());
    std::memcpy(there.data(), data.data(), data.size());
    const RawPlace place = server.open_key.place() + 5;
    for (size_t at = 0; at < data.size(); at += 33) {
      client.link.post_write(place + at, there.subspan(at, 33), at);
    }
    client.link.post_read(place, back, 1);
    for (size_t at = 0; at < data.size(); at += 33) {
      const RawCompletion done = client.link.wait_completion(patience);
      ASSERT_EQ(std::tuple(done.kind, done.tag, done.size), std::tuple(Kind::write, at, 33));
    }
    EXPECT_EQ(client.link.wait_completion(patience).kind, Kind::read);
    EXPECT_TRUE(std::ranges::equal(there, back));
  });
}

TEST(Raw, APeerInvalidatesAWindow) {
  raw_pair([](RawEnd& client, RawEnd& server) {
    if (!client.link.has_windows()) {
      EXPECT_FAILS(invalid_argument,
                   (void)client.link.register_memory(client.open.span(), RawAccess::windows),
                   "has no memory windows");
      return;
    }
    const RawMemory whole = client.link.register_memory(client.open.span(), RawAccess::windows);
    const RawMemory window =
        client.link.open_window(client.open.span().subspan(100, 5), RawAccess::write);
    server.link.post_write(window.place(), server.slot(0).first(5), 0);
    server.link.wait_completion(patience);
    server.say("done", window.place().key);
    const RawCompletion received = client.link.wait_completion(patience);
    // Linux's rxe does not report it.
    if (client.link.route().provider == Provider::builtin) {
      EXPECT_EQ(received.invalidated_key, window.place().key);
    }
    EXPECT_EQ(std::memcmp(&client.open[100], "first", 5), 0);

    server.link.post_write(window.place(), server.slot(9).first(4), 0);
    expect_end(server.link);
    EXPECT_EQ(std::memcmp(&client.open[100], "first", 5), 0);
  });
}

TEST(Raw, AKeyIsWorthlessOnAnotherConnection) {
  raw_pair([](RawEnd& client, RawEnd&) {
    RawEnd other(RawConnection(address(), 1));
    client.link.post_read(other.open_key.place(), client.slot(5), 0);
    EXPECT_THROW(client.link.wait_completion(patience), Error);
    expect_end(client.link);
  });
}

TEST(Raw, TheDescriptorTellsOfAMessageAndOfTheEnd) {
  raw_pair([](RawEnd& client, RawEnd& server) {
    const int descriptor = server.link.descriptor();
    EXPECT_TRUE(is_readable(descriptor));
    EXPECT_FALSE(server.link.try_completion());
    EXPECT_FALSE(is_readable(descriptor));
    client.say("second");
    EXPECT_TRUE(is_readable(descriptor, patience));
    EXPECT_EQ(server.link.try_completion().value().size, 6);
    EXPECT_FALSE(server.link.try_completion());
    EXPECT_FAILS(timed_out, server.link.wait_completion(2ms), "nothing has completed");

    client.link.close();
    EXPECT_TRUE(is_readable(descriptor, patience));
    EXPECT_FAILS(closed, server.link.wait_completion(patience), "the peer has disconnected");
    EXPECT_FAILS(closed, client.say("late"), "closed by this side");
  });
}

TEST(Raw, WhatCameBeforeTheEndIsGivenOutThoughTheProgramGoesOnPosting) {
  raw_pair([](RawEnd& client, RawEnd& server) {
    server.link.post_receive(server.slot(2), 2);
    RawMemory whole, window;
    if (server.link.has_windows()) {
      whole = server.link.register_memory(server.open.span(), RawAccess::windows);
      window = server.link.open_window(server.open.span(), RawAccess::read);
    }
    client.say("one");
    client.say("three");
    client.link.post_read(server.open_key.place(), client.slot(5), 0);
    client.link.wait_completion(patience);
    client.link.close();
    std::this_thread::sleep_for(20ms);  // It holds either way, but the end should come first.
    EXPECT_EQ(server.link.wait_completion(patience).size, 3);
    server.link.post_receive(server.slot(0), 0);
    EXPECT_EQ(server.link.wait_completion(patience).size, 5);
    expect_end(server.link);
  });
}

TEST(Raw, AnOperationUsesTheOldestRegistrationThatHoldsIt) {
  raw_pair([](RawEnd& client, RawEnd& server) {
    RawMemory inner = server.link.register_memory(server.slot(2));
    server.link.post_receive(server.slot(2), 2);
    inner = {};
    for (const uint64_t tag : {1, 2}) {
      client.say("next");
      EXPECT_EQ(server.link.wait_completion(patience).tag, tag);
    }
  });
}

TEST(Raw, AMistakeIsRefusedAndTheConnectionLivesOn) {
  raw_pair([](RawEnd& client, RawEnd& server) {
    std::array<std::byte, 8> unregistered{};
    EXPECT_FAILS(invalid_argument, client.link.post_send(unregistered, 0), "in no registration");
    EXPECT_FAILS(invalid_argument, (void)client.link.open_window(client.slot(0), RawAccess::read),
                 "RawAccess::windows");
    EXPECT_FAILS(invalid_argument, client.link.establish(), "again");
    for (const size_t index : {2, 3}) client.link.post_receive(client.slot(index), index);
    EXPECT_FAILS(invalid_argument, client.link.post_receive(client.slot(4), 4), "4 receives");
    client.link.post_send({}, 7);
    EXPECT_EQ(server.link.wait_completion(patience).size, 0);

    RawConnection unconnected(address(), 1);
    EXPECT_FAILS(invalid_argument, unconnected.post_send({}, 0), "not yet established");
    EXPECT_FAILS(invalid_argument, unconnected.establish(pattern(0, 57)), "at most 56 bytes");
    EXPECT_FAILS(invalid_argument, RawConnection(address(), 0), "from 1 to");
  });
}

TEST(Raw, ARequestThatIsDroppedIsRefused) {
  const Process process([] {
    RawListener listener(address());
    EXPECT_FALSE(listener.try_request());
    std::jthread refuser([&] {
      EXPECT_TRUE(is_readable(listener.descriptor(), patience));
      EXPECT_TRUE(listener.try_request());
      EXPECT_FAILS(closed, (void)listener.wait_request(patience), "was closed");
    });
    EXPECT_FAILS(refused, RawConnection(address(), 1).establish(), "has refused");
    listener.close();
  });
}

}  // namespace
}  // namespace api_test
