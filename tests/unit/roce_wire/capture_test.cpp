// The traffic of Linux's rxe driver as test vectors.
#include <gtest/gtest.h>

#include "captures.hpp"
#include "support.hpp"
#include "wire/cm_message.hpp"
#include "wire/fields.hpp"
#include "wire/icrc.hpp"

namespace farwire::wire {
namespace {

struct Datagram {
  Envelope envelope;
  uint16_t identification;
  Bytes payload;
};

Datagram from_ethernet(std::span<const std::byte> frame) {
  Datagram datagram{};
  Envelope& envelope = datagram.envelope;
  const auto ip = frame.subspan(14);
  const bool is_ipv4 = (ip[0] >> 4) == std::byte{4};
  if (is_ipv4) {
    FieldReader{ip}(At{4, 16}, datagram.identification);
    envelope.source = envelope.destination = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    std::memcpy(&envelope.source[12], &ip[12], 4);
    std::memcpy(&envelope.destination[12], &ip[16], 4);
  } else {
    FieldReader{ip}(8, envelope.source);
    FieldReader{ip}(24, envelope.destination);
  }
  const auto udp = ip.subspan(is_ipv4 ? 20 : 40);
  uint16_t length = 0;
  FieldReader{udp}(At{0, 16}, envelope.source_port);
  FieldReader{udp}(At{2, 16}, envelope.destination_port);
  FieldReader{udp}(At{4, 16}, length);
  datagram.payload.assign(udp.begin() + 8, udp.begin() + length);
  return datagram;
}

class RxeCaptures : public testing::Test {
 protected:
  void SetUp() override {
    if (!captures::are_present()) GTEST_SKIP() << "the captures are not in " FARWIRE_CAPTURES;
    for (const auto& [name, frames] : captures::named("rxe-")) {
      size_t number = 0;
      for (const Bytes& frame : frames) {
        frames_.emplace_back(name + ", frame " + std::to_string(++number), from_ethernet(frame));
      }
    }
    ASSERT_GE(frames_.size(), 534U);
  }

  std::vector<std::pair<std::string, Datagram>> frames_;
};

TEST_F(RxeCaptures, EveryIcrcGivesTheTrueIdentification) {
  for (const auto& [name, datagram] : frames_) {
    EXPECT_EQ(check_seal(datagram.envelope, datagram.payload), datagram.identification) << name;
  }
}

TEST_F(RxeCaptures, EveryPacketIsEmittedAsItWasRead) {
  for (const auto& [name, datagram] : frames_) {
    const auto packet = Packet::parse(datagram.payload);
    ASSERT_TRUE(packet) << name;
    Bytes emitted = assemble(packet->headers, packet->payload);
    emitted[1] &= ~std::byte{0x40};  // rxe leaves MigReq clear.
    seal(datagram.envelope, datagram.identification, emitted);
    EXPECT_EQ(emitted, datagram.payload) << name;
  }
}

TEST_F(RxeCaptures, EveryPacketForQpOneIsACmMessage) {
  size_t requests = 0;
  for (const auto& [name, datagram] : frames_) {
    SCOPED_TRACE(name);
    const auto packet = Packet::parse(datagram.payload);
    ASSERT_TRUE(packet);
    if (packet->headers.destination_qp != 1) continue;
    const auto message = CmMessage::parse(packet->payload);
    ASSERT_TRUE(message);
    EXPECT_EQ(CmMessage::parse(message->emit()), message);
    const auto* request = std::get_if<ConnectRequest>(&message->body);
    if (request == nullptr) continue;
    ++requests;
    EXPECT_EQ(request->local_gid, datagram.envelope.source);
    const auto ip = IpHeader::parse(std::span(request->private_data).first<IpHeader::size>());
    ASSERT_TRUE(ip);
    EXPECT_EQ(ip->destination, datagram.envelope.destination);
  }
  EXPECT_GT(requests, 0U);
}

}  // namespace
}  // namespace farwire::wire
