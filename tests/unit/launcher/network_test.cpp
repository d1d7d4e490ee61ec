#include "host/network.hpp"

#include <gmock/gmock.h>
#include <ifaddrs.h>

#include <set>

#include "host/port_identity.hpp"
#include "util/text.hpp"

#include "support.hpp"

namespace farwire::host {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Interface loopback_down() { return {.name = "lo", .index = 1, .loopback = true}; }

Interface link(const char* name, unsigned index, std::vector<InterfaceAddress> addresses) {
  return {.name = name, .index = index, .up = true, .addresses = std::move(addresses)};
}

Network two_links() {
  return {{loopback_down(), link("bare", 2, {}), link("first", 3, {{ip("198.51.100.9"), 24}}),
           link("second", 4,
                {{ip("192.0.2.7"), 24},
                 {ip("192.0.2.8"), 24},
                 {ip("fe80::7"), 64},
                 {ip("2001:db8::7"), 64}})}};
}

PortIdentity identity_of(const Network& network, const char* interface = "") {
  const auto items = items_of(interface);
  return PortIdentity::derive({.interfaces = {items.begin(), items.end()}}, network)
      .value()
      .front();
}

std::vector<std::string> gids_of(const PortIdentity& identity) {
  std::vector<std::string> texts;
  for (const auto& gid : identity.gids) texts.push_back(gid.ip.text());
  return texts;
}

PortIdentity host_at(const char* address, unsigned prefix_length) {
  return identity_of({{link("only", 2, {{ip(address), prefix_length}})}});
}

uint16_t lid_for(const char* address, unsigned prefix_length) {
  return host_at(address, prefix_length).lid;
}

TEST(Network, ReadingFindsEveryAddressThatTheCLibraryDoes) {
  const Network network = Network::read().value();
  EXPECT_TRUE(network.choose("127.0.0.1").value()->loopback);
  ifaddrs* list = nullptr;
  ASSERT_EQ(getifaddrs(&list), 0);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (const auto address = SocketAddress::from(entry->ifa_addr)) {
      EXPECT_TRUE(network.choose(address->ip.text())) << address->text();
    }
  }
  freeifaddrs(list);
}

TEST(Network, TheDefaultIsTheRoutedInterfaceThenTheFirstUsableThenLoopback) {
  Network network = two_links();
  network.interfaces[3].has_default_route = true;
  EXPECT_EQ(network.choose("").value()->name, "second");
  network.interfaces[3].up = false;
  EXPECT_EQ(network.choose("").value()->name, "first");
  network.interfaces[2].up = false;
  EXPECT_EQ(network.choose("").value()->name, "lo");
}

TEST(Network, AnUnknownInterfaceIsAnsweredWithTheKnownOnes) {
  EXPECT_THAT(two_links().choose("frist").error().cause,
              HasSubstr("lo, bare, first (198.51.100.9), second (192.0.2.7)"));
  EXPECT_FALSE(two_links().choose("192.0.2.9"));
}

TEST(Network, OwnsItsAddressesAndAllOfLoopback) {
  const Network network = two_links();
  EXPECT_TRUE(network.owns(ip("2001:db8::7")));
  EXPECT_TRUE(network.owns(ip("127.1.2.3")));
  EXPECT_FALSE(network.owns(ip("192.0.2.9")));
}

TEST(PortIdentity, TheChosenInterfaceComesFirstAndLoopbackLast) {
  EXPECT_THAT(gids_of(identity_of(two_links(), "second")),
              ElementsAre("192.0.2.7", "192.0.2.7", "2001:db8::7", "192.0.2.7", "192.0.2.8",
                          "fe80::7", "198.51.100.9", "127.0.0.1", "::1"));
}

TEST(PortIdentity, ANamedAddressBecomesThePortsOwn) {
  const PortIdentity identity = identity_of(two_links(), "192.0.2.8");
  EXPECT_EQ(identity.gids[1].ip, ip("192.0.2.8"));
  EXPECT_EQ(identity.lid, 8);
  EXPECT_NE(identity.guid, identity_of(two_links(), "second").guid);
}

TEST(PortIdentity, LoopbackAloneServesEvenWhileDown) {
  const PortIdentity identity = identity_of({{loopback_down()}});
  EXPECT_THAT(gids_of(identity), ElementsAre("127.0.0.1", "127.0.0.1", "::1", "127.0.0.1"));
  EXPECT_EQ(identity.lid, 1);
}

TEST(PortIdentity, AnInterfaceWithNoAddressIsRefused) {
  EXPECT_EQ(PortIdentity::derive({.interfaces = {"bare"}}, two_links()).error().code,
            EADDRNOTAVAIL);
}

TEST(PortIdentity, TheLidIsTheHostNumberFoldedIntoTheUnicastRange) {
  EXPECT_EQ(lid_for("10.1.2.3", 16), 0x203);
  EXPECT_EQ(lid_for("10.1.191.255", 16), 0xbfff);
  EXPECT_EQ(lid_for("10.1.192.0", 16), 1);
  EXPECT_EQ(lid_for("10.1.2.2", 31), 0xbfff);
  EXPECT_EQ(lid_for("10.1.2.3", 32), 0x203);
  EXPECT_EQ(lid_for("2001:db8::5", 64), 5);
}

TEST(PortIdentity, ALidLeadsToTheHostOfTheSubnetThatHasIt) {
  struct Subnet {
    const char* ours;
    const char* theirs;
    unsigned prefix_length;
  };
  for (const auto& [ours, theirs, prefix_length] : {Subnet{"192.0.2.7", "192.0.2.254", 24},
                                                    {"192.0.2.77", "192.0.2.65", 26},
                                                    {"192.0.2.2", "192.0.2.3", 31},
                                                    {"192.0.2.3", "192.0.2.2", 31},
                                                    {"10.1.0.1", "10.1.191.255", 16},
                                                    {"10.1.200.1", "10.1.201.7", 16},
                                                    {"10.1.200.1", "10.1.100.7", 16},
                                                    {"10.9.8.7", "10.9.8.9", 8}}) {
    EXPECT_EQ(host_at(ours, prefix_length).address_of(lid_for(theirs, prefix_length)), ip(theirs))
        << theirs;
  }
}

TEST(PortIdentity, ALidThatNoHostCanHaveLeadsNowhere) {
  for (const uint16_t lid : std::to_array<uint16_t>({0, 255, 256, 0xbfff, 0xc000, 0xffff})) {
    EXPECT_FALSE(host_at("192.0.2.7", 24).address_of(lid)) << lid;
  }
}

TEST(PortIdentity, WithNoSubnetOnlyTheOwnLidLeadsAnywhere) {
  for (const PortIdentity& identity :
       {host_at("192.0.2.7", 32), host_at("2001:db8::7", 64), identity_of({{loopback_down()}})}) {
    EXPECT_EQ(identity.address_of(identity.lid), identity.gids[1].ip);
    EXPECT_FALSE(identity.address_of(static_cast<uint16_t>(identity.lid + 1)));
  }
}

TEST(PortIdentity, TheLinkFollowsTheWireUnlessItIsChosen) {
  const auto is_ethernet = [](Wire wire, Link kind) {
    return PortIdentity::derive({.wire = wire, .link = kind}, two_links())
        .value()
        .front()
        .is_ethernet;
  };
  EXPECT_FALSE(is_ethernet(Wire::automatic, Link::automatic));
  EXPECT_TRUE(is_ethernet(Wire::automatic, Link::ethernet));
  EXPECT_TRUE(is_ethernet(Wire::roce, Link::automatic));
  EXPECT_FALSE(is_ethernet(Wire::roce, Link::infiniband));
}

TEST(PortIdentity, TheMtuSuitsEachAddressOfTheInterfaceExceptOnSharedMemory) {
  Network network = two_links();
  for (Interface& interface : network.interfaces) interface.mtu = 2112;
  EXPECT_EQ(identity_of(network, "first").mtu, 2048U);
  EXPECT_EQ(identity_of(network, "second").mtu, 1024U);
  EXPECT_EQ(PortIdentity::derive({.wire = Wire::shm}, network).value().front().mtu, 4096U);
}

TEST(PortIdentity, EachDeviceHasItsOwnNameGuidAndAddress) {
  const auto listed =
      PortIdentity::derive({.interfaces = {"second", "first"}}, two_links()).value();
  ASSERT_EQ(listed.size(), 2U);
  EXPECT_EQ(listed[0].gids[1].ip, ip("192.0.2.7"));
  EXPECT_EQ(listed[1].gids[1].ip, ip("198.51.100.9"));
  EXPECT_EQ(listed[1].device_name, "farwire1");

  const auto many =
      PortIdentity::derive({.devices = 16, .device_name = "mlx5_0"}, two_links()).value();
  std::set<uint64_t> guids;
  for (const PortIdentity& port : many) guids.insert(port.guid);
  EXPECT_EQ(guids.size(), 16U);
  EXPECT_EQ(many.back().device_name, "mlx5_15");
}

TEST(PortIdentity, AnInterfaceThatIsNamedTwoWaysIsRefused) {
  const auto ports = PortIdentity::derive({.interfaces = {"first", "198.51.100.9"}}, two_links());
  EXPECT_THAT(ports.error().cause, HasSubstr("names first twice"));
}

TEST(PortIdentity, AddressesKeepTheirIndexesAsOthersComeAndGo) {
  Network network = two_links();
  const PortIdentity before = identity_of(network, "second");
  auto& addresses = network.interfaces[3].addresses;
  addresses.erase(addresses.begin() + 1);
  const PortIdentity without = before.following({}, network);
  EXPECT_EQ(without.gid_at(*before.index_of(ip("192.0.2.8"))), nullptr);

  addresses.insert(addresses.begin(), {ip("192.0.2.99"), 24});
  const PortIdentity after = without.following({}, network);
  EXPECT_EQ(after.index_of(ip("192.0.2.99")), before.index_of(ip("192.0.2.8")));
  for (const char* kept : {"192.0.2.7", "2001:db8::7", "198.51.100.9", "127.0.0.1"}) {
    EXPECT_EQ(after.index_of(ip(kept)), before.index_of(ip(kept))) << kept;
  }
}

TEST(PortIdentity, ANewLeaseTakesThePlaceOfTheOld) {
  Network network = two_links();
  const PortIdentity before = identity_of(network, "first");
  network.interfaces[2].addresses = {{ip("198.51.100.20"), 24}};
  const PortIdentity after = before.following({}, network);
  EXPECT_EQ(after.gids[1].ip, ip("198.51.100.20"));
  EXPECT_EQ(after.lid, 20);
  EXPECT_EQ(after.guid, before.guid);
}

TEST(PortIdentity, ThePortGoesDownOnlyIfItNeedsItsInterface) {
  const auto survives = [](const Settings& settings) {
    Network network = two_links();
    const PortIdentity before = PortIdentity::derive(settings, network).value().front();
    network.interfaces[2].up = false;
    return before.following(settings, network).is_up;
  };
  EXPECT_TRUE(survives({}));
  EXPECT_TRUE(survives({.wire = Wire::shm}));
  EXPECT_FALSE(survives({.interfaces = {"first"}}));
  EXPECT_FALSE(survives({.wire = Wire::roce}));
  EXPECT_FALSE(survives({.wire = Wire::iwarp}));
}

TEST(RoceMtu, IsTheLargestWhoseLongestPacketFits) {
  EXPECT_EQ(roce_mtu(68, true), 256U);
  EXPECT_EQ(roce_mtu(1087, true), 512U);
  EXPECT_EQ(roce_mtu(1088, true), 1024U);
  EXPECT_EQ(roce_mtu(4179, false), 2048U);
  EXPECT_EQ(roce_mtu(4180, false), 4096U);
  EXPECT_EQ(roce_mtu(65536, true), 4096U);
}

TEST(Route, ToThisHostLeadsOverLoopback) {
  const Network network = Network::read().value();
  const Interface& loopback = *network.choose("127.0.0.1").value();
  if (!loopback.up) GTEST_SKIP() << "loopback is down";
  const NextHop hop = route_to(ip("127.0.0.1"), IpAddress::wildcard(false), 0).value();
  EXPECT_EQ(hop.source, ip("127.0.0.1"));
  EXPECT_EQ(hop.interface_index, loopback.index);
  EXPECT_EQ(hop.mtu, loopback.mtu);
  EXPECT_EQ(route_to(ip("127.0.0.1"), ip("127.0.0.9"), 0).value().source, ip("127.0.0.9"));
}

TEST(Route, NeedsASourceOfTheSameFamily) {
  EXPECT_EQ(route_to(ip("127.0.0.1"), ip("::1"), 0).error().code, EAFNOSUPPORT);
}

TEST(PortIdentity, ACrowdedTableKeepsLoopbackAndAnEmptyEntry) {
  Network network = two_links();
  for (int host = 100; host < 200; ++host) {
    network.interfaces[2].addresses.push_back({ip("198.51.100." + std::to_string(host)), 24});
  }
  const PortIdentity identity = identity_of(network);
  EXPECT_EQ(identity.gids.size(), PortIdentity::gid_table_length - 1);
  EXPECT_EQ(identity.gids.back().ip, ip("::1"));
}

}  // namespace
}  // namespace farwire::host
