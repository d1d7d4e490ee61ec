// The rules that need no connection.
#include <gtest/gtest.h>

#include "gateway/common/subnet.hpp"
#include "gateway/nfs/chunks.hpp"
#include "rpc.hpp"

namespace farwire::nfs {
namespace {

// Each number is a word.
XdrWriter& put(XdrWriter& out, std::initializer_list<uint32_t> words) {
  for (const uint32_t word : words) out.word(word);
  return out;
}

TEST(Binding, ReadsAndLinksAreFoundBehindResultsOfEveryShape) {
  const std::initializer_list<uint32_t> results[] = {
      {53, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9},                    // SEQUENCE
      {9, 0, 2, 1, 1, 5, 1, 2},                              // GETATTR
      {18, 0, 1, 2, 3, 4, 1, 2, 3, 4, 5, 6, 1, 9, 3, 2, 0},  // OPEN, refused a delegation
      {18, 0, 1, 2, 3, 4, 1, 2, 3, 4, 5, 6, 0, 2,
       1,  2, 3, 4, 0, 1, 5, 5, 1, 2, 3, 1, 9},           // and given one
      {26, 0, 1, 2, 1, 7, 7, 3, 9, 1, 1, 4, 9, 0, 1},     // READDIR
      {33, 0, 2, 1, 6, 5, 1, 2, 0, 1},                    // SECINFO
      {50, 0, 1, 1, 2, 3, 4, 1, 0, 0, 9, 9, 1, 1, 4, 9},  // LAYOUTGET
      {68, 0, 1, 2, 0, 0, 0, 2, 9, 1, 0, 4, 0, 8},        // READ_PLUS
      {74, 0, 0, 0, 1, 3, 9, 1},                          // LISTXATTRS
  };
  for (const auto& result : results) {
    XdrWriter reply = rpc_reply(1);
    put(put(put(reply, {0, 1, 9, 3}), result), {25, 0, 1, 5});
    const size_t offset = reply.bytes.size();
    put(reply, {1, 2, 27, 0, 3, 1});
    EXPECT_EQ(find_placeable(ReplyShape::v4_compound, reply.bytes, 9),
              (std::vector<Range>{{offset, 5}, {offset + 20, 3}}))
        << "operation " << *result.begin();
  }
}

TEST(Binding, AFailureOrAnUnknownOperationLeavesTheChunksEmpty) {
  for (const auto& [operation, status] : {std::pair(22U, 70U), {25U, 21U}, {200U, 0U}}) {
    XdrWriter reply = rpc_reply(1);
    put(reply, {status, 0, 2, operation, status, 25, 0, 1, 4, 9});
    const Division division =
        divide({.writes = {{{1, 100, 0}}}}, ReplyShape::v4_compound, reply.bytes, 1024, 1);
    const Envelope sent = Envelope::parse(division.send).value();
    EXPECT_EQ(sent.header.writes.at(0), (Chunk{{1, 0, 0}}));
    EXPECT_TRUE(std::ranges::equal(sent.payload, reply.bytes));
  }
}

TEST(Binding, AnEmptyChunkLeavesItsReadInlineAndTheRestMayGoInTheReplyChunk) {
  XdrWriter reply = rpc_reply(1);
  put(reply, {0, 0, 3, 25, 0, 0, 4, 9, 25, 0, 0, 3, 9, 10, 0, 0});
  const Header call{.writes = {{}, {{1, 100, 0}}}, .reply = Chunk{{2, 60, 0}, {3, 60, 0}}};
  EXPECT_EQ(divide(call, ReplyShape::v4_compound, reply.bytes, 1024, 1).writes,
            (std::vector<Transfer>{
                {72, {1, 3, 0}}, {0, {2, 60, 0}}, {60, {3, 12, 0}}, {76, {3, 12, 12}}}));
}

TEST(Binding, ResultsThatGssHasWrappedAreLeftWhole) {
  for (const uint32_t service : {1, 2, 3}) {
    XdrWriter call;
    put(call, {1, 0, 2, 100003, 3, 6, 6, 20, 1, 0, 7, service, 0});
    EXPECT_EQ(shape_of_reply_to(call.bytes),
              service == 1 ? ReplyShape::v3_read : ReplyShape::plain);
  }
  EXPECT_EQ(shape_of_reply_to(rpc_call(1, 3, 6, 100227).bytes), ReplyShape::plain);
}

TEST(Terms, AreFoundBehindOtherPrivateDataAndIgnoredInAnotherVersion) {
  const auto data = [](uint32_t fields) {
    return XdrWriter{Data(3)}.word(0xf6ab0e18).word(fields).bytes;
  };
  EXPECT_EQ(Terms::parse(data(0x010100ff)), (Terms{true, 1024, 262144}));
  EXPECT_EQ(Terms::parse(data(0x020100ff)), Terms());
}

TEST(Subnet, IsReadAsPeopleWriteIt) {
  const auto read = [](const char* text) {
    const auto subnet = gateway::Subnet::parse(text);
    return subnet ? subnet->text() : "invalid";
  };
  EXPECT_EQ(read("192.0.2.77/26"), "192.0.2.64/26");
  EXPECT_EQ(read("192.0.2.0/255.255.254.0"), "192.0.2.0/23");
  EXPECT_EQ(read("[2001:DB8::1]/32"), "2001:db8::/32");
  EXPECT_EQ(read("::ffff:192.0.2.1"), "192.0.2.1/32");
  for (const char* text : {"", "192.0.2/24", "192.0.2.0/33", "192.0.2.0/", "::/129", "host/8",
                           "192.0.2.0/255.0.255.0", "::/255.0.0.0", "192.0.2.0/-1"}) {
    EXPECT_EQ(read(text), "invalid") << text;
  }
  EXPECT_FALSE(gateway::Subnet::parse("::/0")->contains(*gateway::Subnet::parse("192.0.2.1")));
  EXPECT_TRUE(gateway::Subnet::parse("0.0.0.0/0")->contains(*gateway::Subnet::parse("192.0.2.1")));
}

}  // namespace
}  // namespace farwire::nfs
