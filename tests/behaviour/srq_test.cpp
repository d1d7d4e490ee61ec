// Shared receive queues.

#include "harness/end.hpp"

namespace behaviour {
namespace {

constexpr Settings shared{.depth = 8, .srq = true};

ibv_srq_attr query(ibv_srq* srq) {
  ibv_srq_attr attributes{};
  check(ibv_query_srq(srq, &attributes));
  return attributes;
}

int arm(ibv_srq* srq, uint32_t limit) {
  ibv_srq_attr attributes{.srq_limit = limit};
  return ibv_modify_srq(srq, &attributes, IBV_SRQ_LIMIT);
}

TEST(Srq, FeedsItsQpsInTheOrderPosted) {
  connected(
      shared,
      [](End& a) {
        const Qp second(a);
        meet(a.link, second, a.buffer);
        for (size_t n = 0; n < 6; ++n) {
          fill(a.buffer.bytes(0, n * 1000), n);
          (n % 2 == 0 ? a.qp : second).complete(Wr::send({a.buffer.sge(0, n * 1000)}));
          a.sync();
        }
      },
      [](End& b) {
        const Qp second(b);
        for (size_t n = 0; n < 6; ++n) b.qp.post_receive({b.buffer.sge(n * 5000, 5000)}, n);
        meet(b.link, second, b.buffer);
        for (size_t n = 0; n < 6; ++n) {
          const auto received = b.success();
          EXPECT_EQ(received.wr_id, n);
          EXPECT_EQ(received.qp_num, (n % 2 == 0 ? b.qp : second).get()->qp_num);
          EXPECT_TRUE(holds(b.buffer.bytes(n * 5000, n * 1000), n));
          b.sync();
        }
      });
}

TEST(Srq, FeedsADatagramQp) {
  IWARP_LACKS("UD");
  connected(
      {.type = IBV_QPT_UD, .srq = true},
      [](End& a) {
        auto path = path_to(a.peer.port);
        const auto ah = own(ibv_create_ah(a.pd.get(), &path));
        a.sync();
        a.qp.complete(Wr::send({a.buffer.sge(0, 5)}).to(ah.get(), a.peer.number));
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge()});
        b.sync();
        EXPECT_EQ(b.success().byte_len, grh_size + 5);
      });
}

TEST(Srq, WhenEmptyMakesTheSenderWait) {
  connected(
      shared,
      [](End& a) {
        a.qp.post_waiting_send();
        EXPECT_TRUE(a.cq_stays_empty());
        a.sync();
        a.success();
      },
      [](End& b) {
        b.sync();
        b.qp.post_receive({}, 3);
        EXPECT_EQ(b.success().wr_id, 3U);
      });
}

TEST(Srq, RaisesItsLimitEventOnceWhenItFallsBelow) {
  connected(
      shared,
      [](End& a) {
        for (int n = 0; n < 4; ++n) {
          a.sync();
          a.qp.complete(Wr::send({}));
        }
      },
      [](End& b) {
        for (int n = 0; n < 5; ++n) b.qp.post_receive({});
        check(arm(b.srq.get(), 3));
        EXPECT_EQ(query(b.srq.get()).srq_limit, 3U);
        for (int left = 4; left >= 1; --left) {
          b.sync();
          if (left == 2) {
            const auto event = b.next_event();
            EXPECT_EQ(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
            EXPECT_EQ(event.element.srq, b.srq.get());
          }
          b.success();
          EXPECT_FALSE(b.has_event()) << left << " left";
        }
        EXPECT_EQ(query(b.srq.get()).srq_limit, 0U);
      });
}

TEST(Srq, AQpInErrorRaisesLastWqeOnceAndLeavesTheReceives) {
  run([] {
    const Node node(shared);
    const Qp failing(node);
    const Qp survivor(node);
    failing.connect(failing.address());
    const Qp sender(node);
    join(sender, survivor);
    survivor.post_receive({}, 7);
    failing.move_to(IBV_QPS_ERR);
    failing.move_to(IBV_QPS_ERR);
    if (!on_rxe()) {  // It raises no such event.
      const auto event = node.next_event();
      EXPECT_EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
      EXPECT_EQ(event.element.qp, failing.get());
    }
    sender.post(Wr::send({}).unsignalled());
    EXPECT_EQ(next_success(node.cq.get()).wr_id, 7U);
    EXPECT_FALSE(node.has_event());
  });
}

TEST(Srq, KeepsToItsLimits) {
  run([] {
    const Node node(shared);
    ibv_srq* srq = node.srq.get();
    const auto granted = query(srq);
    EXPECT_GE(granted.max_wr, shared.depth);
    EXPECT_EQ(arm(srq, granted.max_wr + 1), EINVAL);
    EXPECT_NE(try_post_receive(srq, Sges(granted.max_sge + 1, node.buffer.sge())), 0);
    for (uint32_t n = 0; n < granted.max_wr; ++n) check(try_post_receive(srq, {}));
    EXPECT_NE(try_post_receive(srq, {}), 0);

    const uint32_t too_many = device_attributes(node.context.get()).max_srq_wr + 1;
    ibv_srq_init_attr init{.attr = {.max_wr = too_many, .max_sge = 1}};
    EXPECT_EQ(error_of(ibv_create_srq(node.pd.get(), &init)), EINVAL);
  });
}

TEST(Srq, ItsQpGetsNoLessThanItAsksFor) {
  FARWIRE_ONLY("drivers differ");
  run([] {
    const Node node(shared);
    ibv_qp_init_attr init = node.qp_init_attributes();
    init.cap.max_recv_sge = 2;
    const auto qp = own(ibv_create_qp(node.pd.get(), &init));
    EXPECT_GE(init.cap.max_recv_sge, 2U);
  });
}

TEST(Srq, IsBusyWhileAQpUsesItAndReplacesThatQpsOwnQueue) {
  run([] {
    const Node node(shared);
    const Qp qp(node);
    qp.connect(qp.address());
    EXPECT_EQ(ibv_destroy_srq(node.srq.get()), EBUSY);
    ibv_recv_wr request{};
    ibv_recv_wr* refused = nullptr;
    EXPECT_EQ(ibv_post_recv(qp.get(), &request, &refused), EINVAL);
  });
}

}  // namespace
}  // namespace behaviour
