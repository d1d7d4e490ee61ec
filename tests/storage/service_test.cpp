// The gateway as a service: bad clients, a server that goes away, admission and stopping.
#include <arpa/inet.h>

#include <csignal>
#include <thread>

#include "rig.hpp"

namespace storage_test {
namespace {

using Refusal = Header::Refusal;

TEST(Service, AMalformedCallGetsAnErrorAndTheConnectionGoesOn) {
  Rig rig({"--max-message", "64k"});
  auto path = rig.connect();
  const Data call = rpc_call(6, 3, 7).bytes;
  const Segment eight = path.client->segment(0, 8);
  const auto with = [&](const Header& lists) {
    Header header = lists;
    header.xid = 6;
    return XdrWriter{header.emit()}.raw(call).bytes;
  };
  const auto fixed = [](uint32_t procedure) {
    return XdrWriter().word(6).word(1).word(1).word(procedure);
  };
  const std::pair<Data, const char*> cases[] = {
      {fixed(0).bytes, "cut short"},
      {fixed(0).word(2).hyper(0).raw(call).bytes, "malformed"},
      {fixed(0).word(0).word(1).word(UINT32_MAX).raw(Data(3000)).bytes, "more than 64 segments"},
      {fixed(2).raw(Data(40)).bytes, "RDMA_MSGP"},
      {with({.writes = std::vector<Chunk>(17)}), "more than 16 Write chunks"},
      {with({.procedure = Header::Procedure::no_message}), "neither inline nor"},
      {with({.reads = {{0, {eight}}}}), "also has a Read chunk at position 0"},
      {with({.reads = {{42, {eight}}}}), "no multiple of 4"},
      {with({.reads = {{40, {eight}}, {44, {eight}}}}), "overlap"},
      {with({.reads = {{400, {eight}}}}), "beyond the end"},
      {with({.reads = {{40, Chunk(64, {1, UINT32_MAX, 0})}}}), "longer than --max-message"},
      {XdrWriter{Header{.xid = 6}.emit()}.raw(rpc_call(7, 3, 0).bytes).bytes, "no RPC call"},
  };
  for (const auto& [bytes, words] : cases) {
    SCOPED_TRACE(words);
    path.client->send_raw(bytes);
    EXPECT_EQ(path.client->receive().header, (Header{.xid = 6,
                                                     .credits = 32,
                                                     .procedure = Header::Procedure::error,
                                                     .refusal = Refusal::chunk}));
    rig.await_log(words);
    path.expect_to_work();
  }

  path.client->send({.xid = 6, .procedure = Header::Procedure::done}, {});
  path.client->send({.xid = 8, .version = 2}, call);
  const auto answer = path.client->receive();
  EXPECT_EQ(std::pair(answer.header.xid, answer.header.version), std::pair(8U, 2U));
  EXPECT_EQ(answer.payload, XdrWriter().word(1).word(1).word(1).bytes) << "ERR_VERS, from 1 to 1";
  EXPECT_EQ(rig.counter("errors"), std::size(cases) + 1);
}

TEST(Service, AReplyThatHasNoRoomBecomesAnError) {
  Rig rig({"--max-message", "64 KB"});
  auto path = rig.connect();
  const std::pair<size_t, const char*> cases[] = {{104, "Write chunk is too short"},
                                                  {300000, "longer than --max-message"}};
  for (const auto& [size, words] : cases) {
    path.client->send({.xid = 4, .writes = {{path.client->segment(0, 100)}}},
                      rpc_call(4, 3, 5).bytes);
    path.server.read();
    path.server.write(rpc_reply(1234).bytes);
    path.server.write(rpc_reply(4).word(0).word(0).word(size).raw(Data(size)).bytes);
    EXPECT_EQ(path.client->receive().header.refusal, Refusal::chunk);
    rig.await_log(words);
    path.expect_to_work();
  }
}

TEST(Service, AClientThatBreaksTheConnectionsRulesLosesItAlone) {
  Rig rig;
  auto bystander = rig.connect(), terse = rig.connect(), thief = rig.connect();
  terse.client->send_raw(Data(15));
  expect_end(*terse.client);
  EXPECT_EQ(terse.server.read(), Data());

  const Data call = rpc_call(1, 3, 7).bytes;
  thief.client->send({.xid = 1, .reads = {{40, {bystander.client->segment(0, 8)}}}}, call);
  expect_end(*thief.client);
  EXPECT_EQ(thief.server.read(), Data());
  bystander.expect_to_work();
}

TEST(Service, AServerThatIsDownIsLoggedAndClientsRecoverWhenItReturns) {
  Rig rig;
  auto path = rig.connect();
  path.client->send({.xid = 1}, rpc_call(1, 3, 7).bytes);
  path.server.read();
  rig.stop_server();
  shutdown(path.server.descriptor(), SHUT_RDWR);
  expect_end(*path.client);  // With no reply that the server has not given.
  rig.await_log("the NFS server was lost");
  rig.expect_refusal();
  rig.await_log("is down: Connection refused");
  rig.start_server();
  rig.connect().expect_to_work();
  rig.await_log("is back");
}

TEST(Service, OnlyAllowedClientsAreAdmittedAndOnlySoMany) {
  {
    Rig rig({"--allow", "192.0.2.0/24, ::/0", "--allow", "127.0.0.2"});
    rig.await_log("for 192.0.2.0/24, ::/0, 127.0.0.2/32,");
    rig.expect_refusal();
    rig.await_log("--allow does not name it");
  }
  Rig rig({"--max-clients", "1"});
  auto first = rig.connect();
  rig.expect_refusal();
  first.client.reset();
  await([&] { return rig.counter("clients") == 0; });
  rig.connect().expect_to_work();
}

TEST(Service, AnIdleClientKeepsOneBuffer) {
  Rig rig({"--max-message", "64 KiB"});
  auto path = rig.connect();
  path.client->send({.xid = 1}, rpc_call(1, 3, 7).bytes);
  path.server.read();
  await([&] {
    usleep(100'000);  // Each look adds a line to the log.
    return rig.counter("buffer_bytes") == 64 * 1024;
  });
  path.expect_to_work();
}

TEST(Service, ASilentClientIsLetGo) {
  Rig rig({"--idle-timeout", "700 MS"});
  auto path = rig.connect();
  expect_end(*path.client);
  rig.await_log("--idle-timeout");
}

TEST(Service, AClientThatLeavesACallbackUnansweredIsDisconnected) {
  Rig rig({"--idle-timeout", "1.5"});
  auto [client, server] = rig.connect();
  await([&, &to = server] {
    try {
      to.write(rpc_call(1, 1, 0, 0x40000000).bytes);
    } catch (const std::system_error&) {  // The gateway has hung up.
    }
    std::this_thread::sleep_for(50ms);
    return rig.log().find("left a callback unanswered") != std::string::npos;
  });
  client->receive();
  expect_end(*client);
}

TEST(Service, ARepeatedCallTakesThePlaceOfTheFirst) {
  Rig rig({"--credits", "2"});
  auto path = rig.connect();
  for (const size_t offset : {0, 100, 200}) {
    path.client->send({.xid = 1, .reply = {{path.client->segment(offset, 100)}}},
                      rpc_call(1, 3, 1).bytes);
    path.server.read();
  }
  path.server.write(rpc_reply(1).bytes);
  EXPECT_EQ(path.client->receive().header.reply, Chunk{path.client->segment(200, 24)});
  path.expect_to_work();
}

TEST(Service, ClientsOnIpv6AreAdmittedByTheirOwnSubnets) {
  if (access("/proc/sys/net/ipv6", F_OK) != 0) GTEST_SKIP() << "this kernel has no IPv6";
  Rig({"--allow", "0.0.0.0/0"}, "[::1]").expect_refusal();
  Rig({}, "[::1]").connect().expect_to_work();
}

uint16_t source_port(const Rig::Path& path) {
  sockaddr_in source{};
  socklen_t size = sizeof source;
  getpeername(path.server.descriptor(), reinterpret_cast<sockaddr*>(&source), &size);
  return ntohs(source.sin_port);
}

TEST(Service, AReservedPortIsUsedOnRequest) {
  if (geteuid() != 0) GTEST_SKIP() << "only root may bind one";
  Rig rig({"--reserved-port"});
  const uint16_t port = source_port(rig.connect());
  EXPECT_TRUE(port >= 665 && port < 1024) << port;
}

TEST(Service, AClientThatReturnsReachesTheServerFromItsOldPort) {
  uint16_t port = 0;
  {
    Rig rig;
    auto first = rig.connect(), second = rig.connect();
    port = source_port(first);
    EXPECT_NE(source_port(second), port);
    first.client.reset();
    await([&] { return rig.counter("clients") == 1; });
    EXPECT_EQ(source_port(rig.connect()), port);
  }
  EXPECT_EQ(source_port(Rig().connect()), port) << "through a new gateway too";
}

TEST(Service, SigtermLetsTheCallsInFlightFinish) {
  Rig rig;
  auto busy = rig.connect(), idle = rig.connect();
  busy.client->send({.xid = 1}, rpc_call(1, 3, 7).bytes);
  busy.server.read();
  rig.signal(SIGTERM);
  expect_end(*idle.client);
  busy.server.write(rpc_reply(1).bytes);
  EXPECT_EQ(busy.client->receive().payload, rpc_reply(1).bytes);
  expect_end(*busy.client);
  rig.await_exit();
  rig.await_log("stopped: {\"clients\": 0, \"buffer_bytes\": 0, \"connections\": 2,");
}

}  // namespace
}  // namespace storage_test
