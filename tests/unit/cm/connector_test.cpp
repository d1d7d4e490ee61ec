#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "cm/ib/ib_connector.hpp"
#include "cm/ib/ib_request.hpp"

#include "../support/test_device.hpp"
#include "side.hpp"

// The tests hold the worker's lock, so no timer runs, unless they say otherwise.
namespace farwire::cm {
namespace {

using host::IpAddress;
using testing::HasSubstr;
using wire::CmMessage;
using wire::CommunicationId;

const IpAddress here = *IpAddress::parse("192.0.2.1");
const IpAddress there = *IpAddress::parse("192.0.2.2");
const IpAddress elsewhere = *IpAddress::parse("192.0.2.3");
const IpAddress anywhere = IpAddress::wildcard(true);
constexpr uint16_t service_port = 7471;
constexpr unsigned slot = 0x2a5;
constexpr size_t reject_information = 36;

struct FakePort final : core::ManagementPort {
  Result<host::SlotNumber> open(Receiver& given) override {
    if (is_taken) return fail(EADDRINUSE, "the port is taken");
    receiver = &given;
    return host::SlotNumber{slot};
  }
  Result<std::unique_ptr<Claim>> claim_service(uint64_t /*service_id*/,
                                               const IpAddress& /*address*/) override {
    return std::make_unique<Claim>();
  }
  void send(const Peer& /*peer*/, std::span<const std::byte> mad) override {
    last_mad.assign(mad.begin(), mad.end());
    last = CmMessage::parse(mad).value();
    append(sent, name_of(last));
  }

  bool is_taken = false;
  Receiver* receiver = nullptr;
  std::string sent;
  CmMessage last{};
  std::vector<std::byte> last_mad;
};

struct Program final : Listener::Observer, Session::Observer {
  bool has_room() const override { return sessions.size() < backlog; }
  void on_request(std::unique_ptr<Session> session, const Path& /*path*/,
                  const Terms& /*theirs*/) override {
    session->observe(*this);
    sessions.push_back(std::move(session));
    ++requests;
  }
  void on_accepted(const Terms& /*theirs*/) override {}
  void on_event(rdma_cm_event_type type, int /*status*/,
                std::span<const std::byte> /*data*/) override {
    events.push_back(type);
  }

  size_t backlog = 8;
  size_t requests = 0;
  std::vector<std::unique_ptr<Session>> sessions;
  std::vector<rdma_cm_event_type> events;
};

core::Device& device() {
  static core::Device* const only = [] {
    core::Device* made = test::make_device().release();
    EXPECT_TRUE(made->worker().start());
    return made;
  }();
  return *only;
}

Path path_between(const IpAddress& from, const IpAddress& to, ibv_mtu mtu = IBV_MTU_1024) {
  return {.space = RDMA_PS_TCP,
          .qp_type = IBV_QPT_RC,
          .local = {AF_INET, from, 50'000},
          .remote = {AF_INET, to, service_port},
          .mtu = mtu,
          .is_remote = true};
}

class RemoteCm : public testing::Test {
 protected:
  void SetUp() override {
    if (device().port().identity()->address.ip != here)
      GTEST_SKIP() << "run it in `in-namespace veth`";
  }

  std::unique_ptr<Listener> listen(const IpAddress& ip) {
    const host::Binding binding{RDMA_PS_TCP, ip, service_port};
    const auto claim = host::PortClaim::take(binding, *device().network().current()).value();
    return connector.listen(binding, claim, program).value();
  }
  void receive(const CmMessage& message, const IpAddress& from = there) {
    port.receiver->on_mad({here, from, 0}, message.emit());
  }
  void receive_request(uint32_t id, const Path& path = path_between(there, here)) {
    receive(
        {id, CommunicationId{id}, {}, make_request(*device().port().identity(), path, {}).value()});
  }
  // Returns our id.
  CommunicationId establish(uint32_t id) {
    receive_request(id);
    program.sessions.back()->accept({});
    const CommunicationId ours = port.last.from;
    receive({id, CommunicationId{id}, ours, wire::ReadyToUse{}});
    port.sent.clear();
    program.events.clear();
    return ours;
  }
  // Lets the worker's thread run meanwhile.
  template <class Condition>
  bool eventually(Condition condition) {
    for (const Instant limit = Clock::now() + 30s; !condition() && Clock::now() < limit;) {
      lock.unlock();
      std::this_thread::sleep_for(1ms);
      lock.lock();
    }
    return condition();
  }

  std::unique_lock<Mutex> lock{device().worker().mutex()};
  FakePort port;
  IbConnector connector{device(), &port};
  Program program;
};

TEST_F(RemoteCm, ARouteHasTheInterfacesSourceAndMtu) {
  const auto route = connector.route({AF_INET, anywhere}, {AF_INET, there}).value();
  EXPECT_EQ(route.source, here);
  EXPECT_EQ(route.mtu, IBV_MTU_1024);
  EXPECT_FALSE(connector.route({AF_INET, anywhere}, {AF_INET, *IpAddress::parse("203.0.113.1")}));
  EXPECT_FALSE(IbConnector(device(), nullptr).route({AF_INET, anywhere}, {AF_INET, there}));
}

TEST_F(RemoteCm, OnlyAListenerThatOtherHostsCanReachOpensThePort) {
  listen(IpAddress::loopback(true));
  EXPECT_EQ(port.receiver, nullptr);
  listen(anywhere);
  EXPECT_NE(port.receiver, nullptr);
}

TEST_F(RemoteCm, ATakenPortWarnsListenersOnceAndFailsAConnect) {
  port.is_taken = true;
  testing::internal::CaptureStderr();
  listen(anywhere);
  listen(here);
  const std::string text = testing::internal::GetCapturedStderr();
  EXPECT_THAT(text, HasSubstr("the port is taken"));
  EXPECT_EQ(std::ranges::count(text, '\n'), 1);
  EXPECT_TRUE(connector.connect(path_between(here, there), {}, program));
  EXPECT_EQ(program.events, std::vector{RDMA_CM_EVENT_UNREACHABLE});
}

TEST_F(RemoteCm, ARequestHasTheSlotAndPermissiveLidsAndItsWithdrawalTheGuid) {
  auto session = connector.connect(path_between(here, there), {}, program).value();
  EXPECT_EQ(static_cast<uint32_t>(port.last.from) >> 22, slot);
  const auto request = std::get<wire::ConnectRequest>(port.last.body);
  EXPECT_EQ(request.local_lid, 0xffff);
  EXPECT_EQ(request.remote_lid, 0xffff);
  session.reset();
  EXPECT_EQ(port.sent, "REQ REJ4");
  uint64_t guid = 0;
  for (const std::byte byte : std::span(port.last_mad).subspan(reject_information, 8)) {
    guid = guid << 8 | static_cast<uint8_t>(byte);
  }
  EXPECT_EQ(guid, request.guid);
}

TEST_F(RemoteCm, TooLargeAnMtuIsRejectedWithTheLargestThatFits) {
  const auto listener = listen(anywhere);
  receive_request(1, path_between(there, here, IBV_MTU_2048));
  EXPECT_EQ(port.sent, "REJ26");
  EXPECT_EQ(port.last_mad[reject_information], std::byte{IBV_MTU_1024 << 4});
  EXPECT_EQ(program.requests, 0U);
}

TEST_F(RemoteCm, ARejectedMtuIsHalvedOncePerRequest) {
  const auto session = connector.connect(path_between(here, there), {}, program).value();
  const wire::Reject too_large{wire::Subject::request, wire::RejectReason::invalid_path_mtu};
  for (const ibv_mtu next : {IBV_MTU_512, IBV_MTU_256}) {
    const CmMessage rejection{port.last.transaction, {}, port.last.from, too_large};
    receive(rejection);
    receive(rejection);
    EXPECT_EQ(std::get<wire::ConnectRequest>(port.last.body).path_mtu, next);
    EXPECT_EQ(session->path_mtu(), next);
  }
  EXPECT_THAT(program.events, testing::IsEmpty());
  receive({port.last.transaction, {}, port.last.from, too_large});
  EXPECT_THAT(program.events, testing::ElementsAre(RDMA_CM_EVENT_REJECTED));
}

TEST_F(RemoteCm, ARequestMustNameTheAddressesOfItsPacket) {
  const auto listener = listen(anywhere);
  receive_request(1, path_between(elsewhere, here));
  receive_request(2, path_between(there, IpAddress::loopback(true)));
  EXPECT_EQ(port.sent, "REJ8 REJ8");
  EXPECT_EQ(program.requests, 0U);
}

TEST_F(RemoteCm, RequestsBeyondTheBacklogAreAskedToWait) {
  const auto listener = listen(anywhere);
  for (uint32_t id = 1; id <= 100; ++id) receive_request(id);
  EXPECT_EQ(program.requests, program.backlog);
  EXPECT_EQ(name_of(port.last), "MRA");
  ++program.backlog;
  receive_request(100);
  EXPECT_EQ(program.requests, program.backlog);
}

TEST_F(RemoteCm, OnlyTheLatestRejectionsAreRemembered) {
  const auto listener = listen(anywhere);
  constexpr uint32_t flood = 2000;
  for (uint32_t id = 1; id <= flood; ++id) {
    receive_request(id);
    program.sessions.clear();
  }
  port.sent.clear();
  receive_request(flood);
  EXPECT_EQ(port.sent, "REJ28");
  EXPECT_EQ(program.requests, flood);
  receive_request(1);
  EXPECT_EQ(program.requests, flood + 1);
}

TEST_F(RemoteCm, ADisconnectOutlivesItsSession) {
  const auto listener = listen(anywhere);
  establish(1);
  program.sessions.clear();
  EXPECT_TRUE(eventually([&] { return port.sent.starts_with("DREQ DREQ"); }));
}

TEST_F(RemoteCm, OnlyItsOwnHostEndsAConnection) {
  const auto listener = listen(anywhere);
  const CommunicationId ours = establish(1);
  receive({2, CommunicationId{1}, ours, wire::DisconnectRequest{}}, elsewhere);
  port.receiver->on_port_unreachable(elsewhere);
  EXPECT_THAT(program.events, testing::IsEmpty());
  port.receiver->on_port_unreachable(there);
  EXPECT_THAT(program.events, testing::ElementsAre(RDMA_CM_EVENT_DISCONNECTED));
}

TEST_F(RemoteCm, AClosedPortFailsAConnectButNotAtOnce) {
  const auto session = connector.connect(path_between(here, there), {}, program).value();
  port.receiver->on_port_unreachable(there);
  EXPECT_THAT(program.events, testing::IsEmpty());
  eventually([&] {
    port.receiver->on_port_unreachable(there);
    return !program.events.empty();
  });
  EXPECT_THAT(program.events, testing::ElementsAre(RDMA_CM_EVENT_REJECTED));
}

TEST_F(RemoteCm, ConnectionsToOneHostShareAProbe) {
  const auto listener = listen(anywhere);
  establish(1);
  establish(2);
  eventually([&] { return !port.sent.empty(); });
  EXPECT_EQ(port.sent, "RTU");
  EXPECT_EQ(port.last.to, CommunicationId{});
}

TEST_F(RemoteCm, AnExitDisconnectsWithoutWakingTheProgram) {
  const auto listener = listen(anywhere);
  const CommunicationId ours = establish(1);
  connector.before_exit();  // It must return though this thread holds the lock.
  ASSERT_TRUE(eventually([&] { return port.sent.starts_with("DREQ"); }));
  receive({port.last.transaction, CommunicationId{1}, ours, wire::DisconnectReply{}});
  EXPECT_THAT(program.events, testing::IsEmpty());
  program.sessions.back()->disconnect();
  EXPECT_THAT(program.events, testing::ElementsAre(RDMA_CM_EVENT_DISCONNECTED));
}

}  // namespace
}  // namespace farwire::cm
