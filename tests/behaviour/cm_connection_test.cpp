// rdma_cm: making, refusing and ending connections.

#include <rdma/rdma_verbs.h>

#include "harness/cm.hpp"

namespace behaviour {
namespace {

// Reasons in a REJ message: InfiniBand Architecture Specification, volume 1, 12.6.7.2. iWARP gives
// an errno instead.
int invalid_service_id() { return on_iwarp() ? -ECONNREFUSED : 8; }
int consumer_reject() { return on_iwarp() ? -ECONNREFUSED : 28; }

// iWARP's handshake does not tell it.
void expect_peers_qp_number(const Link& link, const Connection& end, uint32_t told) {
  const uint32_t number = link.exchange(end.id->qp->qp_num);
  EXPECT_TRUE(on_iwarp() || told == number) << told << " instead of " << number;
}

void start_connecting(const Id& id, rdma_conn_param offer = parameters()) {
  check(rdma_connect(id.get(), &offer));
}

TEST(CmConnect, PrivateDataAndDepthsReachTheOtherEnd) {
  const std::string request(56, 'q');
  const std::string reply(196, 'r');
  run(
      [&](const Link& link) {
        const Cm cm;
        const Connection client(cm.resolve(link.hear<Address>()));
        auto offer = parameters(request);
        offer.responder_resources = 2;
        offer.initiator_depth = 8;
        start_connecting(client.id, offer);
        const auto event = cm.expect(RDMA_CM_EVENT_ESTABLISHED);
        EXPECT_EQ(event.id, client.id.get());
        EXPECT_EQ(event.private_data, reply);
        const auto attributes = client.qp.query();
        EXPECT_EQ(attributes.qp_state, IBV_QPS_RTS);
        EXPECT_EQ(attributes.max_rd_atomic, 8);
        expect_peers_qp_number(link, client, attributes.dest_qp_num);
      },
      [&](const Link& link) {
        Cm cm;
        const Id listener = cm.listen(link);
        listener->context = &cm;
        const auto event = cm.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        const Connection server(own(event.id));
        EXPECT_EQ(event.listen_id, listener.get());
        EXPECT_EQ(event.id->context, &cm);
        EXPECT_EQ(event.private_data, request);
        EXPECT_EQ(event.param.conn.responder_resources, 8);
        EXPECT_EQ(event.param.conn.initiator_depth, 2);
        auto offer = parameters(reply);
        offer.responder_resources = 8;
        offer.initiator_depth = 2;
        server.accept(cm, offer);
        expect_peers_qp_number(link, server, event.param.conn.qp_num);
      });
}

TEST(CmConnect, TheQpAllowsEveryOperationAndTheServerMaySpeakFirst) {
  run(server_role([](const Cm&, Connection& server, const Link& link) {
        send_greeting(server.qp, server.buffer);
        const auto remote = link.hear<Remote>();
        server.qp.complete(Wr::write({server.buffer.sge(0, 100)}, remote + page));
        server.qp.complete(Wr::fetch_add(server.buffer.sge(page, 8), remote + 2 * page, 1));
        server.qp.complete(Wr::read({server.buffer.sge(page, 100)}, remote + page));
        EXPECT_TRUE(holds(server.buffer.bytes(page, 100), 7));
        link.sync();
      }),
      client_role([](const Cm&, Connection& client, const Link& link) {
        expect_greeting(client.qp, client.buffer);
        link.tell(client.buffer.remote());
        link.sync();
      }));
}

TEST(CmConnect, ParametersMayBeAbsentOrExcessive) {
  for (const bool absent : {true, false}) {
    rdma_conn_param excessive{.responder_resources = RDMA_MAX_RESP_RES,
                              .initiator_depth = RDMA_MAX_INIT_DEPTH,
                              .retry_count = 15,
                              .rnr_retry_count = 255};
    run(
        [&](const Link& link) {
          const Cm cm;
          const Connection client(cm.resolve(link.hear<Address>()));
          check(rdma_connect(client.id.get(), absent ? nullptr : &excessive));
          cm.expect(RDMA_CM_EVENT_ESTABLISHED);
          EXPECT_EQ(client.qp.query().retry_cnt, 7);
          EXPECT_EQ(client.qp.query().max_rd_atomic,
                    device_attributes(client.id->verbs).max_qp_init_rd_atom);
          link.sync();
        },
        [](const Link& link) {
          const Cm cm;
          const Id listener = cm.listen(link);
          const Connection server(cm.next_request());
          check(rdma_accept(server.id.get(), nullptr));
          cm.expect(RDMA_CM_EVENT_ESTABLISHED);
          link.sync();
        });
  }
}

TEST(CmConnect, TheServersRnrCountGovernsTheClientsSends) {
  IWARP_LACKS("RNR retries");
  run(client_role([](const Cm&, Connection& client, const Link& link) {
        EXPECT_EQ(client.qp.perform(Wr::send({})), IBV_WC_RNR_RETRY_EXC_ERR);
        link.sync();
      }),
      [](const Link& link) {
        const Cm cm;
        const Id listener = cm.listen(link);
        const Connection server(cm.next_request());
        auto offer = parameters();
        offer.rnr_retry_count = 0;
        server.accept(cm, offer);
        EXPECT_EQ(server.qp.query().rnr_retry, 7);
        link.sync();
        link.sync();
      });
}

TEST(CmConnect, CallsOutOfOrderOrWithTooMuchDataAreRefused) {
  run([] {
    const Cm cm;
    const Id idle = cm.make_id();
    auto init = small_qp();

    if (on_farwire()) {  // The system's library crashes on an id with no device.
      EXPECT_EQ(error_of(rdma_resolve_route(idle.get(), 100)), EINVAL);
      EXPECT_EQ(error_of(rdma_create_qp(idle.get(), nullptr, &init)), EINVAL);
    }
    EXPECT_EQ(error_of(rdma_reject(idle.get(), nullptr, 0)), EINVAL);

    const Id bound = cm.bind(Address::of_host());
    auto offer = parameters();
    EXPECT_EQ(error_of(rdma_connect(bound.get(), &offer)), EINVAL);
    EXPECT_EQ(error_of(rdma_accept(bound.get(), &offer)), EINVAL);
    EXPECT_EQ(error_of(rdma_disconnect(bound.get())), EINVAL);

    const Connection client(cm.resolve(Address::local(bound.get())));
    const std::string too_long(57, 'x');
    offer = parameters(too_long);
    EXPECT_EQ(error_of(rdma_listen(client.id.get(), 1)), EINVAL);
    if (on_iwarp()) return;  // MPA has room for all that rdma_cm can count.
    EXPECT_EQ(error_of(rdma_connect(client.id.get(), &offer)), EINVAL);
  });
}

TEST(CmConnect, APortWithNoListenerRejects) {
  run([] {
    const Cm cm;
    const Id silent = cm.bind(Address::of_host());
    const auto unused = Address::local(cm.bind(Address::of_host()).get());
    for (const auto& address : {Address::local(silent.get()), unused}) {
      const Connection client(cm.resolve(address));
      start_connecting(client.id);
      EXPECT_EQ(cm.expect(RDMA_CM_EVENT_REJECTED).status, invalid_service_id());
    }
  });
}

TEST(CmConnect, ARequestWaitsBrieflyForItsListener) {
  SKIP_IF(variable("FARWIRE_POLL_POLICY", "") == "off", "this wait is one of the timing guesses");
  FARWIRE_ONLY("qperf and perftest need it because its connections are instant");
  run([] {
    const Cm servers;
    const Cm clients;
    const Id listener = servers.bind(Address::of_host());
    const Connection client(clients.resolve(Address::local(listener.get())));
    start_connecting(client.id);
    check(rdma_listen(listener.get(), 1));
    EXPECT_EQ(servers.next_request()->verbs, listener->verbs);
  });
}

TEST(CmReject, CarriesPrivateDataAndLeavesTheListener) {
  const std::string reason(148, 'n');
  run(
      [&](const Link& link) {
        const Cm cm;
        const auto server = link.hear<Address>();
        for (int attempt = 0; attempt < 2; ++attempt) {
          const Connection client(cm.resolve(server));
          start_connecting(client.id);
          const auto event = cm.expect(RDMA_CM_EVENT_REJECTED);
          EXPECT_EQ(event.status, consumer_reject());
          EXPECT_EQ(event.private_data, reason);
        }
      },
      [&](const Link& link) {
        const Cm cm;
        const Id listener = cm.listen(link);
        for (int attempt = 0; attempt < 2; ++attempt) {
          check(rdma_reject(cm.next_request().get(), reason.data(), reason.size()));
        }
      });
}

TEST(CmDisconnect, TellsBothEndsAndFlushesEachAtItsOwnCall) {
  const CmSide first = [](const Cm& cm, Connection& end, const Link& link) {
    end.qp.post_receive({});
    check(rdma_disconnect(end.id.get()));
    EXPECT_EQ(next_completion(end.cq.get()).status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(cm.expect(RDMA_CM_EVENT_DISCONNECTED).id, end.id.get());
    link.sync();
  };
  const CmSide second = [](const Cm& cm, Connection& end, const Link& link) {
    end.qp.post_receive({});
    cm.expect(RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(end.qp.state(), on_iwarp() ? IBV_QPS_ERR : IBV_QPS_RTS);
    check(rdma_disconnect(end.id.get()));
    EXPECT_EQ(next_completion(end.cq.get()).status, IBV_WC_WR_FLUSH_ERR);
    link.sync();
  };
  run(client_role(first), server_role(second));
  run(server_role(first), client_role(second));
}

TEST(CmDisconnect, BothEndsAtOnceEachGetOneEvent) {
  const CmSide side = [](const Cm& cm, Connection& end, const Link& link) {
    check(rdma_disconnect(end.id.get()));
    cm.expect(RDMA_CM_EVENT_DISCONNECTED);
    link.sync();
    EXPECT_TRUE(!cm.has_event() || cm.next().event == RDMA_CM_EVENT_TIMEWAIT_EXIT);
  };
  run(client_role(side), server_role(side));
}

TEST(CmDisconnect, DoesNotOvertakeACompletedSend) {
  run(client_role([](const Cm&, Connection& client, const Link& link) {
        link.sync();
        client.qp.post(Wr::send({client.buffer.sge(0, 8)}));
        next_success(client.cq.get());
        check(rdma_disconnect(client.id.get()));
      }),
      server_role([](const Cm& cm, Connection& server, const Link& link) {
        server.qp.post_receive({server.buffer.sge()});
        link.sync();
        cm.expect(RDMA_CM_EVENT_DISCONNECTED);
        check(rdma_disconnect(server.id.get()));
        EXPECT_EQ(next_success(server.cq.get()).byte_len, 8U);
      }));
}

// A QP that the caller makes and moves through its states, as UCX does.
struct OwnQp {
  explicit OwnQp(rdma_cm_id* cm_id)
      : id(cm_id),
        pd(own(ibv_alloc_pd(id->verbs))),
        cq(own(ibv_create_cq(id->verbs, 8, nullptr, nullptr, 0))),
        buffer(pd.get(), page) {
    auto init = small_qp(IBV_QPT_RC, cq.get());
    qp = own(ibv_create_qp(pd.get(), &init));
    offer.qp_num = qp->qp_num;
  }
  void bring_up() const {
    for (const auto state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      Transition step{{.qp_state = state}, 0};
      check(rdma_init_qp_attr(id, &step.attributes, &step.mask));
      check(Qp(qp.get()).try_modify(step));
    }
  }

  rdma_cm_id* id;
  Owned<ibv_pd> pd;
  Owned<ibv_cq> cq;
  Region buffer;
  Owned<ibv_qp> qp;
  rdma_conn_param offer = parameters("hello");
};

TEST(CmConnect, TheCallerMayManageTheQp) {
  run(
      [](const Link& link) {
        const Cm cm;
        const Id id = cm.resolve(link.hear<Address>());
        const OwnQp client(id.get());
        start_connecting(id, client.offer);
        EXPECT_TRUE(cm.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).private_data.starts_with("hello"));
        client.bring_up();
        check(rdma_establish(id.get()));
        send_greeting(Qp(client.qp.get()), client.buffer);
        link.sync();
      },
      [](const Link& link) {
        const Cm cm;
        const Id listener = cm.listen(link);
        const Id id = cm.next_request();
        OwnQp server(id.get());
        server.bring_up();
        check(rdma_accept(id.get(), &server.offer));
        cm.expect(RDMA_CM_EVENT_ESTABLISHED);
        expect_greeting(Qp(server.qp.get()), server.buffer);
        link.sync();
      });
}

TEST(CmDestroy, ABurstOnTheCallersQpLeavesFirst) {
  FARWIRE_ONLY("an adapter is quick enough, but nothing promises it");
  constexpr int sends = 6;
  run(
      [](const Link& link) {
        const Cm cm;
        Id id = cm.resolve(link.hear<Address>());
        const OwnQp client(id.get());
        start_connecting(id, client.offer);
        cm.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
        client.bring_up();
        check(rdma_establish(id.get()));
        Wr send = Wr::send({});
        ibv_send_wr* refused = nullptr;
        link.sync();
        for (int n = 0; n < sends; ++n) check(ibv_post_send(client.qp.get(), send.raw(), &refused));
        id.reset();
        link.sync();
      },
      [](const Link& link) {
        const Cm cm;
        const Id listener = cm.listen(link);
        const Id id = cm.next_request();
        OwnQp server(id.get());
        server.bring_up();
        for (int n = 0; n < sends; ++n) Qp(server.qp.get()).post_receive({});
        check(rdma_accept(id.get(), &server.offer));
        cm.expect(RDMA_CM_EVENT_ESTABLISHED);
        link.sync();
        for (int n = 0; n < sends; ++n) next_success(server.cq.get());
        link.sync();
      });
}

rdma_cm_id* create_endpoint(const Address& address, int flags) {
  const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* found = nullptr;
  check(rdma_getaddrinfo(address.host().c_str(), std::to_string(address.port()).c_str(), &hints,
                         &found));
  auto init = small_qp();
  init.sq_sig_all = 1;
  rdma_cm_id* id = nullptr;
  check(rdma_create_ep(&id, own(found).get(), nullptr, &init));
  return id;
}

TEST(CmSynchronous, EndpointsConnectSendAndDisconnect) {
  run(
      [](const Link& link) {
        rdma_cm_id* id = create_endpoint(link.hear<Address>(), 0);
        auto offer = parameters("request");
        check(rdma_connect(id, &offer));
        {
          const Region buffer(id->pd, page);
          ibv_wc sent{};
          fill(buffer.bytes(), 1);
          check(rdma_post_send(id, nullptr, buffer.bytes().data(), page, buffer.mr(), 0));
          EXPECT_EQ(rdma_get_send_comp(id, &sent), 1);
          EXPECT_EQ(sent.status, IBV_WC_SUCCESS);
        }
        EXPECT_EQ(rdma_disconnect(id), 0);
        rdma_destroy_ep(id);
      },
      [](const Link& link) {
        rdma_cm_id* listener = create_endpoint(Address::of_host(), RAI_PASSIVE);
        check(rdma_listen(listener, 0));
        link.tell(Address::local(listener));
        rdma_cm_id* id = nullptr;
        check(rdma_get_request(listener, &id));
        const auto* data = static_cast<const char*>(check(id->event)->param.conn.private_data);
        EXPECT_EQ(std::string(check(data), 7), "request");
        {
          const Region buffer(id->pd, page);
          ibv_wc received{};
          check(rdma_post_recv(id, nullptr, buffer.bytes().data(), page, buffer.mr()));
          check(rdma_accept(id, nullptr));
          EXPECT_EQ(rdma_get_recv_comp(id, &received), 1);
          EXPECT_TRUE(holds(buffer.bytes(), 1));
        }
        rdma_destroy_ep(id);
        rdma_destroy_ep(listener);
      });
}

TEST(CmSynchronous, ARejectionIsConnectionRefused) {
  run([] {
    const Cm cm;
    const Id silent = cm.bind(Address::of_host());
    rdma_cm_id* id = create_endpoint(Address::local(silent.get()), 0);
    EXPECT_EQ(error_of(rdma_connect(id, nullptr)), ECONNREFUSED);
    rdma_destroy_ep(id);
  });
}

TEST(CmSynchronous, MigrationGivesAnIdAChannel) {
  run(
      [](const Link& link) {
        rdma_cm_id* id = create_endpoint(link.hear<Address>(), 0);
        check(rdma_connect(id, nullptr));
        const Cm cm;
        check(rdma_migrate_id(id, cm.channel()));
        link.sync();
        EXPECT_EQ(cm.expect(RDMA_CM_EVENT_DISCONNECTED).id, id);
        rdma_destroy_ep(id);
      },
      server_role([](const Cm&, Connection& server, const Link&) {
        check(rdma_disconnect(server.id.get()));
      }));
}

TEST(CmDatagram, ResolvesTheServersQpAndKey) {
  IWARP_LACKS("UD");
  run(
      [](const Link& link) {
        const Cm cm;
        const Connection client(cm.resolve(link.hear<Address>(), RDMA_PS_UDP));
        start_connecting(client.id, parameters("who"));
        auto event = cm.expect(RDMA_CM_EVENT_ESTABLISHED);
        auto& server = event.param.ud;
        EXPECT_TRUE(event.private_data.starts_with("me"));
        EXPECT_EQ(server.qkey, uint32_t{RDMA_UDP_QKEY});
        const auto ah = own(ibv_create_ah(client.pd.get(), &server.ah_attr));
        client.qp.complete(
            Wr::send({client.buffer.sge(0, 9)}).to(ah.get(), server.qp_num, server.qkey));
        link.sync();
      },
      [](const Link& link) {
        const Cm cm;
        const Id listener = cm.listen(link, Address::of_host(), RDMA_PS_UDP);
        const auto event = cm.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        const Connection server(own(event.id));
        EXPECT_TRUE(event.private_data.starts_with("who"));
        server.qp.post_receive({server.buffer.sge()});
        auto offer = parameters("me");
        check(rdma_accept(server.id.get(), &offer));
        EXPECT_EQ(next_success(server.cq.get()).byte_len, grh_size + 9);
        link.sync();
      });
}

TEST(CmDatagram, APortWithNoListenerIsUnreachable) {
  IWARP_LACKS("UD");
  run([] {
    const Cm cm;
    const Id silent = cm.bind(Address::of_host(), RDMA_PS_UDP);
    const Connection client(cm.resolve(Address::local(silent.get()), RDMA_PS_UDP));
    start_connecting(client.id);
    EXPECT_EQ(cm.next().event, RDMA_CM_EVENT_UNREACHABLE);
  });
}

// Valkey's client reads its CQ first, and aborts on a flush that no event has explained.
TEST(CmTiming, AQpChangesAsTheProgramTakesTheReplyOrTheRejection) {
  SKIP_IF(on_iwarp(), "Linux's iWARP drivers change the QP themselves");
  for (const bool accepts : {true, false}) {
    run(
        [&](const Link& link) {
          const Cm cm;
          const Connection connection(cm.resolve(link.hear<Address>()));
          auto offer = parameters();
          check(rdma_connect(connection.id.get(), &offer));
          wait_until([&] { return cm.has_event(); });
          EXPECT_TRUE(stays_true([&] { return connection.qp.state() == IBV_QPS_INIT; }));
          cm.expect(accepts ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_REJECTED);
          EXPECT_EQ(connection.qp.state(), accepts ? IBV_QPS_RTS : IBV_QPS_ERR);
          link.sync();
        },
        [&](const Link& link) {
          const Cm cm;
          const Id listener = cm.listen(link);
          const Connection connection(cm.next_request());
          accepts ? connection.accept(cm) : check(rdma_reject(connection.id.get(), nullptr, 0));
          link.sync();
        });
  }
}

}  // namespace
}  // namespace behaviour
