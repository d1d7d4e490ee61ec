// rdma_cm: addresses, ports and options.

#include <sched.h>

#include <array>

#include "harness/cm.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

int bind_error(const Id& id, Address address) {
  return error_of(rdma_bind_addr(id.get(), address.get()));
}

template <class T>
int set_option(const Id& id, int name, T value) {
  return error_of(rdma_set_option(id.get(), RDMA_OPTION_ID, name, &value, sizeof value));
}

Owned<rdma_addrinfo> look_up(const char* node, const char* service, rdma_addrinfo hints) {
  rdma_addrinfo* found = nullptr;
  check(rdma_getaddrinfo(node, service, &hints, &found));
  return own(found);
}

// The client reaches a listener on `listen` through `target`, and finds itself at `local`.
struct Approach {
  Address listen;
  Address target;
  Address local;
  bool names_source = false;
  Host server = Host::other;
};

void expect_addresses_agree(Approach way) {
  run(
      [&](const Link& link) {
        const Cm cm;
        const auto server = way.target.with_port(link.hear<Address>().port());
        const Connection client(
            cm.resolve(server, RDMA_PS_TCP, way.names_source ? way.local.get() : nullptr));
        client.connect(cm);
        rdma_cm_id* id = client.id.get();
        EXPECT_EQ(Address::peer(id).text(), server.text());
        EXPECT_EQ(Address::local(id).host(), way.local.host());
        EXPECT_EQ(ntohs(rdma_get_dst_port(id)), server.port());
        EXPECT_EQ(ntohs(rdma_get_src_port(id)), Address::local(id).port());
        EXPECT_EQ(link.exchange(Address::peer(id)).text(), Address::local(id).text());
        send_greeting(client.qp, client.buffer);
        link.sync();
      },
      [&](const Link& link) {
        const Cm cm;
        const Id listener = cm.listen(link, way.listen);
        const Connection server(cm.next_request());
        server.accept(cm);
        rdma_cm_id* id = server.id.get();
        EXPECT_EQ(link.exchange(Address::peer(id)).text(), Address::local(id).text());
        expect_greeting(server.qp, server.buffer);
        link.sync();
      },
      way.server);
}

TEST(CmAddress, Ipv4WorksWithABoundOrAWildcardListener) {
  const auto server = Address::of_other_host();
  expect_addresses_agree({server, server, Address::of_host()});
  expect_addresses_agree({Address("0.0.0.0"), server, Address::of_host(), true});
}

TEST(CmAddress, Ipv6WorksWithABoundOrAWildcardListener) {
  SKIP_IF(!has_ipv6(), "this host has no IPv6");
  const auto server = Address::of_other_host(AF_INET6);
  expect_addresses_agree({server, server, Address::of_host(AF_INET6)});
  expect_addresses_agree({Address("::"), server, Address::of_host(AF_INET6)});
}

TEST(CmAddress, AnIpv6WildcardListenerTakesIpv4Too) {
  SKIP_IF(!has_ipv6(), "this host has no IPv6");
  expect_addresses_agree({Address("::"), Address::of_other_host(), Address::of_host()});
}

TEST(CmAddress, LoopbackWorks) {
  SKIP_ON_RXE("has no GID for the loopback interface");
  const Address ipv4("127.0.0.1");
  const Address ipv6("::1");
  expect_addresses_agree({ipv4, ipv4, ipv4, false, Host::same});
  expect_addresses_agree({Address("0.0.0.0"), ipv4, ipv4, false, Host::same});
  if (has_ipv6()) expect_addresses_agree({ipv6, ipv6, ipv6, false, Host::same});
}

TEST(CmAddress, AGivenSourceIsKept) {
  SKIP_ON_RXE("has no GID for the loopback interface");
  expect_addresses_agree(
      {Address("0.0.0.0"), Address("127.0.0.1"), Address::of_host(), true, Host::same});
}

TEST(CmAddress, AWildcardListenerIsReachedThroughEitherOfTwoInterfaces) {
  SKIP_IF(!has_two_hosts(), "it needs two hosts with two links between them");
  const Address any("0.0.0.0");
  const std::array clients{Address("192.0.2.1"), Address("198.51.100.1")};
  const std::array servers{Address("192.0.2.2"), Address("198.51.100.2")};
  for (const size_t link : {0, 1}) {
    expect_addresses_agree({any, servers.at(link), clients.at(link)});
    for (const auto& source : clients)
      expect_addresses_agree({any, servers.at(link), source, true});
  }
}

// uDAPL binds to port 0, and its dtest then listens on 0xb0c0.
TEST(CmAddress, PortZeroDoesNotFavourRoundNumbers) {
  run([] {
    int round_ones = 0;
    for (int n = 0; n < 8; ++n) {
      Process binder(
          [](const Link& link) {
            const Cm cm;
            const Id id = cm.bind(Address::of_host());
            link.tell(ntohs(rdma_get_src_port(id.get())));
          },
          Host::same);
      round_ones += binder.link().hear<uint16_t>() % 32 == 0 ? 1 : 0;
      binder.join();
    }
    EXPECT_LT(round_ones, 8);
  });
}

TEST(CmAddress, BindingToTheInterfaceFindsTheDevice) {
  run([] {
    const Cm cm;
    const Id id = cm.bind(Address::of_host());
    EXPECT_EQ(ibv_get_device_name(check(id->verbs)->device), device_name());
    EXPECT_EQ(id->port_num, port_number);
    EXPECT_NE(Address::local(id.get()).port(), 0);
    EXPECT_EQ(cm.bind(Address("0.0.0.0"))->verbs, nullptr);

    int count = 0;
    ibv_context** devices = check(rdma_get_devices(&count));
    EXPECT_EQ(count, device_count());
    EXPECT_EQ(devices[0], id->verbs);
    rdma_free_devices(devices);
  });
}

TEST(CmAddress, BindingToLoopbackFindsTheDeviceOnlyIfThereIsNoOtherAddress) {
  FARWIRE_ONLY("libfabric needs it, and no standard says so");
  run([] {
    const Cm cm;
    EXPECT_EQ(cm.bind(Address("127.0.0.1"))->verbs != nullptr,
              Address::of_host().host() == "127.0.0.1");
  });
}

TEST(CmAddress, AnAddressOfAnotherHostCannotBeBound) {
  run([] {
    const Cm cm;
    const int error = bind_error(cm.make_id(), Address("203.0.113.1"));
    EXPECT_TRUE(error == EADDRNOTAVAIL || error == ENODEV) << error;
  });
}

TEST(CmAddress, AnAddressWithNoRouteIsAnError) {
  SKIP_IF(!may_unshare(CLONE_NEWNET), "this user may not make a network namespace");
  run([] {
    enter_empty_network();
    const Cm cm;
    const Id id = cm.make_id();
    if (rdma_resolve_addr(id.get(), nullptr, Address("203.0.113.1").get(), 100) == 0) {
      EXPECT_LT(cm.expect(RDMA_CM_EVENT_ADDR_ERROR).status, 0);
    }
    EXPECT_EQ(id->verbs, nullptr);
  });
}

TEST(CmPort, BelongsToOneProcessUntilItDies) {
  run([] {
    Process owner(
        [](const Link& link) {
          const Cm cm;
          const Id listener = cm.listen(link);
          await_death();
        },
        Host::same);
    const auto taken = owner.link().hear<Address>();
    const Cm cm;
    EXPECT_EQ(bind_error(cm.make_id(), taken), EADDRINUSE);
    const int overlap = bind_error(cm.make_id(), Address("0.0.0.0").with_port(taken.port()));
    EXPECT_TRUE(overlap == EADDRINUSE || overlap == EADDRNOTAVAIL)
        << overlap;  // Linux: the latter.
    EXPECT_EQ(bind_error(cm.make_id(RDMA_PS_UDP), taken), on_iwarp() ? EOPNOTSUPP : 0)
        << "another port space";
    owner.kill();
    EXPECT_EQ(bind_error(cm.make_id(), taken), 0);
  });
}

TEST(CmPort, IsFreedWithItsId) {
  run([] {
    const Cm cm;
    Id first = cm.bind(Address::of_host());
    const auto address = Address::local(first.get());
    EXPECT_EQ(bind_error(first, Address::of_host()), EINVAL) << "bound twice";
    EXPECT_EQ(bind_error(cm.make_id(), address), EADDRINUSE);
    first.reset();
    EXPECT_EQ(bind_error(cm.make_id(), address), 0);
  });
}

TEST(CmPort, DoesNotClashWithAnotherNetworkNamespace) {
  SKIP_IF(!may_unshare(CLONE_NEWNET), "this user may not make a network namespace");
  run(
      [](const Link& link) {
        const Cm cm;
        const Id listener = cm.listen(link, Address("0.0.0.0"));
        link.sync();
      },
      [](const Link& link) {
        enter_empty_network();
        const Cm cm;
        const Id id = cm.make_id();
        EXPECT_EQ(bind_error(id, link.hear<Address>()), 0);
        EXPECT_EQ(rdma_listen(id.get(), 1), 0);
        link.sync();
      });
}

TEST(CmPort, TwoHostsListenOnTheSameOneAndConnectToEachOther) {
  SKIP_IF(!has_two_hosts(), "it needs two hosts");
  const Role role = [](const Link& link) {
    const Cm servers;
    const Cm clients;
    const auto self = Address::of_host().with_port(7471);
    const Id listener = servers.listen(link, self);
    const auto other = link.hear<Address>();
    const Connection client(clients.resolve(other));
    auto offer = parameters();
    check(rdma_connect(client.id.get(), &offer));
    const Connection server(servers.next_request());
    check(rdma_accept(server.id.get(), &offer));
    clients.expect(RDMA_CM_EVENT_ESTABLISHED);
    servers.expect(RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_NE(other.host(), self.host());
    EXPECT_EQ(Address::local(server.id.get()).text(), self.text());
    EXPECT_EQ(Address::peer(server.id.get()).host(), other.host());

    server.qp.post_receive({server.buffer.sge()});
    link.sync();
    send_greeting(client.qp, client.buffer);
    EXPECT_TRUE(holds(server.buffer.bytes(0, next_success(server.cq.get()).byte_len), 7));
    link.sync();
  };
  run(role, role);
}

TEST(CmOption, ReuseAddrSharesAPortUntilOneListens) {
  run([] {
    const Cm cm;
    const std::array ids{cm.make_id(), cm.make_id()};
    for (const auto& id : ids) check(set_option(id, RDMA_OPTION_ID_REUSEADDR, 1));
    check(bind_error(ids[0], Address::of_host()));
    EXPECT_EQ(bind_error(ids[1], Address::local(ids[0].get())), 0);
    // By TCP's rule, only a listener is in a listener's way.
    if (on_iwarp()) check(rdma_listen(ids[0].get(), 1));
    EXPECT_EQ(error_of(rdma_listen(ids[1].get(), 1)), EADDRINUSE);
  });
}

TEST(CmOption, AfOnlyLetsBothWildcardsListenOnOnePort) {
  SKIP_IF(!has_ipv6(), "this host has no IPv6");
  run([] {
    const Cm cm;
    const Id ipv6 = cm.make_id();
    const Id ipv4 = cm.make_id();
    check(set_option(ipv6, RDMA_OPTION_ID_AFONLY, 1));
    check(set_option(ipv4, RDMA_OPTION_ID_AFONLY, 1));
    check(bind_error(ipv6, Address("::")));
    check(rdma_listen(ipv6.get(), 1));
    EXPECT_EQ(bind_error(ipv4, Address("0.0.0.0").with_port(Address::local(ipv6.get()).port())), 0);
    EXPECT_EQ(rdma_listen(ipv4.get(), 1), 0);
  });
}

TEST(CmOption, AWrongNameOrSizeIsRefused) {
  run([] {
    const Cm cm;
    const Id id = cm.make_id();
    EXPECT_EQ(set_option<uint8_t>(id, RDMA_OPTION_ID_TOS, 32), 0);
    EXPECT_EQ(set_option<uint32_t>(id, RDMA_OPTION_ID_TOS, 32), EINVAL);
    EXPECT_EQ(set_option(id, 99, 1), ENOSYS);
  });
}

TEST(CmOption, AckTimeoutReachesTheQp) {
  run(
      [](const Link& link) {
        const Cm cm;
        const Connection client(cm.resolve(link.hear<Address>()));
        check(set_option<uint8_t>(client.id, RDMA_OPTION_ID_ACK_TIMEOUT, 21));
        client.connect(cm);
        link.sync();
        EXPECT_EQ(client.qp.query().timeout, 21);
        link.sync();
      },
      server_role([](const Cm&, Connection&, const Link& link) { link.sync(); }));
}

TEST(CmOption, TheDefaultAckTimeoutIsLinuxs) {
  FARWIRE_ONLY("Linux's own depends on its release");
  IWARP_LACKS("ACK timeout");
  const auto side = [](const Cm&, Connection& connection, const Link& link) {
    EXPECT_EQ(connection.qp.query().timeout, 19);
    link.sync();
  };
  run(client_role(side), server_role(side));
}

TEST(CmAddrinfo, GivesADestinationOrAPassiveSource) {
  run([] {
    const auto host = Address::of_host();
    const auto active = look_up(host.host().c_str(), "7471", {.ai_port_space = RDMA_PS_TCP});
    EXPECT_EQ(Address(check(active->ai_dst_addr)).text(), host.with_port(7471).text());
    EXPECT_EQ(active->ai_family, AF_INET);
    EXPECT_EQ(active->ai_qp_type, IBV_QPT_RC);

    const auto passive = look_up(
        nullptr, "7471", {.ai_flags = RAI_PASSIVE, .ai_family = AF_INET, .ai_qp_type = IBV_QPT_UD});
    EXPECT_EQ(Address(check(passive->ai_src_addr)).text(), "0.0.0.0 port 7471");
    EXPECT_EQ(passive->ai_dst_len, 0U);
    EXPECT_EQ(passive->ai_port_space, RDMA_PS_UDP);
  });
}

TEST(CmAddrinfo, NeedsNoServiceOrTakesAddressesFromTheHints) {
  run([] {
    const auto bare = look_up("::1", nullptr, {.ai_flags = RAI_NUMERICHOST});
    EXPECT_EQ(Address(check(bare->ai_dst_addr)).text(), "::1 port 0");

    auto target = Address::of_host().with_port(9);
    const auto hinted = look_up(
        nullptr, nullptr,
        {.ai_family = AF_INET, .ai_dst_len = sizeof(sockaddr_in), .ai_dst_addr = target.get()});
    EXPECT_EQ(Address(check(hinted->ai_dst_addr)).text(), target.text());
  });
}

TEST(CmAddrinfo, RefusesNonsense) {
  run([] {
    rdma_addrinfo* found = nullptr;
    const rdma_addrinfo numeric{.ai_flags = RAI_NUMERICHOST};
    EXPECT_NE(rdma_getaddrinfo("not a number", "1", &numeric, &found), 0);
    EXPECT_NE(rdma_getaddrinfo(nullptr, nullptr, nullptr, &found), 0);
  });
}

}  // namespace
}  // namespace behaviour
