// What a member puts on the wire, and how it learns of failure.
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <poll.h>

#include <set>

#include "support.hpp"
#include "util/bytes.hpp"
#include "wire/icrc.hpp"

namespace farwire::roce::test {
namespace {

class Sending : public Isolated {
 protected:
  void SetUp() override {
    Isolated::SetUp();
    if (IsSkipped()) return;
    ASSERT_TRUE(joins(sender.emplace(1)));
    ASSERT_TRUE(joins(receiver.emplace(2)));
  }

  void expect_delivered(const std::vector<Send>& packets) {
    sender->send(packets);
    for (const Send& packet : packets) {
      if (!packet.taken_back) {
        ASSERT_TRUE(gets(*receiver, packet)) << "PSN " << packet.psn;
      }
    }
  }

  std::optional<Member> sender;
  std::optional<Member> receiver;
};

std::vector<Send> run_of(uint32_t count, size_t size) {
  std::vector<Send> packets;
  for (uint32_t psn = 0; psn < count; ++psn) packets.push_back({qp_in(2), psn, size});
  return packets;
}

void add_ipv6_address(const std::string& address) {
  configure("address add " + address + "/64 dev lo nodad");
  // Even without duplicate detection, the kernel adds the local route a moment later.
  const std::string is_local =
      "PATH=$PATH:/usr/sbin:/sbin ip -6 route show table local " + address + " | grep -q local";
  for (int tries = 0; std::system(is_local.c_str()) != 0; ++tries) ASSERT_LT(tries, 5000);
}

// Sees IPv4 packets one by one, as they would be on a cable.
class Tap {
 public:
  Tap() : socket_(socket(AF_INET, SOCK_RAW, IPPROTO_UDP)) {
    configure("link set dev lo gso_max_segs 1");
  }

  // Checks the next packet's header, and that its ICRC was computed for that very header.
  void expect_identification(uint16_t identification, uint16_t* source_port = nullptr) const {
    pollfd readable{.fd = socket_.get(), .events = POLLIN};
    ASSERT_EQ(poll(&readable, 1, 20'000), 1);
    std::array<std::byte, 2048> bytes{};
    const ssize_t size = recv(socket_.get(), bytes.data(), bytes.size(), 0);
    const auto header = load<iphdr>(bytes.data());
    const auto udp = load<udphdr>(&bytes[sizeof header]);
    EXPECT_EQ(ntohs(header.id), identification);
    EXPECT_EQ(ntohs(header.frag_off), IP_DF);
    const wire::Envelope envelope{host::IpAddress::from(in_addr{header.saddr}).bytes,
                                  host::IpAddress::from(in_addr{header.daddr}).bytes,
                                  ntohs(udp.source), ntohs(udp.dest)};
    const auto packet = std::span(bytes).first(size).subspan(sizeof header + sizeof udp);
    EXPECT_EQ(wire::check_seal(envelope, packet), identification);
    if (source_port != nullptr) *source_port = ntohs(udp.source);
  }

 private:
  Descriptor socket_;
};

// Linux does not promise this, and an adapter would drop our packets if it changed.
TEST_F(Sending, TheKernelNumbersPacketsAsTheIcrcAssumes) {
  const Tap tap;
  for (const uint16_t count : {1, 1, 5, 5, 1}) {
    expect_delivered(run_of(count, 1024));
    for (uint16_t index = 0; index < count; ++index) tap.expect_identification(index);
  }
}

TEST_F(Sending, EachOutletHasASourcePortOfItsOwn) {
  const Tap tap;
  auto packets = run_of(4, 8);
  packets[1].path.outlet = packets[3].path.outlet = 1;
  packets[2].path.outlet = UdpPort::outlet_count - 1;
  expect_delivered(packets);
  std::array<uint16_t, 4> ports{};
  for (uint16_t& source_port : ports) tap.expect_identification(0, &source_port);
  EXPECT_EQ(ports[1], ports[3]);
  EXPECT_EQ(std::set(ports.begin(), ports.end()).size(), 3U);
}

TEST_F(Sending, PacketsGoSinglyWhereTheKernelCannotSegment) {
  const Tap tap;
  sender->break_segmentation();
  expect_delivered(run_of(5, 1024));
  for (int index = 0; index < 5; ++index) tap.expect_identification(0);
  EXPECT_FALSE(sender->has_event());
}

TEST_F(Sending, TheRouteArrivesAsItWasGiven) {
  std::vector<Route> routes{{ip("127.0.0.5"), ip("127.0.0.6"), 0, 0x6a, 3},
                            route("127.0.0.1", "127.0.0.1")};
  if (has_ipv6()) {
    add_ipv6_address("2001:db8::1");
    add_ipv6_address("fe80::1");
    routes.push_back({ip("2001:db8::1"), ip("::1"), 0, 0xb9, 255});
    routes.push_back({ip("fe80::1"), ip("fe80::1"), if_nametoindex("lo"), 0, 64});
  }
  for (const Route& path : routes) {
    sender->send({{.qp = qp_in(2), .path = path}, {.qp = qp_in(2), .path = path}});
    EXPECT_EQ(receiver->next_event().route, path) << path.source.text();
    EXPECT_EQ(receiver->next_event().route, path) << path.source.text();
  }
}

TEST_F(Sending, AnyMixOfSizesArrivesInOrder) {
  auto packets = run_of(150, 0);
  for (Send& packet : packets) {
    packet.size = packet.psn;  // Rising sizes make more trains than one call takes.
    if (packet.psn > 100) packet.size = packet.psn % 5 == 0 ? 1021 - packet.psn : 1024;
  }
  expect_delivered(packets);
}

TEST_F(Sending, LongRunsAreCutToTheKernelsLimits) {
  expect_delivered(run_of(150, 16));
  expect_delivered(run_of(70, 4096));
}

TEST_F(Sending, APacketThatIsTakenBackLeavesNoTrace) {
  auto packets = run_of(8, 256);
  packets[5].size = 3;
  for (const size_t index : {0, 3, 5, 7}) packets[index].taken_back = true;
  expect_delivered(packets);
  expect_delivered({{qp_in(2), 100}});
}

TEST_F(Sending, PacketsForTwoSlotsDoNotTravelTogether) {
  receiver->stop();
  sender->send({{qp_in(2), 1}, {qp_in(1), 2}});
  EXPECT_TRUE(gets(*sender, {qp_in(1), 2}));
}

bool make_an_address_refuse() {
  const char* rules =
      "PATH=$PATH:/usr/sbin:/sbin nft 'add table ip t; "
      "add chain ip t c { type filter hook input priority 0; }; "
      "add rule ip t c ip daddr 127.0.0.9 udp dport 4791 reject'";
  return std::system(rules) == 0;
}

TEST_F(Sending, PortUnreachableIsReportedAndEatsNoOtherPacket) {
  if (!make_an_address_refuse()) GTEST_SKIP() << "nftables is not available";
  const Send doomed{qp_in(5), 0x123456, 8, route("127.0.0.1", "127.0.0.9")};
  sender->send(
      {doomed, {qp_in(2), 1}, doomed, {qp_in(2), 2}, {qp_in(2), 3}, doomed, {qp_in(2), 4}});
  for (uint32_t psn = 1; psn <= 4; ++psn) EXPECT_TRUE(gets(*receiver, {qp_in(2), psn}));
  for (int count = 0; count < 3; ++count) {
    const PathError error = sender->next_event().error;
    EXPECT_EQ(error.code, ECONNREFUSED);
    EXPECT_EQ(error.destination, ip("127.0.0.9"));
    EXPECT_EQ(error.destination_qp, qp_in(5));
    EXPECT_EQ(error.quote.value().psn, wire::Psn(doomed.psn));
    EXPECT_FALSE(error.quote.value().is_response);
  }
}

TEST_F(Sending, PortUnreachableIsNotLostWhileNothingWakesTheThread) {
  if (!make_an_address_refuse()) GTEST_SKIP() << "nftables is not available";
  const Send doomed{qp_in(5), 0, 8, route("127.0.0.1", "127.0.0.9")};
  sender->set_waking(false);
  for (int count = 0; count < 300; ++count) sender->poll();
  sender->send({doomed});
  sender->send({{qp_in(2), 1}});
  EXPECT_EQ(sender->next_event().error.code, ECONNREFUSED);
  sender->send({doomed});
  sender->set_waking(true);
  EXPECT_EQ(sender->next_event().error.code, ECONNREFUSED);
}

TEST_F(Sending, APacketTooBigForThePathIsReportedWithTheMtu) {
  configure("link set dev lo mtu 1500");
  for (const std::string_view address : {"127.0.0.1", "::1"}) {
    if (address == "::1" && !has_ipv6()) continue;
    const Route path = route(address, address);
    sender->send({{qp_in(2), 1, 2048, path}, {qp_in(2), 2, 2048, path}, {qp_in(2), 3, 8, path}});
    EXPECT_TRUE(gets(*receiver, {qp_in(2), 3}));
    const PathError error = sender->next_event().error;
    EXPECT_EQ(error.code, EMSGSIZE);
    EXPECT_EQ(error.mtu, 1500U);
    EXPECT_EQ(error.destination, ip(address));
    EXPECT_EQ(error.destination_qp, qp_in(2));
  }
}

TEST_F(Sending, AMissingRouteIsReported) {
  configure("address add 192.0.2.1/32 dev lo");
  sender->send({{qp_in(5), 1, 8, route("192.0.2.1", "192.0.2.2")}, {qp_in(2), 2}});
  EXPECT_TRUE(gets(*receiver, {qp_in(2), 2}));
  const PathError error = sender->next_event().error;
  EXPECT_EQ(error.code, ENETUNREACH);
  EXPECT_FALSE(error.quote);
  EXPECT_EQ(error.destination_qp, qp_in(5));
}

}  // namespace
}  // namespace farwire::roce::test
