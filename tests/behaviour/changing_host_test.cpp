// Interfaces that change, and processes that change their user.

#include <arpa/inet.h>
#include <sched.h>
#include <sys/un.h>

#include <cstring>

#include "harness/cm.hpp"
#include "harness/counters.hpp"
#include "harness/end.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

class ChangingHost : public testing::Test {
 protected:
  void SetUp() override {
    FARWIRE_ONLY("another device belongs to the first network namespace");
    SKIP_IF(getuid() != 0 || !may_unshare(CLONE_NEWNET), "only root can change a network");
  }

  // A namespace whose one link, `near`, leads nowhere.
  static void enter_network() {
    enter_empty_network();
    change_network("link add near index 7 type veth peer name far index 8");
    for (const std::string name : {"far", "near"}) {
      change_network("link set " + name + " addrgenmode none up");
    }
    change_network("address add 192.0.2.5/24 dev near");
  }

  static std::string gid_text(ibv_context* context, int index) {
    ibv_gid gid{};
    check(ibv_query_gid(context, port_number, index, &gid));
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET6, &gid, text.data(), text.size());
  }

  static int gid_index_of(ibv_context* context, const std::string& ipv4) {
    for (int index = 0; index < port_attributes(context).gid_tbl_len; ++index) {
      if (gid_text(context, index) == "::ffff:" + ipv4) return index;
    }
    return -1;
  }
};

TEST_F(ChangingHost, ANamedInterfaceGivesThePortItsStateAndMtu) {
  run([] {
    enter_network();
    setenv("FARWIRE_INTERFACE", "near", 1);
    const Node node;
    change_network("link set far down");
    await_port_event(node.context.get(), IBV_EVENT_PORT_ERR);
    EXPECT_EQ(port_attributes(node.context.get()).state, IBV_PORT_DOWN);
    change_network("link set far up");
    await_port_event(node.context.get(), IBV_EVENT_PORT_ACTIVE);
    EXPECT_EQ(port_attributes(node.context.get()).active_mtu, IBV_MTU_1024);
    change_network("link set near mtu 9000");
    EXPECT_EQ(port_attributes(node.context.get()).active_mtu, IBV_MTU_4096);
  });
}

TEST_F(ChangingHost, ADatagramMayBeAsLongAsTheMtuHasBecome) {
  IWARP_LACKS("UD");
  run([] {
    enter_network();
    const Node node({.type = IBV_QPT_UD});
    const Qp qp(node);
    qp.connect(qp.address());
    change_network("link set near mtu 9000");
    auto path = path_to(address_of(node.context.get()));
    const auto handle = own(ibv_create_ah(node.pd.get(), &path));
    qp.complete(Wr::send({node.buffer.sge(0, 4096)}).to(handle.get(), qp.get()->qp_num));
  });
}

TEST_F(ChangingHost, AnAddressKeepsItsGidIndexAsOthersComeAndGo) {
  run([] {
    enter_network();
    const Node node;
    ibv_context* context = node.context.get();
    change_network("address add 198.51.100.5/24 dev near");
    await_port_event(context, IBV_EVENT_GID_CHANGE);
    change_network("address add 203.0.113.5/24 dev near");
    const int gone = gid_index_of(context, "198.51.100.5");
    const int kept = gid_index_of(context, "203.0.113.5");
    ASSERT_GT(gone, 0);
    ASSERT_GT(kept, gone);
    change_network("address delete 198.51.100.5/24 dev near");
    EXPECT_EQ(gid_text(context, gone), "::");
    EXPECT_EQ(gid_text(context, kept), "::ffff:203.0.113.5");
    EXPECT_EQ(gid_text(context, gid_index), "::ffff:192.0.2.5");
  });
}

TEST_F(ChangingHost, LocalJobsOutliveAnInterfaceThatWasNotNamed) {
  SKIP_IF(variable("FARWIRE_WIRE", "auto") != "auto", "the network wires need their interface");
  run([] {
    enter_network();
    const Node node;
    const Qp first(node);
    const Qp second(node);
    const QpAddress told = second.address();
    change_network("link delete near");
    EXPECT_EQ(port_attributes(node.context.get()).state, IBV_PORT_ACTIVE);
    first.connect(told);
    second.connect(first.address());
    fill(node.buffer.bytes(0, page), 3);
    first.complete(Wr::write({node.buffer.sge(0, page)}, node.buffer.remote() + page));
    EXPECT_TRUE(holds(node.buffer.bytes(page, page), 3));
  });
}

TEST_F(ChangingHost, AListenerServesAnAddressThatComesLater) {
  run([] {
    enter_network();
    Process client(client_role([](const Cm&, Connection& connection, const Link& link) {
                     send_greeting(connection.qp, connection.buffer);
                     link.sync();
                   }),
                   Host::same);
    const Cm cm;
    const Id listener = cm.bind(Address("0.0.0.0"));
    check(rdma_listen(listener.get(), 0));
    change_network("address add 198.51.100.5/24 dev near");
    client.link().tell(Address("198.51.100.5").with_port(Address::local(listener.get()).port()));
    const Connection connection(cm.next_request());
    connection.accept(cm);
    client.link().sync();
    expect_greeting(connection.qp, connection.buffer);
    client.link().sync();
    client.join();
  });
}

class OtherUser : public testing::Test {
 protected:
  void SetUp() override {
    FARWIRE_ONLY("an adapter has no users");
    SKIP_IF(!may_become_nobody(), "only root can be two users");
  }

  // It ends without a leak check, which that user may be unable to run.
  static Role as_nobody(const Role& role) {
    return [role](const Link& link) {
      become_nobody();
      role(link);
      leave();
    };
  }
};

TEST_F(OtherUser, HasEveryOperationAndMapsNothing) {
  run(
      [](const Link& link) {
        const End end(link);
        use_region(end);
        EXPECT_EQ(shm_counter("write/operations"), 0U);
        end.sync();
      },
      as_nobody([](const Link& link) {
        const End end(link);
        offer_buffer(end);
        end.sync();
      }),
      Host::same);
}

TEST_F(OtherUser, ConnectsByRdmaCmInEitherDirection) {
  const Role client = client_role([](const Cm& cm, Connection& connection, const Link&) {
    send_greeting(connection.qp, connection.buffer);
    cm.expect(RDMA_CM_EVENT_DISCONNECTED);
  });
  const Role server = server_role([](const Cm& cm, Connection& connection, const Link&) {
    expect_greeting(connection.qp, connection.buffer);
    check(rdma_disconnect(connection.id.get()));
    cm.expect(RDMA_CM_EVENT_DISCONNECTED);
  });
  run(server, as_nobody(client), Host::same);
  run(client, as_nobody(server), Host::same);
}

TEST_F(OtherUser, CannotWriteThroughAQpThatIsConnectedElsewhere) {
  IWARP_LACKS("connections without rdma_cm");
  run(
      [](const Link& link) {
        const Node node;
        const Qp qp(node);
        qp.connect(qp.address());
        link.exchange(Introduction{qp.address(), node.buffer.remote()});
        link.sync();
        EXPECT_TRUE(is_zero(node.buffer.bytes()));
      },
      as_nobody([](const Link& link) {
        const Node node(impatient);
        const Qp qp(node);
        const auto other = link.exchange(Introduction{qp.address(), node.buffer.remote()});
        qp.connect(other.qp);
        fill(node.buffer.bytes(), 1);
        EXPECT_EQ(qp.perform(Wr::write({node.buffer.sge(0, 8)}, other.buffer)),
                  IBV_WC_RETRY_EXC_ERR);
        link.sync();
      }),
      Host::same);
}

TEST_F(OtherUser, CannotDrawAListenersClientsByTakingANarrowerName) {
  SKIP_IF(on_iwarp(), "its ports are TCP's");
  run([] {
    Process squatter(as_nobody([](const Link& link) {
                       const auto address = link.hear<Address>();
                       const std::string name = "farwire/port/106/" +
                                                std::to_string(address.port()) + "/" +
                                                address.host();
                       sockaddr_un place{.sun_family = AF_UNIX};
                       name.copy(&place.sun_path[1], name.size());
                       const int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
                       check(bind(fd, reinterpret_cast<sockaddr*>(&place),
                                  offsetof(sockaddr_un, sun_path) + 1 + name.size()));
                       check(listen(fd, 1));
                       link.sync();
                       link.sync();
                     }),
                     Host::same);
    const Cm servers;
    const Cm clients;
    const Id listener = servers.bind(Address("0.0.0.0"));
    check(rdma_listen(listener.get(), 0));
    const auto address = Address::of_host().with_port(Address::local(listener.get()).port());
    squatter.link().tell(address);
    squatter.link().sync();
    const Connection client(clients.resolve(address));
    auto offer = parameters();
    check(rdma_connect(client.id.get(), &offer));
    EXPECT_NE(servers.next_request(), nullptr);
    squatter.link().sync();
    squatter.join();
  });
}

TEST_F(OtherUser, IsOutOfReachOfSharedMemoryAlone) {
  run([] {
    setenv("FARWIRE_WIRE", "shm", 1);
    Process other(as_nobody([](const Link& link) {
                    const End end(link);
                    end.sync();
                    EXPECT_TRUE(is_zero(end.buffer.bytes()));
                  }),
                  Host::same);
    // It would wait for ever, so the failure is no timeout.
    const End end(other.link(), {.timeout = 0});
    fill(end.buffer.bytes(), 1);
    EXPECT_EQ(end.qp.perform(Wr::write({end.buffer.sge(0, 8)}, end.remote)), IBV_WC_RETRY_EXC_ERR);
    end.sync();
    other.join();
  });
}

TEST_F(OtherUser, AProcessMayDropRootBeforeOrAfterItConnects) {
  for (const bool is_connected : {false, true}) {
    run(
        [](const Link& link) {
          const Node node;
          link.sync();
          const End end(link);
          end.sync();
          use_region(end);
          end.sync();
        },
        [&](const Link& link) {
          const Node node;
          const Qp holds_a_slot(node);
          if (!is_connected) become_nobody();
          link.sync();
          const End end(link);
          if (is_connected) become_nobody();
          end.sync();
          offer_buffer(end);
          end.sync();
          leave();
        },
        Host::same);
  }
}

}  // namespace
}  // namespace behaviour
