// What passes through the gateway, byte for byte.
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "rig.hpp"

namespace storage_test {
namespace {

using Procedure = Header::Procedure;

bool holds(const Requester& client, size_t offset, ByteView bytes) {
  return std::ranges::equal(client.memory().subspan(offset, bytes.size()), bytes);
}

Segment place(Requester& client, size_t offset, ByteView bytes) {
  std::ranges::copy(bytes, client.memory().begin() + offset);
  return client.segment(offset, bytes.size());
}

XdrWriter read_reply(uint32_t xid, size_t size) {
  return rpc_reply(xid).word(0).word(1).raw(Data(84)).word(size).word(0).word(size);
}

Data with_padding(XdrWriter front, ByteView data) {
  front.raw(data).bytes.resize(padded(front.bytes.size()));
  return front.bytes;
}

TEST(Relay, TheGatewayStatesItsTermsAndGrantsItsCredits) {
  Rig rig({"--credits", " 7 "});
  auto [client, server] = rig.connect();
  EXPECT_EQ(Terms::parse(client->link().private_data()), (Terms{true, 4096, 4096}));
  client->send({.xid = 5, .credits = 128}, rpc_call(5, 4, 0).bytes);
  server.read();
  server.write(rpc_reply(5).bytes, 5);
  const auto [header, payload, invalidated] = client->receive();
  EXPECT_EQ(header, (Header{.xid = 5, .credits = 7}));
  EXPECT_EQ(payload, rpc_reply(5).bytes);
}

TEST(Relay, ReadChunksAndLongCallsAreSetIntoTheCall) {
  Rig rig;
  auto [client, server] = rig.connect();
  for (const size_t size : {1, 2, 3, 4, 4097, 1 << 20}) {
    for (const bool is_long : {false, true}) {
      SCOPED_TRACE(testing::Message() << size << (is_long ? " long" : ""));
      const Data data = pattern(size, size), tail = pattern(2, 12);
      const XdrWriter front = rpc_call(size, 4, 1).word(size);
      const Data frame = XdrWriter(front).raw(tail).bytes;
      Header header{.xid = static_cast<uint32_t>(size)};
      if (is_long) {
        header.procedure = Procedure::no_message;
        header.reads = {{0,
                         {place(*client, 500, ByteView(frame).first(9)),
                          place(*client, 100, ByteView(frame).subspan(9))}}};
      }
      header.reads.push_back({static_cast<uint32_t>(front.bytes.size()),
                              {place(*client, 3 << 20, ByteView(data).first(size / 3)),
                               place(*client, 1001, ByteView(data).subspan(size / 3))}});
      client->send(header, is_long ? Data() : frame);
      ASSERT_TRUE(server.read() == XdrWriter{with_padding(front, data)}.raw(tail).bytes);
      server.write(rpc_reply(size).bytes);
      EXPECT_EQ(client->receive().header.xid, size);
    }
  }
  EXPECT_EQ(rig.counter("long_calls"), 6);
}

TEST(Relay, TheDataOfAReadGoesIntoItsWriteChunkWithoutPadding) {
  Rig rig;
  auto [client, server] = rig.connect();
  for (const size_t size : {0, 1, 1000, 1001, (1 << 20) - 1}) {
    SCOPED_TRACE(size);
    std::ranges::fill(client->memory().first(2 << 20), std::byte{0xee});
    const Chunk chunk{client->segment(3, 1000), client->segment(4096, 1 << 20),
                      client->segment(2000, 4)};
    client->send({.xid = 1, .writes = {chunk}}, rpc_call(1, 3, 6).bytes);
    server.read();
    const Data data = pattern(size, size);
    server.write(with_padding(read_reply(1, size), data), 70001);

    const auto reply = client->receive();
    const size_t first = std::min<size_t>(size, 1000);
    EXPECT_EQ(reply.header.writes.at(0),
              (Chunk{client->segment(3, first), client->segment(4096, size - first),
                     client->segment(2000, 0)}));
    EXPECT_EQ(reply.payload, read_reply(1, size).bytes);
    EXPECT_TRUE(holds(*client, 3, ByteView(data).first(first)));
    EXPECT_TRUE(holds(*client, 4096, ByteView(data).subspan(first)));
    EXPECT_EQ(client->memory()[4096 + size - first], std::byte{0xee});
  }
}

TEST(Relay, ALongReplyGoesIntoTheReplyChunkAndItsKeyIsInvalidatedOnlyByConsent) {
  Rig rig;
  for (const bool consents : {false, true}) {
    auto [client, server] = rig.connect(Terms{consents, 4096, 4096});
    const Segment window = client->window(0, 100000);
    client->send({.xid = 2, .reply = Chunk{window}}, rpc_call(2, 3, 16).bytes);
    server.read();
    const Data record = rpc_reply(2).raw(pattern(3, 60000)).bytes;
    server.write(record);
    const auto reply = client->receive();
    EXPECT_EQ(reply.header.procedure, Procedure::no_message);
    EXPECT_EQ(length_of(reply.header.reply.value()), record.size());
    EXPECT_TRUE(holds(*client, 0, record));
    EXPECT_EQ(reply.invalidated_key, consents ? std::optional(window.key) : std::nullopt);
  }
}

TEST(Relay, OnlyNfsAndItsAclProgramReachTheServer) {
  Rig rig;
  auto path = rig.connect();
  const auto answer = [](uint32_t status) {
    return XdrWriter().word(5).word(1).word(0).hyper(0).word(status).bytes;
  };
  const Data unavailable = answer(1), garbage = answer(4);
  const Data mismatch = XdrWriter().word(5).word(1).word(1).word(0).word(2).word(2).bytes;
  const std::pair<Data, Data> cases[] = {
      {rpc_call(5, 2, 3, 100000).bytes, unavailable},  // The port mapper.
      {rpc_call(5, 3, 1, 100005).bytes, unavailable},  // MOUNT.
      {rpc_call(5, 4, 2, 100021).bytes, unavailable},  // NLM.
      {rpc_call(5, 1, 1, 0x40000000).bytes, unavailable},
      {XdrWriter().word(5).word(0).word(3).word(100003).raw(Data(40)).bytes, mismatch},
      {XdrWriter().word(5).word(0).word(2).bytes, garbage}};
  for (const auto& [call, reply] : cases) {
    path.client->send({.xid = 5}, call);
    EXPECT_EQ(path.client->receive().payload, reply);
    path.client->send({.xid = 5,
                       .procedure = Procedure::no_message,
                       .reads = {{0, {place(*path.client, 0, call)}}},
                       .reply = Chunk{path.client->segment(1000, 100)}},
                      {});
    EXPECT_EQ(length_of(path.client->receive().header.reply.value()), reply.size());
    EXPECT_TRUE(holds(*path.client, 1000, reply));
  }
  // The Send names NFS, and a chunk puts another program in its place.
  const Segment program = place(*path.client, 0, XdrWriter().word(100005).bytes);
  path.client->send({.xid = 5, .reads = {{12, {program}}}}, rpc_call(5, 3, 0).bytes);
  EXPECT_EQ(path.client->receive().payload, unavailable);
  rig.await_log("RPC program 100005 is neither NFS nor NFS_ACL");
  EXPECT_EQ(rig.counter("errors"), 2 * std::size(cases) + 1);
  EXPECT_EQ(rig.counter("calls") + rig.counter("replies"), 0);

  const Data acl_call = rpc_call(6, 3, 1, 100227).bytes;
  path.client->send({.xid = 6}, acl_call);
  EXPECT_EQ(path.server.read(), acl_call);
  path.expect_to_work();
}

TEST(Relay, AClientThatStatesNoTermsGetsAtMost1024BytesInline) {
  Rig rig;
  auto [client, server] = rig.connect(std::nullopt);
  for (const size_t size : {1024, 1028}) {
    client->send({.xid = 3}, rpc_call(3, 3, 1).bytes);
    server.read();
    server.write(rpc_reply(3).raw(Data(size - 28 - 24)).bytes);
    EXPECT_EQ(client->receive().header.procedure,
              size == 1024 ? Procedure::message : Procedure::error);
  }
}

TEST(Relay, CallsBeyondTheCreditsWaitAndMemoryStaysWithinThem) {
  Rig rig({"--credits", "4", "--max-message", "0.5 MiB"});
  auto [client, server] = rig.connect();
  constexpr uint32_t size = 400000;
  const Segment data = place(*client, 0, pattern(1, size));
  for (uint32_t xid = 0; xid < 7; ++xid) {
    const Data call = rpc_call(xid, 3, 7).bytes;
    client->send({.xid = xid, .reads = {{static_cast<uint32_t>(call.size()), {data}}}}, call);
  }
  for (uint32_t xid = 0; xid < 4; ++xid) EXPECT_EQ(XdrReader(server.read()).word(), xid);
  EXPECT_EQ(rig.counter("calls"), 4);
  for (const uint32_t xid : {3, 1, 2, 6, 0, 5, 4}) {
    server.write(rpc_reply(xid).bytes);
    EXPECT_EQ(client->receive().header.xid, xid);
    if (xid != 0 && xid < 4) server.read();
  }
  EXPECT_LE(rig.counter("buffer_bytes"), 4 * 512 * 1024);
  client.reset();
  rig.await_log("it has disconnected");
  EXPECT_EQ(rig.counter("buffer_bytes"), 0);
}

// Under --strict the engine enforces the limit as an adapter would.
std::unique_ptr<Rig> rig_that_may_lock(rlim_t bytes) {
  rlimit usual{};
  getrlimit(RLIMIT_MEMLOCK, &usual);
  const rlimit lowered{bytes, usual.rlim_max};
  if (setrlimit(RLIMIT_MEMLOCK, &lowered) != 0) return nullptr;
  prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK);
  setenv("FARWIRE_STRICT", "1", 1);
  auto rig = std::make_unique<Rig>(std::vector<std::string>{"--credits=8", "--max-message=1M"});
  unsetenv("FARWIRE_STRICT");
  setrlimit(RLIMIT_MEMLOCK, &usual);
  return rig;
}

TEST(Relay, AtTheLimitOnLockedMemoryItGoesOnWithFewerBuffers) {
  const auto rig = rig_that_may_lock(3900 * 1024);
  if (!rig) GTEST_SKIP() << "the hard limit on locked memory is too low";
  auto [client, server] = rig->connect();
  const Segment data = place(*client, 0, pattern(1, 1'000'000));
  for (uint32_t xid = 0; xid < 8; ++xid) {
    const Data call = rpc_call(xid, 3, 7).bytes;
    client->send({.xid = xid, .reads = {{static_cast<uint32_t>(call.size()), {data}}}}, call);
  }
  rig->await_log("goes on with 3 buffers");
  for (uint32_t xid = 0; xid < 8; ++xid) {
    EXPECT_EQ(XdrReader(server.read()).word(), xid);
    server.write(rpc_reply(xid).bytes);
  }
  for (uint32_t xid = 0; xid < 8; ++xid) EXPECT_EQ(client->receive().header.xid, xid);
}

TEST(Relay, CallbacksKeepToTheClientsCreditsAndHaveXidsOfTheirOwn) {
  Rig rig;
  auto [client, server] = rig.connect();
  client->send({.xid = 1}, rpc_call(1, 4, 1).bytes);
  server.read();
  const auto callback = [](uint32_t xid) { return rpc_call(xid, 1, 1, 0x40000000).bytes; };
  for (const uint32_t xid : {1, 2, 3}) server.write(callback(xid));
  server.write(XdrWriter{callback(4)}.raw(Data(4096)).bytes);
  server.write(rpc_reply(1).bytes);
  EXPECT_EQ(client->receive().payload, callback(1));
  EXPECT_EQ(client->receive().payload, rpc_reply(1).bytes);
  rig.await_log("too long to go inline");

  client->send({.xid = 1, .credits = 2}, rpc_reply(1).word(77).bytes);
  EXPECT_EQ(server.read(), rpc_reply(1).word(77).bytes);
  EXPECT_EQ(client->receive().payload, callback(2));
  EXPECT_EQ(client->receive().payload, callback(3));
  client->send({.xid = 8, .credits = 2}, rpc_reply(8).bytes);
  client->send({.xid = 2, .procedure = Procedure::error, .refusal = Header::Refusal::chunk}, {});
  client->send({.xid = 3, .credits = 2}, rpc_reply(3).bytes);
  EXPECT_EQ(server.read(), rpc_reply(3).bytes);
}

}  // namespace
}  // namespace storage_test
