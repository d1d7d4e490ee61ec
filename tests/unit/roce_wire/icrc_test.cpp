#include "wire/icrc.hpp"

#include <gtest/gtest.h>

#include "support.hpp"

namespace farwire::wire {
namespace {

constexpr Envelope ipv4 = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 3},
                           {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 2},
                           49152,
                           4791};
constexpr Envelope ipv6 = {{0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3},
                           {0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2},
                           49152,
                           4791};
constexpr size_t congestion_bits_byte = 4;

Bytes sealed(const Envelope& envelope, uint16_t identification, size_t size) {
  std::mt19937 random(size);
  Bytes packet = random_bytes(random, size);
  seal(envelope, identification, packet);
  return packet;
}

// The expected values come from zlib's CRC-32 over the masked headers.
TEST(Icrc, MatchesKnownBytes) {
  Bytes packet = from_hex("04b0ffff 00123456 80abcdef 61000000 00000000");
  seal(ipv4, 0x1234, packet);
  EXPECT_EQ(packet, from_hex("04b0ffff 00123456 80abcdef 61000000 86dedc7c"));
  seal(ipv6, 0x1234, packet);
  EXPECT_EQ(packet, from_hex("04b0ffff 00123456 80abcdef 61000000 d7bc2b98"));
  EXPECT_EQ(check_seal(ipv6, packet), 0);
}

TEST(Icrc, RecoversEveryIdentification) {
  Bytes packet = sealed(ipv4, 0, 300);
  for (unsigned identification = 0; identification <= 0xffff; ++identification) {
    seal(ipv4, static_cast<uint16_t>(identification), packet);
    ASSERT_EQ(check_seal(ipv4, packet), identification);
    ASSERT_EQ(check_seal(ipv4, packet, 0x1234), identification) << "after a guess";
  }
}

TEST(Icrc, RecoversTheIdentificationAtAnyLength) {
  std::mt19937 random(1);
  Bytes space = random_bytes(random, 65'507);
  for (size_t size = space.size(); size >= 16; size -= size > 4200 ? 61 : 1) {
    const auto identification = static_cast<uint16_t>(random());
    const std::span packet(space.data(), size);
    seal(ipv4, identification, packet);
    ASSERT_EQ(check_seal(ipv4, packet), identification) << size;
  }
}

// Whether an error passes for an identification depends only on its distance from that field, so
// the largest packet speaks for the smaller ones.
TEST(Icrc, CatchesEverySingleBitErrorOutsideTheCongestionBits) {
  for (const Envelope& envelope : {ipv4, ipv6}) {
    for (const size_t size : {16, 1040, 4132}) {
      Bytes packet = sealed(envelope, 37, size);
      for (size_t bit = 0; bit < size * 8; ++bit) {
        const std::byte error = std::byte{1} << bit % 8;
        packet[bit / 8] ^= error;
        ASSERT_EQ(check_seal(envelope, packet).has_value(), bit / 8 == congestion_bits_byte)
            << "bit " << bit << " of " << size << " bytes";
        packet[bit / 8] ^= error;
      }
    }
  }
}

TEST(Icrc, FailsAfterAddressTranslation) {
  for (const Envelope& envelope : {ipv4, ipv6}) {
    std::array translated = {envelope, envelope, envelope, envelope};
    ++translated[0].source.back();
    ++translated[1].destination.back();
    ++translated[2].source_port;
    ++translated[3].destination_port;
    for (const Envelope& other : translated) {
      EXPECT_FALSE(check_seal(other, sealed(envelope, 0, 64)));
    }
  }
}

TEST(Icrc, RefusesSizesThatNoPacketHas) {
  for (const size_t size : {0, 3, 15, 65'508}) EXPECT_FALSE(check_seal(ipv4, Bytes(size))) << size;
}

}  // namespace
}  // namespace farwire::wire
