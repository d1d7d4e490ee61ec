// A wrong key, range, right or peer gets its completion status and changes no memory.

#include <array>

#include "harness/end.hpp"

namespace behaviour {
namespace {

struct Operation {
  const char* name;
  unsigned right;
  Wr (*request)(ibv_sge local, Remote remote);
  friend void PrintTo(const Operation& operation, std::ostream* out) { *out << operation.name; }
};

constexpr std::array<Operation, 3> operations{{
    {"Write", IBV_ACCESS_REMOTE_WRITE, [](ibv_sge l, Remote r) { return Wr::write({l}, r); }},
    {"Read", IBV_ACCESS_REMOTE_READ, [](ibv_sge l, Remote r) { return Wr::read({l}, r); }},
    {"Atomic", IBV_ACCESS_REMOTE_ATOMIC,
     [](ibv_sge l, Remote r) { return Wr::fetch_add(l, r, 1); }},
}};

constexpr size_t region_size = 4 * page;

// When the data to be sent has a wrong key, rxe blames the QP and not the region.
ibv_wc_status bad_source() { return on_rxe() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_PROT_ERR; }

class RemoteAccess : public testing::TestWithParam<Operation> {
 protected:
  // Makes the operation on eight bytes at the place that the responder names.
  static ibv_wc_status attempt(const End& a) {
    fill(a.buffer.bytes(), 1);
    const auto status = a.qp.perform(GetParam().request(a.buffer.sge(0, 8), a.link.hear<Remote>()));
    EXPECT_TRUE(holds(a.buffer.bytes(), 1));
    EXPECT_EQ(a.qp.state(), IBV_QPS_ERR);
    a.sync();
    return status;
  }
  static void is_denied(const End& a) { EXPECT_EQ(attempt(a), IBV_WC_REM_ACCESS_ERR); }

  static void expose(const End& b, Remote place) {
    b.link.tell(place);
    b.sync();
    EXPECT_TRUE(is_zero(b.buffer.bytes()));
  }
};

INSTANTIATE_TEST_SUITE_P(Each, RemoteAccess, testing::ValuesIn(operations),
                         testing::PrintToStringParamName());

TEST_P(RemoteAccess, NeedsTheRightKey) {
  for (const uint32_t flipped : {0x1U, 0xff'ff00U}) {
    connected(is_denied, [=](End& b) {
      expose(b, {b.buffer.remote().address, b.buffer.remote().rkey ^ flipped});
    });
  }
}

TEST_P(RemoteAccess, StaysInsideTheRegion) {
  for (const size_t offset : {-8UL, region_size, region_size + 8}) {
    connected(is_denied, [=](End& b) {
      const Region region(b.pd.get(), b.buffer.bytes(page, region_size + 7));
      expose(b, region.remote() + offset);
    });
  }
}

TEST_P(RemoteAccess, DoesNotWrapAroundTheAddressSpace) {
  connected(is_denied, [](End& b) { expose(b, {-8UL, b.buffer.remote().rkey}); });
}

TEST_P(RemoteAccess, NeedsTheRightOnTheRegion) {
  connected(is_denied, [](End& b) {
    const Region region(b.pd.get(), b.buffer.bytes(), all_rights & ~GetParam().right);
    expose(b, region.remote());
  });
}

TEST_P(RemoteAccess, NeedsTheRightOnTheQp) {
  connected(
      {.qp_access = remote_rights & ~GetParam().right},
      [](End& a) {
        // Adapters differ on whether the operation is invalid or the access is denied.
        const auto status = attempt(a);
        EXPECT_TRUE(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR) << status;
      },
      [](End& b) { expose(b, b.buffer.remote()); });
}

TEST_P(RemoteAccess, NeedsARegionOfTheQpsProtectionDomain) {
  connected(is_denied, [](End& b) {
    const auto other = own(ibv_alloc_pd(b.context.get()));
    const Region region(other.get(), b.buffer.bytes());
    expose(b, region.remote());
  });
}

TEST_P(RemoteAccess, EndsWithDeregistrationThoughTheKeyWasInUse) {
  connected(
      [](End& a) {
        a.qp.complete(Wr::read({a.buffer.sge()}, a.remote));
        a.sync();
        is_denied(a);
      },
      [](End& b) {
        const auto stale = b.buffer.remote();
        b.sync();
        b.buffer.deregister();
        const Region successor(b.pd.get(), b.buffer.bytes());
        expose(b, stale);
      });
}

TEST_P(RemoteAccess, ADenialFailsTheResponderWhichIsTold) {
  connected(is_denied, [](End& b) {
    b.qp.post_receive({});
    expose(b, {0, 0});
    wait_until([&] { return b.qp.state() == IBV_QPS_ERR; });
    EXPECT_NE(b.completion().status, IBV_WC_SUCCESS);
    if (on_rxe()) return;  // It raises no event.
    const auto event = b.next_event();
    EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
    EXPECT_EQ(event.element.qp, b.qp.get());
  });
}

TEST_P(RemoteAccess, NeedsTheRightLocalKey) {
  connected(
      [](End& a) {
        auto local = a.buffer.sge(0, 8);
        local.lkey ^= 1;
        EXPECT_EQ(a.qp.perform(GetParam().request(local, a.remote)),
                  GetParam().right == IBV_ACCESS_REMOTE_WRITE ? bad_source() : IBV_WC_LOC_PROT_ERR);
        EXPECT_EQ(a.qp.state(), IBV_QPS_ERR);
      },
      passive);
}

TEST(Protection, ARefusedWriteWithAnImmediateFailsItsReceive) {
  IWARP_LACKS("immediate within a Write");
  FARWIRE_ONLY("rxe flushes the receive");
  connected(
      [](End& a) {
        a.sync();
        const Remote wrong{a.remote.address, ~a.remote.rkey};
        EXPECT_EQ(a.qp.perform(Wr::write({a.buffer.sge(0, 64)}, wrong).immediate(1)),
                  IBV_WC_REM_ACCESS_ERR);
      },
      [](End& b) {
        b.qp.post_receive({});
        b.sync();
        EXPECT_EQ(b.completion().status, IBV_WC_LOC_ACCESS_ERR);
      });
}

TEST(Protection, AnEmptyRegionCanBeMadeAndAdmitsNothing) {
  connected(
      [](End& a) {
        EXPECT_EQ(a.qp.perform(Wr::write({a.buffer.sge(0, 1)}, a.link.hear<Remote>())),
                  IBV_WC_REM_ACCESS_ERR);
        a.sync();
      },
      [](End& b) {
        const Region empty(b.pd.get(), b.buffer.bytes(100, 0));
        b.link.tell(empty.remote());
        b.sync();
      });
}

TEST(Protection, ALongWriteThatEndsOutsideChangesNothing) {
  IWARP_LACKS("length ahead of a Write, so each segment is checked by itself");
  connected(
      [](End& a) {
        fill(a.buffer.bytes(), 1);
        EXPECT_EQ(a.qp.perform(Wr::write({a.buffer.sge(0, region_size)},
                                         a.remote + (a.settings.buffer - region_size + 1))),
                  IBV_WC_REM_ACCESS_ERR);
        a.sync();
      },
      [](End& b) {
        b.sync();
        EXPECT_TRUE(is_zero(b.buffer.bytes()));
      });
}

TEST(Protection, AFailureSparesEarlierRequestsAndFlushesLaterOnes) {
  connected(
      [](End& a) {
        fill(a.buffer.bytes(), 1);
        const Sges data{a.buffer.sge(0, 8)};
        a.qp.post(Wr::write(data, a.remote).id(1));
        // On iWARP a Write would have succeeded before the peer saw it.
        a.qp.post((on_iwarp() ? Wr::read(data, {}) : Wr::write(data, {})).id(2).unsignalled());
        a.qp.post(Wr::write(data, a.remote + 8).id(3).unsignalled());
        uint64_t id = 1;
        for (const auto status : {IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR}) {
          const auto done = a.completion();
          EXPECT_EQ(done.status, status);
          EXPECT_EQ(done.wr_id, id++);
        }
        a.sync();
      },
      [](End& b) {
        b.sync();
        EXPECT_TRUE(holds(b.buffer.bytes(0, 8), 1));
        EXPECT_TRUE(is_zero(b.buffer.bytes(8)));
      });
}

TEST(Protection, AMisalignedAtomicIsAnInvalidRequest) {
  SKIP_ON_RXE("refuses to post it");
  connected(
      [](End& a) {
        EXPECT_EQ(a.qp.perform(Wr::fetch_add(a.buffer.sge(0, 8), a.remote + 4, 1)),
                  IBV_WC_REM_INV_REQ_ERR);
      },
      [](End& b) {
        EXPECT_EQ(b.next_event().event_type, IBV_EVENT_QP_REQ_ERR);
        EXPECT_TRUE(is_zero(b.buffer.bytes()));
      });
}

TEST(Protection, ASendMustLieInARegionOfItsProtectionDomain) {
  for (const bool other_domain : {false, true}) {
    connected(
        [=](End& a) {
          const auto other = own(ibv_alloc_pd(a.context.get()));
          const Region region(other_domain ? other.get() : a.pd.get(), a.buffer.bytes(0, 100));
          auto data = region.sge();
          data.length += other_domain ? 0 : 1;
          EXPECT_EQ(a.qp.perform(Wr::send({data})),
                    other_domain ? bad_source() : IBV_WC_LOC_PROT_ERR);
          a.sync();
        },
        [](End& b) {
          b.qp.post_receive({b.buffer.sge()});
          b.sync();
          if (on_iwarp()) {  // The sender's failure ends the stream.
            EXPECT_EQ(b.completion().status, IBV_WC_WR_FLUSH_ERR);
            return;
          }
          EXPECT_TRUE(b.cq_stays_empty());
          EXPECT_EQ(b.qp.state(), IBV_QPS_RTS);
        });
  }
}

TEST(Protection, AReadNeedsLocalWriteAccess) {
  connected(
      [](End& a) {
        fill(a.buffer.bytes(), 1);
        const Region read_only(a.pd.get(), a.buffer.bytes(), 0);
        EXPECT_EQ(a.qp.perform(Wr::read({read_only.sge(0, 8)}, a.remote)), IBV_WC_LOC_PROT_ERR);
        EXPECT_TRUE(holds(a.buffer.bytes(), 1));
      },
      passive);
}

TEST(Protection, AReceiveNeedsLocalWriteAccess) {
  connected(
      [](End& a) {
        fill(a.buffer.bytes(), 1);
        a.sync();
        EXPECT_EQ(a.qp.perform(Wr::send({a.buffer.sge(0, 8)})),
                  on_iwarp() ? IBV_WC_WR_FLUSH_ERR : IBV_WC_REM_OP_ERR);
      },
      [](End& b) {
        const Region read_only(b.pd.get(), b.buffer.bytes(), 0);
        b.qp.post_receive({read_only.sge()});
        b.sync();
        // rxe blames the QP and not the region.
        EXPECT_EQ(b.completion().status, on_rxe() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_PROT_ERR);
        EXPECT_TRUE(is_zero(b.buffer.bytes()));
      });
}

TEST(Protection, ASendLongerThanItsReceiveFailsBothEnds) {
  for (const size_t room : {8UL, 64 * kib}) {
    connected(
        [=](End& a) {
          fill(a.buffer.bytes(), 1);
          a.sync();
          // rxe reports a malformed receive, at both ends.
          EXPECT_EQ(a.qp.perform(Wr::send({a.buffer.sge(0, room + 1)})),
                    on_rxe() ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR);
        },
        [=](End& b) {
          b.qp.post_receive({b.buffer.sge(0, room)});
          b.qp.post_receive({b.buffer.sge()});
          b.sync();
          EXPECT_EQ(b.completion().status, on_rxe() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_LEN_ERR);
          EXPECT_EQ(b.completion().status, IBV_WC_WR_FLUSH_ERR);
          EXPECT_TRUE(is_zero(b.buffer.bytes(room)));
        });
  }
}

// Both a Write and a Send must go unanswered after `spoil` has been done to the responder.
void expect_no_answer(const Side& spoil) {
  for (const bool write : {true, false}) {
    connected(
        impatient,
        [=](End& a) {
          fill(a.buffer.bytes(), 1);
          const Sges data{a.buffer.sge(0, 8)};
          a.sync();
          EXPECT_EQ(a.qp.perform(write ? Wr::write(data, a.remote) : Wr::send(data)), lost_peer());
          EXPECT_EQ(a.qp.state(), IBV_QPS_ERR);
          a.sync();
        },
        [&](End& b) {
          b.qp.post_receive({b.buffer.sge()});
          spoil(b);
          b.sync();
          b.sync();
          EXPECT_TRUE(is_zero(b.buffer.bytes()));
        });
  }
}

TEST(Retries, RunOutOnAPeerInError) {
  expect_no_answer([](End& b) { b.qp.move_to(IBV_QPS_ERR); });
}

TEST(Retries, RunOutOnAPeerThatWasDestroyed) {
  expect_no_answer([](End& b) { b.qp.destroy(); });
}

TEST(Retries, RunOutOnAPeerThatNeverGetsReady) {
  IWARP_LACKS("connection before both QPs are ready");
  expect_no_answer([](End& b) {
    b.qp.move_to(IBV_QPS_RESET);
    b.qp.connect(b.peer, IBV_QPS_INIT);
  });
}

TEST(Retries, RunOutOnAPeerThatExpectsAnotherSequenceNumber) {
  IWARP_LACKS("packet sequence numbers");
  expect_no_answer([](End& b) {
    b.qp.move_to(IBV_QPS_RESET);
    b.peer.psn -= 1000;
    b.qp.connect(b.peer);
    b.qp.post_receive({b.buffer.sge()});
  });
}

}  // namespace
}  // namespace behaviour
