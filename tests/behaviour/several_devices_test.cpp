// A process with more than one device.

#include <deque>
#include <set>

#include "harness/cm.hpp"
#include "harness/end.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

// Nodes that are made from now on use this device.
void choose_device(int index) {
  setenv("BEHAVIOUR_DEVICE", ("farwire" + std::to_string(index)).c_str(), 1);
}

void use_both_links() {
  unsetenv("FARWIRE_DEVICES");
  setenv("FARWIRE_INTERFACE", "fwtest-7x,fwtest-9y", 1);
}

TEST(SeveralDevices, EachHasItsOwnNameGuidAndContextInRdmaCm) {
  FARWIRE_ONLY("the option is farwire's");
  run([] {
    setenv("FARWIRE_DEVICES", "16", 1);
    int count = 0;
    ibv_device** listed = check(ibv_get_device_list(&count));
    ASSERT_EQ(count, 16);
    std::set<uint64_t> guids;
    for (int index = 0; index < count; ++index) guids.insert(ibv_get_device_guid(listed[index]));
    EXPECT_EQ(guids.size(), 16U);

    ibv_context** opened = check(rdma_get_devices(&count));
    ASSERT_EQ(count, 16);
    for (int index = 0; index < count; ++index) {
      EXPECT_EQ(opened[index]->device, listed[index]);
      EXPECT_EQ(ibv_get_device_name(listed[index]), "farwire" + std::to_string(index));
      EXPECT_EQ(device_attributes(opened[index]).node_guid, ibv_get_device_guid(listed[index]));
    }
    rdma_free_devices(opened);
    ibv_free_device_list(listed);
  });
}

TEST(SeveralDevices, ReachEachOtherWithinAProcessAndShareNoKeys) {
  FARWIRE_ONLY("the option is farwire's");
  IWARP_LACKS("connections without rdma_cm");
  run([] {
    setenv("FARWIRE_DEVICES", "3", 1);
    choose_device(1);
    const Node one;
    choose_device(2);
    const Node two;
    const Qp from(one);
    const Qp to(two);
    join(from, to);
    fill(one.buffer.bytes(), 5);
    from.complete(Wr::write({one.buffer.sge()}, two.buffer.remote()));
    EXPECT_TRUE(holds(two.buffer.bytes(), 5));
    EXPECT_EQ(from.perform(Wr::write({one.buffer.sge(0, 8)}, one.buffer.remote())),
              IBV_WC_REM_ACCESS_ERR);
  });
}

TEST(SeveralDevices, OneGoesOnWhenTheOthersLinkGoesDown) {
  SKIP_IF(!has_two_hosts(), "it needs two hosts with two links between them");
  struct Rail {
    explicit Rail(Id id) : connection(std::move(id)) {}
    Connection connection;
    Remote remote{};
  };
  static constexpr std::array servers{"192.0.2.2", "198.51.100.2"};
  const auto write_and_check = [](const Rail& rail, size_t seed) {
    const auto& [pd, cq, buffer, id, qp] = rail.connection;
    fill(buffer.bytes(0, page), seed);
    qp.complete(Wr::write({buffer.sge(0, page)}, rail.remote));
    qp.complete(Wr::read({buffer.sge(page, page)}, rail.remote));
    EXPECT_TRUE(holds(buffer.bytes(page, page), seed));
  };
  run(
      [&](const Link& link) {
        use_both_links();
        const Cm cm;
        const uint16_t port = link.hear<Address>().port();
        std::deque<Rail> rails;
        for (size_t index = 0; index < servers.size(); ++index) {
          Rail& rail = rails.emplace_back(cm.resolve(Address(servers.at(index)).with_port(port)));
          EXPECT_EQ(rail.connection.id->verbs->device->name, "farwire" + std::to_string(index));
          rail.connection.connect(cm);
          rail.remote = link.hear<Remote>();
        }
        {
          const Thread other([&] {
            for (size_t seed = 0; seed < 200; ++seed) write_and_check(rails[1], seed);
          });
          for (size_t seed = 200; seed < 400; ++seed) write_and_check(rails[0], seed);
        }

        ibv_context* second = rails[1].connection.id->verbs;
        change_network("link set fwtest-9y down");
        await_port_event(second, IBV_EVENT_PORT_ERR);
        EXPECT_EQ(port_attributes(second).state, IBV_PORT_DOWN);
        EXPECT_EQ(port_attributes(rails[0].connection.id->verbs).state, IBV_PORT_ACTIVE);
        for (size_t seed = 0; seed < 100; ++seed) write_and_check(rails[0], seed);

        change_network("link set fwtest-9y up");
        await_port_event(second, IBV_EVENT_PORT_ACTIVE);
        write_and_check(rails[1], 7);
        link.sync();
      },
      [](const Link& link) {
        use_both_links();
        const Cm cm;
        const Id listener = cm.listen(link, Address("0.0.0.0"));
        std::deque<Connection> connections;
        for (size_t index = 0; index < servers.size(); ++index) {
          const Connection& connection = connections.emplace_back(cm.next_request());
          EXPECT_EQ(connection.id->verbs->device->name, "farwire" + std::to_string(index));
          connection.accept(cm);
          link.tell(connection.buffer.remote());
        }
        link.sync();
      });
}

TEST(SeveralDevices, AnIdOnTheSecondConnectsWithinTheHost) {
  SKIP_IF(!has_two_hosts(), "it needs a host with two links");
  run(
      [](const Link& link) {
        use_both_links();
        client_role([](const Cm&, Connection& connection, const Link&) {
          EXPECT_STREQ(connection.id->verbs->device->name, "farwire1");
          send_greeting(connection.qp, connection.buffer);
          check(rdma_disconnect(connection.id.get()));
        })(link);
      },
      [](const Link& link) {
        use_both_links();
        const Cm cm;
        const Id listener = cm.listen(link, Address("198.51.100.1"));
        const Connection connection(cm.next_request());
        connection.accept(cm);
        link.sync();
        expect_greeting(connection.qp, connection.buffer);
        cm.expect(RDMA_CM_EVENT_DISCONNECTED);
      },
      Host::same);
}

}  // namespace
}  // namespace behaviour
