#include <endian.h>
#include <gtest/gtest.h>

#include "support.hpp"

namespace farwire::wire {
namespace {

void expect_bytes(const Headers& headers, std::string_view payload_hex, std::string_view hex) {
  const Bytes payload = from_hex(payload_hex);
  Bytes bytes = from_hex(hex);
  bytes.resize(bytes.size() + Packet::icrc_size);
  EXPECT_EQ(assemble(headers, payload), bytes);
  const auto packet = Packet::parse(bytes);
  ASSERT_TRUE(packet);
  EXPECT_EQ(packet->headers, headers);
  EXPECT_TRUE(std::ranges::equal(packet->payload, payload));
}

bool parses(std::string_view hex) { return Packet::parse(from_hex(hex)).has_value(); }

bool is_known(unsigned opcode) {
  return (opcode <= 0x17 && opcode != 0x15) || (opcode >= 0x20 && opcode <= 0x2b) ||
         opcode == 0x64 || opcode == 0x65 || opcode == 0x81;
}

TEST(Psn, WrapsAt24Bits) {
  EXPECT_EQ(Psn(0xff'ffff) + 1, Psn(0));
  EXPECT_EQ(Psn(0).previous(), Psn(0xff'ffff));
  EXPECT_EQ(Psn(1) - Psn(0xff'ffff), 2);
  EXPECT_EQ(Psn(0x7f'ffff) - Psn(0), 0x7f'ffff);
  EXPECT_EQ(Psn(0x80'0000) - Psn(0), -0x80'0000);
}

TEST(PacketBytes, PaddedSend) {
  expect_bytes({.verb = Verb::send,
                .solicited = true,
                .wants_ack = true,
                .destination_qp = 0x123456,
                .psn = Psn(0xabcdef)},
               "61", "04f0ffff 00123456 80abcdef 61000000");
}

TEST(PacketBytes, UnreliableWriteWithImmediate) {
  expect_bytes({.service = Service::uc,
                .verb = Verb::write,
                .has_immediate = true,
                .address = 0x0102030405060708,
                .key = 0x11121314,
                .length = 2,
                .immediate = htobe32(0x21222324)},
               "6162",
               "2b60ffff 00000000 00000000 0102030405060708 11121314 00000002 21222324 "
               "61620000");
}

TEST(PacketBytes, SendWithInvalidate) {
  expect_bytes(
      {.verb = Verb::send, .first = false, .has_invalidate = true, .immediate = 0x01020304},
      "61626364", "1640ffff 00000000 00000000 01020304 61626364");
}

TEST(PacketBytes, DatagramWithImmediate) {
  expect_bytes({.service = Service::ud,
                .verb = Verb::send,
                .has_immediate = true,
                .partition_key = 0x7fff,
                .queue_key = 0x80010000,
                .source_qp = 0x010203,
                .immediate = htobe32(7)},
               "", "65407fff 00000000 00000000 80010000 00010203 00000007");
}

TEST(PacketBytes, CompareAndSwap) {
  expect_bytes({.verb = Verb::compare_swap, .address = 8, .key = 1, .swap_or_add = 2, .compare = 3},
               "",
               "1340ffff 00000000 00000000 0000000000000008 00000001 0000000000000002 "
               "0000000000000003");
}

TEST(PacketBytes, Acknowledgements) {
  expect_bytes({.verb = Verb::atomic_acknowledge,
                .aeth = {Aeth::Kind::ack, Aeth::no_credit_count, 0x010203},
                .original = 9},
               "", "1240ffff 00000000 00000000 1f010203 0000000000000009");
  expect_bytes({.verb = Verb::acknowledge, .aeth = {Aeth::Kind::rnr, 12, 1}}, "",
               "1140ffff 00000000 00000000 2c000001");
  expect_bytes({.verb = Verb::acknowledge, .aeth = {Aeth::Kind::nak, 2, 1}}, "",
               "1140ffff 00000000 00000000 62000001");
}

TEST(PacketBytes, CongestionNotification) {
  expect_bytes(
      {.service = Service::congestion, .verb = Verb::congestion_notification, .destination_qp = 5},
      "", "8100ffff 40000005 00000000 00000000 00000000 00000000 00000000");
}

TEST(Packet, RefusesWhatIsMalformed) {
  ASSERT_TRUE(parses("1100ffff 00000000 00000000 1f000000 00000000"));
  EXPECT_FALSE(parses("1101ffff 00000000 00000000 1f000000 00000000")) << "another version";
  EXPECT_FALSE(parses("1100ffff 00000000 00000000 5f000000 00000000")) << "a reserved syndrome";
  EXPECT_FALSE(parses("1100ffff 00000000 00000000 1f000000 61626364 00000000")) << "a payload";
  EXPECT_FALSE(parses("0410ffff 00000000 00000000 00000000")) << "padding that is not there";
  EXPECT_FALSE(parses("0400ffff 00000000 00000000 61 00000000")) << "part of a word";
}

TEST(Packet, RefusesEveryTruncationOfItsHeaders) {
  const Bytes whole = assemble({.verb = Verb::write, .has_immediate = true}, {});
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(Packet::parse(Bytes(whole.data(), whole.data() + size))) << size;
  }
}

TEST(Packet, EveryKnownOpcodeAndNoOtherMakesTheRoundTrip) {
  std::mt19937 random(1);
  for (unsigned opcode = 0; opcode < 256; ++opcode) {
    SCOPED_TRACE(opcode);
    bool parsed = false;
    for (size_t round = 0; round < 400; ++round) {
      Bytes bytes = random_bytes(random, 16 + round % 10 * 4);
      bytes[0] = static_cast<std::byte>(opcode);
      bytes[1] &= std::byte{0xf0};
      const auto packet = Packet::parse(bytes);
      if (!packet) continue;
      parsed = true;
      const Bytes emitted = assemble(packet->headers, packet->payload);
      ASSERT_EQ(emitted.size(), bytes.size());
      ASSERT_EQ(emitted[0], bytes[0]);
      const auto again = Packet::parse(emitted);
      ASSERT_TRUE(again);
      ASSERT_EQ(again->headers, packet->headers);
      ASSERT_TRUE(std::ranges::equal(again->payload, packet->payload));
    }
    EXPECT_EQ(parsed, is_known(opcode));
  }
}

}  // namespace
}  // namespace farwire::wire
