#include <arpa/inet.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/device/address_handle.hpp"

#include "../support/test_device.hpp"

namespace farwire::core {
namespace {

using host::IpAddress;
using Header = std::array<uint8_t, sizeof(ibv_grh)>;

// From 192.0.2.3 to 127.0.0.1, with TOS 0x68.
constexpr auto ipv4_header = std::to_array<uint8_t>(
    {0x45, 0x68, 0, 0x54, 0, 0, 0x40, 0, 0x40, 0x11, 0xf9, 0x2c, 192, 0, 2, 3, 127, 0, 0, 1});

IpAddress ip(std::string_view text) { return IpAddress::parse(text).value(); }

const Device& device() {
  static const Device* const only = test::make_device({.interfaces = {"127.0.0.1"}}).release();
  return *only;
}

Result<ibv_ah_attr> reply_to(const Header& header) {
  const auto route = std::bit_cast<ibv_grh>(header);
  return reply_address(device(), 1, ibv_wc{.wc_flags = IBV_WC_GRH}, &route);
}

TEST(ReplyAddress, AnIpv4HeaderCountsWhateverComesBeforeIt) {
  for (const uint8_t filler : std::to_array<uint8_t>({0, 0x60, 0xff})) {
    Header header{};
    header.fill(filler);
    std::ranges::copy(ipv4_header, header.end() - ipv4_header.size());
    const ibv_global_route route = reply_to(header).value().grh;
    EXPECT_EQ(from_gid(route.dgid), ip("192.0.2.3"));
    EXPECT_EQ(device().port().identity()->gids[route.sgid_index].ip, ip("127.0.0.1"));
    EXPECT_EQ(route.traffic_class, 0x68);
    EXPECT_EQ(route.flow_label, 0U);
  }
}

TEST(ReplyAddress, AGrhIsNotMistakenForAnIpv4HeaderThatItResembles) {
  const IpAddress sender = ip("2001:db8::4500:1");
  const ibv_grh grh{.version_tclass_flow = htonl(0x6681'2345), .sgid = to_gid(sender)};
  const ibv_global_route route = reply_to(std::bit_cast<Header>(grh)).value().grh;
  EXPECT_EQ(from_gid(route.dgid), sender);
  EXPECT_EQ(route.traffic_class, 0x68);
  EXPECT_EQ(route.flow_label, 0x12345U);
}

TEST(ReplyAddress, OtherBytesAreRefused) { EXPECT_EQ(reply_to({}).error().code, EPROTONOSUPPORT); }

}  // namespace
}  // namespace farwire::core
