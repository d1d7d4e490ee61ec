// Send and receive on a reliable connection, and the rules of the send queue.

#include <arpa/inet.h>

#include <array>

#include "harness/counters.hpp"
#include "harness/end.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

TEST(Send, CompletionsDescribeTheMessage) {
  connected(
      [](End& a) {
        const auto sent = a.qp.complete(Wr::send({a.buffer.sge(0, 100)}).id(~0ULL));
        EXPECT_EQ(sent.wr_id, ~0ULL);
        EXPECT_EQ(sent.opcode, IBV_WC_SEND);
        EXPECT_EQ(sent.qp_num, a.qp.get()->qp_num);
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge()}, 1ULL << 63);
        const auto received = b.success();
        EXPECT_EQ(received.wr_id, 1ULL << 63);
        EXPECT_EQ(received.opcode, IBV_WC_RECV);
        EXPECT_EQ(received.byte_len, 100U);
        EXPECT_EQ(received.qp_num, b.qp.get()->qp_num);
        EXPECT_EQ(received.wc_flags & IBV_WC_WITH_IMM, 0U);
      });
}

TEST(Send, EverySizeArrivesWholeAndNoFurther) {
  std::vector<size_t> sizes{2 * mib + 3};
  for (size_t size = 0; size <= 130; ++size) sizes.push_back(size);
  for (size_t power = 256; power <= 256 * kib; power *= 2) {  // Every path MTU is among them.
    sizes.insert(sizes.end(), {power - 1, power, power + 1});
  }
  connected(
      {.buffer = 3 * mib},
      [&](End& a) {
        for (const size_t size : sizes) {
          fill(a.buffer.bytes(3, size), size);
          a.sync();
          a.qp.complete(Wr::send({a.buffer.sge(3, size)}));
        }
      },
      [&](End& b) {
        for (const size_t size : sizes) {
          fill(b.buffer.bytes(5 + size, 64), 0);
          b.qp.post_receive({b.buffer.sge(5)});
          b.sync();
          EXPECT_EQ(b.success().byte_len, size);
          EXPECT_TRUE(holds(b.buffer.bytes(5, size), size));
          EXPECT_TRUE(holds(b.buffer.bytes(5 + size, 64), 0)) << "after " << size << " bytes";
        }
      });
}

TEST(Send, CarriesAnImmediateWithOrWithoutData) {
  IWARP_LACKS("Send with an immediate");
  static constexpr std::array<uint32_t, 3> sizes{0, 10, 100'000};
  connected(
      [](End& a) {
        for (const auto size : sizes) {
          a.qp.complete(Wr::send({a.buffer.sge(0, size)}).immediate(0xa1b2c3d4 + size));
        }
      },
      [](End& b) {
        for (const auto size : sizes) {
          b.qp.post_receive({b.buffer.sge()});
          const auto received = b.success();
          EXPECT_EQ(received.opcode, IBV_WC_RECV);
          EXPECT_EQ(received.byte_len, size);
          EXPECT_NE(received.wc_flags & IBV_WC_WITH_IMM, 0U);
          EXPECT_EQ(ntohl(received.imm_data), 0xa1b2c3d4 + size);
        }
      });
}

TEST(Send, GathersAndScattersAcrossDifferentBoundaries) {
  for (const size_t unit : {3, 9001}) {
    connected(
        [=](End& a) {
          const Region other(a.pd.get(), 64 * kib);
          fill(a.buffer.bytes(100 * kib, unit), 1);
          fill(other.bytes(1, 4 * unit), 1, unit);
          fill(a.buffer.bytes(0, 2 * unit), 1, 5 * unit);
          a.qp.complete(Wr::send({a.buffer.sge(100 * kib, unit), a.buffer.sge(0, 0),
                                  other.sge(1, 4 * unit), a.buffer.sge(0, 2 * unit)}));
        },
        [=](End& b) {
          b.qp.post_receive({b.buffer.sge(200 * kib, 3 * unit), b.buffer.sge(0, 0),
                             b.buffer.sge(7, 3 * unit), b.buffer.sge(100 * kib, 5 * unit)});
          EXPECT_EQ(b.success().byte_len, 7 * unit);
          EXPECT_TRUE(holds(b.buffer.bytes(200 * kib, 3 * unit), 1));
          EXPECT_TRUE(holds(b.buffer.bytes(7, 3 * unit), 1, 3 * unit));
          EXPECT_TRUE(holds(b.buffer.bytes(100 * kib, unit), 1, 6 * unit));
          EXPECT_TRUE(is_zero(b.buffer.bytes(100 * kib + unit, 4 * unit)));
        });
  }
}

TEST(Send, InlineDataNeedsNoKeyAndIsCopiedAtOnce) {
  connected(
      [](End& a) {
        std::array<std::byte, max_inline> data{};
        const auto start = reinterpret_cast<uintptr_t>(data.data());
        const Sges halves{{start, 50, 0}, {start + 50, max_inline - 50, 0}};
        fill(data, 1);
        a.qp.post(Wr::send(halves).with(IBV_SEND_INLINE));  // It waits for a receive.
        fill(data, 2);
        a.qp.post(Wr::write(halves, a.remote + page).with(IBV_SEND_INLINE));
        fill(data, 3);
        a.sync();
        a.success();
        a.success();
        a.qp.complete(Wr::read({}, a.remote));
        a.sync();
      },
      [](End& b) {
        b.sync();
        b.qp.post_receive({b.buffer.sge(0, page)});
        EXPECT_EQ(b.success().byte_len, max_inline);
        b.sync();
        EXPECT_TRUE(holds(b.buffer.bytes(0, max_inline), 1));
        EXPECT_TRUE(holds(b.buffer.bytes(page, max_inline), 2));
      });
}

TEST(Send, AStreamOfMixedSizesArrivesInOrder) {
  constexpr size_t slot = 20'000;
  constexpr size_t slots = 32;
  const size_t count = on_farwire() ? 4000 : 200;
  const auto size_of = [](size_t n) { return n % 5 == 0 ? n * 977 % slot : n % 300; };
  connected(
      {.buffer = slots * slot},
      [&](End& a) {
        for (size_t n = 0; n < count + slots; ++n) {
          if (n >= slots) {
            ASSERT_EQ(a.success().wr_id, n - slots);
          }
          if (n >= count) continue;
          fill(a.buffer.bytes(n % slots * slot, size_of(n)), n);
          a.qp.post(Wr::send({a.buffer.sge(n % slots * slot, size_of(n))}).id(n));
        }
      },
      [&](End& b) {
        for (size_t n = 0; n < slots; ++n) b.qp.post_receive({b.buffer.sge(n * slot, slot)}, n);
        for (size_t n = 0; n < count; ++n) {
          const auto received = b.success();
          ASSERT_EQ(received.wr_id, n);
          ASSERT_EQ(received.byte_len, size_of(n));
          ASSERT_TRUE(holds(b.buffer.bytes(n % slots * slot, size_of(n)), n));
          b.qp.post_receive({b.buffer.sge(n % slots * slot, slot)}, n + slots);
        }
      });
}

TEST(Send, CompletesWhileTheReceiverMakesNoCall) {
  connected(
      [](End& a) {
        fill(a.buffer.bytes(), 1);
        a.sync();
        a.qp.complete(Wr::send({a.buffer.sge(0, 8)}));
        a.qp.complete(Wr::send({a.buffer.sge(8)}));
        a.sync();
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge(0, 8)});
        b.qp.post_receive({b.buffer.sge(8)});
        b.sync();
        b.sync();
        EXPECT_TRUE(holds(b.buffer.bytes(), 1));
      });
}

TEST(Send, ACompletedSendOutlivesItsSender) {
  run([] {
    Process sender([](const Link& link) {
      const End a(link);
      fill(a.buffer.bytes(), 1);
      a.sync();
      a.qp.post(Wr::send({a.buffer.sge(0, 20)}));
      a.success();
      leave();
    });
    const End b(sender.link());
    b.qp.post_receive({b.buffer.sge()});
    b.sync();
    sender.join();
    EXPECT_EQ(b.success().byte_len, 20U);
    EXPECT_TRUE(holds(b.buffer.bytes(0, 20), 1));
  });
}

TEST(ReceiverNotReady, ALateReceiveGetsTheMessageOnce) {
  connected(
      [](End& a) {
        a.qp.post(Wr::send({a.buffer.sge(0, 8)}));
        EXPECT_TRUE(on_iwarp() || a.cq_stays_empty());
        if (on_farwire() && !on_iwarp()) wait_until([] { return counter("/errors/rnr") > 0; });
        a.sync();
        a.success();
      },
      [](End& b) {
        if (on_iwarp()) wait_until([] { return counter("/errors/rnr") > 0; });
        b.sync();
        b.qp.post_receive({b.buffer.sge()});
        b.qp.post_receive({b.buffer.sge()});
        EXPECT_EQ(b.success().byte_len, 8U);
        EXPECT_TRUE(b.cq_stays_empty());
      });
}

TEST(ReceiverNotReady, FailsTheSenderAloneWhenItsRetriesRunOut) {
  IWARP_LACKS("RNR retries");
  for (const uint8_t retries : {0, 3}) {
    connected(
        {.rnr_retry = retries},
        [](End& a) {
          EXPECT_EQ(a.qp.perform(Wr::send({a.buffer.sge(0, 8)})), IBV_WC_RNR_RETRY_EXC_ERR);
          EXPECT_EQ(a.qp.state(), IBV_QPS_ERR);
          a.sync();
        },
        [](End& b) {
          b.sync();
          b.qp.post_receive({b.buffer.sge()});
          EXPECT_TRUE(b.cq_stays_empty());
          EXPECT_EQ(b.qp.state(), IBV_QPS_RTS);
        });
  }
}

TEST(ReceiverNotReady, AppliesToAWriteWithAnImmediate) {
  IWARP_LACKS("RNR retries");
  connected(
      {.rnr_retry = 0},
      [](End& a) {
        EXPECT_EQ(a.qp.perform(Wr::write({a.buffer.sge(0, 8)}, a.remote).immediate(1)),
                  IBV_WC_RNR_RETRY_EXC_ERR);
      },
      passive);
}

TEST(SendQueue, OnlySignalledRequestsComplete) {
  connected(
      {.depth = 8},
      [](End& a) {
        const auto write = Wr::write({a.buffer.sge(0, 8)}, a.remote);
        for (uint64_t round = 1; round <= 10; ++round) {
          for (int n = 0; n < 7; ++n) a.qp.post(Wr(write).unsignalled());
          EXPECT_EQ(a.qp.complete(Wr(write).id(round)).wr_id, round);
        }
        EXPECT_FALSE(poll_one(a.cq.get()));
      },
      passive);
}

TEST(SendQueue, SignalAllOverridesTheRequest) {
  connected(
      {.signal_all = true},
      [](End& a) {
        EXPECT_EQ(a.qp.complete(Wr::write({}, a.remote).id(4).unsignalled()).wr_id, 4U);
      },
      passive);
}

TEST(SendQueue, AFullQueueRefusesUntilRequestsComplete) {
  connected(
      {.depth = 4},
      [](End& a) {
        const uint32_t room = a.qp.query().cap.max_send_wr;
        for (uint32_t n = 0; n < room; ++n) a.qp.post(Wr::send({}));
        EXPECT_NE(a.qp.try_post(Wr::send({})), 0);
        a.link.tell(room + 1);
        for (uint32_t n = 0; n < room; ++n) a.success();
        a.qp.complete(Wr::send({}));
      },
      [](End& b) {
        for (auto left = b.link.hear<uint32_t>(); left > 0; --left) {
          b.qp.post_receive({});
          b.success();
        }
      });
}

TEST(SendQueue, ASlotIsHeldUntilItsCompletionIsPolled) {
  SKIP_ON_RXE("frees the slot as it makes the completion");
  connected(
      {.depth = 4},
      [](End& a) {
        const auto write = Wr::write({a.buffer.sge(0, 8)}, a.remote);
        for (uint32_t n = a.qp.query().cap.max_send_wr; n > 0; --n) a.qp.post(write);
        EXPECT_TRUE(stays_true([&] { return a.qp.try_post(write) == ENOMEM; }));
        a.success();
        EXPECT_EQ(a.qp.try_post(write), 0);
      },
      passive);
}

TEST(SendQueue, AListStopsAtItsFirstBadRequest) {
  connected(
      [](End& a) {
        auto good = Wr::write({a.buffer.sge(0, 8)}, a.remote).id(1);
        auto bad = Wr::write(Sges(a.qp.query().cap.max_send_sge + 1, a.buffer.sge(0, 1)), a.remote);
        auto never = Wr(good).id(3);
        good.raw()->next = bad.raw();
        bad.raw()->next = never.raw();
        ibv_send_wr* refused = nullptr;
        EXPECT_NE(ibv_post_send(a.qp.get(), good.raw(), &refused), 0);
        EXPECT_EQ(refused, bad.raw());
        EXPECT_EQ(a.success().wr_id, 1U);
        EXPECT_EQ(a.qp.complete(Wr::write({}, a.remote).id(4)).wr_id, 4U);
      },
      passive);
}

TEST(SendQueue, TooMuchInlineDataIsRefused) {
  connected(
      [](End& a) {
        const auto data = a.buffer.sge(0, a.qp.query().cap.max_inline_data + 1);
        EXPECT_NE(a.qp.try_post(Wr::send({data}).with(IBV_SEND_INLINE)), 0);
        EXPECT_EQ(a.qp.state(), IBV_QPS_RTS);
      },
      passive);
}

TEST(ReceiveQueue, RefusesTooManySgesAndTooManyRequests) {
  run([] {
    const Node node({.depth = 4});
    const Qp qp(node);
    qp.connect(qp.address(), IBV_QPS_INIT);
    const auto cap = qp.query().cap;

    EXPECT_EQ(qp.try_post_receive(Sges(cap.max_recv_sge + 1, node.buffer.sge())), EINVAL);
    for (uint32_t n = 0; n < cap.max_recv_wr; ++n) qp.post_receive({});
    EXPECT_EQ(qp.try_post_receive({}), ENOMEM);
  });
}

// On one core, waking the receiver lets it run to its end before the sender does anything more.
TEST(Send, SucceedsIfItsReceiverClosesAtOnce) {
  for (int round = 0; round < 20; ++round) {
    run([] {
      keep_to_one_core();
      connected(
          [](End& a) {
            a.sync();
            a.qp.post(Wr::send({a.buffer.sge(0, 8)}));
            EXPECT_EQ(a.completion().status, IBV_WC_SUCCESS);
          },
          [](End& b) {
            b.qp.post_receive({b.buffer.sge(0, 8)});
            check(ibv_req_notify_cq(b.cq.get(), 0));
            b.sync();
            ibv_cq* cq = nullptr;
            void* context = nullptr;
            check(ibv_get_cq_event(b.channel.get(), &cq, &context));
            ibv_ack_cq_events(cq, 1);
            b.success();
            b.qp.destroy();
          });
    });
  }
}

TEST(Send, ThatHasCompletedSurvivesTheDeregistrationOfItsReceive) {
  connected(
      [](End& a) {
        fill(a.buffer.bytes(0, 64), 1);
        a.sync();
        a.qp.complete(Wr::send({a.buffer.sge(0, 64)}));
        a.sync();
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge(0, 64)});
        EXPECT_TRUE(b.cq_stays_empty());
        b.sync();
        b.sync();
        b.buffer.deregister();
        b.success();
        EXPECT_TRUE(holds(b.buffer.bytes(0, 64), 1));
      });
}

}  // namespace
}  // namespace behaviour
