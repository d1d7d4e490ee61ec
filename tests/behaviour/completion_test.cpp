// Completion queues, their channels, and asynchronous events.

#include <array>

#include "harness/end.hpp"

namespace behaviour {
namespace {

void arm(const Node& node, bool solicited_only = false) {
  check(ibv_req_notify_cq(node.cq.get(), solicited_only ? 1 : 0));
}

void take_notification(const Node& node) {
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  check(ibv_get_cq_event(node.channel.get(), &cq, &context));
  ibv_ack_cq_events(cq, 1);
  EXPECT_EQ(cq, node.cq.get());
  EXPECT_EQ(context, &node);
}

bool stays_quiet(const Node& node) { return !is_readable(node.channel->fd, 20ms); }

// A QP that writes to itself.
struct Loop : Node {
  explicit Loop(const Settings& chosen = {}) : Node(chosen), qp(*this) { qp.connect(qp.address()); }
  void write(uint64_t id = 0) const { qp.post(Wr::write({}, buffer.remote()).id(id)); }
  Qp qp;
};

TEST(Cq, IsRefusedRatherThanShrunk) {
  run([] {
    const auto context = own(open_device());
    const auto create = [&](int entries, int vector) {
      return ibv_create_cq(context.get(), entries, nullptr, nullptr, vector);
    };
    EXPECT_EQ(error_of(create(device_attributes(context.get()).max_cqe + 1, 0)), EINVAL);
    EXPECT_EQ(error_of(create(0, 0)), EINVAL);
    EXPECT_EQ(error_of(create(1, context->num_comp_vectors)), EINVAL);
    EXPECT_GE(own(create(1000, 0))->cqe, 1000);
  });
}

TEST(Cq, AndItsChannelAreBusyWhileInUse) {
  run([] {
    const Loop loop;
    EXPECT_EQ(ibv_destroy_cq(loop.cq.get()), EBUSY);
    EXPECT_EQ(ibv_destroy_comp_channel(loop.channel.get()), EBUSY);
  });
}

TEST(Cq, PollReturnsNoMoreThanAskedOldestFirst) {
  run([] {
    const Loop loop;
    for (uint64_t id = 0; id < 10; ++id) loop.write(id);
    uint64_t next = 0;
    wait_until([&] {
      std::array<ibv_wc, 4> batch{};
      batch[3].wr_id = 99;
      const int count = ibv_poll_cq(loop.cq.get(), 3, batch.data());
      for (int n = 0; n < count; ++n) EXPECT_EQ(batch.at(n).wr_id, next++);
      EXPECT_EQ(batch[3].wr_id, 99U);
      return next >= 10;
    });
    EXPECT_FALSE(poll_one(loop.cq.get()));
  });
}

TEST(Cq, SendsAndReceivesMayUseDifferentQueues) {
  run([] {
    const Node node;
    const auto receives = own(ibv_create_cq(node.context.get(), 4, nullptr, nullptr, 0));
    auto init = node.qp_init_attributes();
    init.recv_cq = receives.get();
    const Qp qp(node, init);
    const Qp other(node, init);
    join(qp, other);
    other.post_receive({});
    EXPECT_EQ(qp.complete(Wr::send({})).opcode, IBV_WC_SEND);
    EXPECT_EQ(next_success(receives.get()).opcode, IBV_WC_RECV);
  });
}

TEST(Cq, ResizeKeepsCompletionsAndNeverDropsAny) {
  run([] {
    const Loop loop({.cq_entries = 8});
    const auto finished = [&](uint64_t mark) {
      store_word(loop.buffer.bytes(), mark);
      loop.qp.post(Wr::write({loop.buffer.sge(0, 8)}, loop.buffer.remote() + 8).unsignalled());
      wait_until([&] { return load_word(loop.buffer.bytes(8)) == mark; });
    };
    for (uint64_t id = 0; id < 6; ++id) loop.write(id);
    finished(1);
    EXPECT_TRUE(stays_true([&] { return !loop.has_event(); }));
    EXPECT_EQ(ibv_resize_cq(loop.cq.get(), 2), EINVAL);
    check(ibv_resize_cq(loop.cq.get(), 50));
    EXPECT_GE(loop.cq->cqe, 50);
    for (uint64_t id = 6; id < 50; ++id) loop.write(id);
    finished(2);
    for (uint64_t id = 0; id < 50; ++id) EXPECT_EQ(next_success(loop.cq.get()).wr_id, id);
  });
}

TEST(Cq, OverflowRaisesAnErrorAndFailsTheQp) {
  run([] {
    const Loop loop({.cq_entries = 4});
    const int entries = loop.cq->cqe;
    for (int n = 0; n <= entries; ++n) loop.write();
    const auto event = loop.next_event();
    EXPECT_EQ(event.event_type, IBV_EVENT_CQ_ERR);
    EXPECT_EQ(event.element.cq, loop.cq.get());
    EXPECT_EQ(loop.cq->cqe, entries);
    if (on_rxe()) return;  // It leaves the QP working.
    EXPECT_EQ(loop.next_event().event_type, IBV_EVENT_QP_FATAL);
    EXPECT_EQ(loop.qp.state(), IBV_QPS_ERR);
  });
}

TEST(Cq, ReceivesOfSeveralQpsOverflowItWhileNobodyPolls) {
  run(
      [](const Link& link) {
        const End a(link);
        const Qp second(a);
        meet(link, second, a.buffer);
        for (auto left = link.hear<int>(); left > 0; --left) {
          (left % 2 == 0 ? a.qp : second).post(Wr::send({}));
        }
        link.sync();
      },
      [](const Link& link) {
        const End b(link, {.cq_entries = 4, .srq = true});
        const Qp second(b);
        meet(link, second, b.buffer);
        for (int n = 0; n <= b.cq->cqe; ++n) b.qp.post_receive({});
        link.tell(b.cq->cqe + 1);
        EXPECT_EQ(b.next_event().event_type, IBV_EVENT_CQ_ERR);
        link.sync();
      });
}

TEST(Notification, WakesASleepingReceiverOncePerArming) {
  connected(
      [](End& a) {
        for (int n = 0; n < 3; ++n) {
          a.sync();
          a.qp.complete(Wr::send({}));
        }
      },
      [](End& b) {
        for (const bool armed : {true, false, true}) {
          b.qp.post_receive({});
          if (armed) arm(b);
          b.sync();
          if (armed) take_notification(b);
          b.success();
          EXPECT_TRUE(stays_quiet(b));
        }
      });
}

TEST(Notification, WakesASleepingRequester) {
  connected(
      [](End& a) {
        a.sync();
        for (const auto& request :
             {Wr::write({a.buffer.sge()}, a.remote), Wr::read({a.buffer.sge()}, a.remote),
              Wr::fetch_add(a.buffer.sge(0, 8), a.remote, 1), Wr::send({a.buffer.sge()})}) {
          arm(a);
          a.qp.post(request);
          take_notification(a);
          EXPECT_TRUE(poll_one(a.cq.get()));
        }
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge()});
        b.sync();
      });
}

TEST(Notification, IsNeverLostBetweenPollingAndSleeping) {
  const int rounds = on_farwire() ? 2000 : 100;
  const auto await_message = [](const End& end) {
    while (!poll_one(end.cq.get())) {
      arm(end);
      if (poll_one(end.cq.get())) break;
      if (!is_readable(end.channel->fd, patience)) fail("the notification was lost");
      take_notification(end);
    }
    end.qp.post_receive({});
  };
  const auto player = [&](bool serves) {
    return [&, serves](End& end) {
      end.qp.post_receive({});
      end.sync();
      for (int round = 0; round < rounds; ++round) {
        if (!serves) await_message(end);
        end.qp.post(Wr::send({}).unsignalled());
        if (serves) await_message(end);
      }
      EXPECT_EQ(end.qp.state(), IBV_QPS_RTS);
    };
  };
  connected({.depth = 2048}, player(true), player(false));
}

TEST(Notification, IsNotRepeatedForACompletionThatHasHadOne) {
  run([] {
    const Loop loop;
    arm(loop);
    loop.write();
    take_notification(loop);
    arm(loop);
    EXPECT_TRUE(stays_quiet(loop));
    loop.write();
    take_notification(loop);
  });
}

TEST(Notification, ComesOnceForACompletionFromBeforeTheArming) {
  FARWIRE_ONLY("the specification allows this, and Mellanox's adapters do it");
  run([] {
    const Node node;
    const Qp qp(node);
    qp.connect(qp.address(), IBV_QPS_INIT);
    qp.post_receive({});
    qp.move_to(IBV_QPS_ERR);
    check(ibv_req_notify_cq(node.cq.get(), 0));
    ASSERT_TRUE(is_readable(node.channel->fd));
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    check(ibv_get_cq_event(node.channel.get(), &cq, &context));
    ibv_ack_cq_events(cq, 1);

    check(ibv_req_notify_cq(cq, 0));
    EXPECT_FALSE(is_readable(node.channel->fd));
    qp.post_receive({});
    EXPECT_TRUE(is_readable(node.channel->fd));
  });
}

TEST(Notification, SolicitedOnlyWaitsForTheFlagOrAnError) {
  connected(
      [](End& a) {
        a.sync();
        a.qp.complete(Wr::send({}));
        a.sync();
        a.qp.complete(Wr::send({}).with(IBV_SEND_SOLICITED));
        a.sync();
      },
      [](End& b) {
        for (int n = 0; n < 3; ++n) b.qp.post_receive({});
        arm(b, true);
        b.sync();
        b.success();
        EXPECT_TRUE(stays_quiet(b));
        b.sync();
        take_notification(b);
        b.success();
        b.sync();

        arm(b, true);
        b.qp.move_to(IBV_QPS_ERR);
        take_notification(b);
      });
}

TEST(Notification, WorksWithEpollAndWithoutBlocking) {
  run([] {
    const Loop loop;
    set_nonblocking(loop.channel->fd);
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    arm(loop);
    EXPECT_EQ(error_of(ibv_get_cq_event(loop.channel.get(), &cq, &context)), EAGAIN);
    loop.write();
    EXPECT_TRUE(epoll_reports(loop.channel->fd, patience));
    take_notification(loop);
    EXPECT_FALSE(epoll_reports(loop.channel->fd));
  });
}

TEST(Notification, OfADestroyedCqIsWithdrawn) {
  run([] {
    Loop loop;
    arm(loop);
    loop.write();
    EXPECT_TRUE(is_readable(loop.channel->fd, patience));
    loop.qp.destroy();
    loop.cq.reset();
    EXPECT_FALSE(is_readable(loop.channel->fd));
  });
}

TEST(Notification, DestroyingTheCqWaitsForItsAcknowledgement) {
  run([] {
    Loop loop;
    arm(loop);
    loop.write();
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    check(ibv_get_cq_event(loop.channel.get(), &cq, &context));
    loop.qp.destroy();
    const Thread destroyer([&] { loop.cq.reset(); });
    EXPECT_TRUE(stays_true([&] { return !destroyer.finished(); }, 200ms));
    ibv_ack_cq_events(cq, 1);
  });
}

void overflow(const Loop& loop) {
  for (int n = 0; n <= loop.cq->cqe; ++n) loop.write();
}

TEST(AsyncEvent, WorksWithEpollAndWithoutBlocking) {
  run([] {
    const Loop loop({.cq_entries = 1});
    set_nonblocking(loop.context->async_fd);
    ibv_async_event event{};
    EXPECT_FALSE(epoll_reports(loop.context->async_fd));
    EXPECT_EQ(error_of(ibv_get_async_event(loop.context.get(), &event)), EAGAIN);
    overflow(loop);
    EXPECT_TRUE(epoll_reports(loop.context->async_fd, patience));
    EXPECT_EQ(loop.next_event().event_type, IBV_EVENT_CQ_ERR);
  });
}

TEST(AsyncEvent, OfADestroyedObjectIsWithdrawn) {
  run([] {
    Loop loop({.cq_entries = 1});
    overflow(loop);
    EXPECT_TRUE(is_readable(loop.context->async_fd, patience));
    loop.qp.destroy();
    loop.cq.reset();
    EXPECT_FALSE(loop.has_event());
  });
}

TEST(AsyncEvent, DestroyingItsObjectWaitsForItsAcknowledgement) {
  run([] {
    Loop loop({.cq_entries = 1});
    overflow(loop);
    ibv_async_event event{};
    check(ibv_get_async_event(loop.context.get(), &event));
    const Thread destroyer([&] {
      loop.qp.destroy();
      loop.cq.reset();
    });
    EXPECT_TRUE(stays_true([&] { return !destroyer.finished(); }, 50ms));
    ibv_ack_async_event(&event);
  });
}

}  // namespace
}  // namespace behaviour
