// UC and UD queue pairs.

#include <arpa/inet.h>

#include <array>
#include <cstring>

#include "harness/end.hpp"

namespace behaviour {
namespace {

constexpr Settings uc{.type = IBV_QPT_UC};
constexpr Settings ud{.type = IBV_QPT_UD};

class Unreliable : public testing::Test {
 protected:
  void SetUp() override { IWARP_LACKS("UC or UD"); }
};
using Uc = Unreliable;
using Ud = Unreliable;

Owned<ibv_ah> handle_for_peer(const End& end, bool with_grh = false) {
  auto path = path_to(end.peer.port, with_grh);
  return own(ibv_create_ah(end.pd.get(), &path));
}

// A request may be refused when it is posted, or fail afterwards.
bool is_rejected(const End& end, const Wr& request) {
  return end.qp.try_post(request) != 0 || end.completion().status != IBV_WC_SUCCESS;
}

TEST_F(Uc, CarriesSendsAndWrites) {
  constexpr size_t size = 20'000;
  connected(
      uc,
      [](End& a) {
        fill(a.buffer.bytes(), 1);
        a.sync();
        a.qp.complete(Wr::send({a.buffer.sge(0, size)}));
        a.qp.complete(Wr::write({a.buffer.sge(size, size)}, a.remote + size));
        a.qp.complete(Wr::write({a.buffer.sge(2 * size, 8)}, a.remote + 2 * size).immediate(5));
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge(0, size)});
        b.qp.post_receive({});
        b.sync();
        EXPECT_EQ(b.success().byte_len, size_t{size});
        EXPECT_EQ(ntohl(b.success().imm_data), 5U);
        EXPECT_TRUE(holds(b.buffer.bytes(0, 2 * size + 8), 1));
      });
}

TEST_F(Uc, HasNoReadsOrAtomics) {
  connected(
      uc, [](End& a) { EXPECT_TRUE(is_rejected(a, Wr::read({a.buffer.sge(0, 8)}, a.remote))); },
      [](End& b) { EXPECT_TRUE(is_rejected(b, Wr::fetch_add(b.buffer.sge(0, 8), b.remote, 1))); });
}

TEST_F(Uc, DropsASendThatFindsNoReceiveAndGoesOn) {
  connected(
      uc,
      [](End& a) {
        fill(a.buffer.bytes(), 1);
        a.qp.complete(Wr::send({a.buffer.sge(0, 1)}));
        a.qp.complete(Wr::write({a.buffer.sge(0, 8)}, a.remote));
        a.sync();
        a.qp.complete(Wr::send({a.buffer.sge(0, 2)}));
      },
      [](End& b) {
        wait_until([&] { return load_word(b.buffer.bytes()) != 0; });
        b.qp.post_receive({b.buffer.sge(page)});
        b.sync();
        EXPECT_EQ(b.success().byte_len, 2U);
      });
}

TEST_F(Uc, DropsADeniedWriteWithoutTellingTheSender) {
  connected(
      uc,
      [](End& a) {
        fill(a.buffer.bytes(), 1);
        const Remote wrong{a.remote.address, a.remote.rkey ^ 1};
        a.sync();
        EXPECT_EQ(a.qp.perform(Wr::write({a.buffer.sge(0, 8)}, wrong)), IBV_WC_SUCCESS);
        a.qp.complete(Wr::send({}));
      },
      [](End& b) {
        b.qp.post_receive({});
        b.sync();
        b.success();
        EXPECT_TRUE(is_zero(b.buffer.bytes()));
      });
}

TEST_F(Ud, DataFollowsRoomForTheGrhUpToTheMtu) {
  const auto sizes = [](const End& end) {
    return std::array<size_t, 4>{0, 1, 500, 128UL << port_attributes(end.context.get()).active_mtu};
  };
  connected(
      ud,
      [&](End& a) {
        const auto ah = handle_for_peer(a);
        for (const size_t size : sizes(a)) {
          fill(a.buffer.bytes(0, size), size);
          a.sync();
          a.qp.complete(
              Wr::send({a.buffer.sge(0, size)}).immediate(size).to(ah.get(), a.peer.number));
        }
      },
      [&](End& b) {
        for (const size_t size : sizes(b)) {
          b.qp.post_receive({b.buffer.sge(0, grh_size), b.buffer.sge(page, size)});
          b.sync();
          const auto received = b.success();
          EXPECT_EQ(received.byte_len, grh_size + size);
          EXPECT_EQ(received.src_qp, b.peer.number);
          EXPECT_TRUE(b.peer.port.needs_grh || received.slid == b.peer.port.lid) << received.slid;
          EXPECT_EQ((received.wc_flags & IBV_WC_GRH) != 0, b.peer.port.needs_grh || on_roce());
          EXPECT_EQ(ntohl(received.imm_data), size);
          EXPECT_TRUE(holds(b.buffer.bytes(page, size), size));
        }
      });
}

TEST_F(Ud, ACompletionGivesTheAddressForAReply) {
  for (const bool with_grh : {false, true}) {
    connected(
        ud,
        [=](End& a) {
          const auto ah = handle_for_peer(a, with_grh);
          a.qp.post_receive({a.buffer.sge()});
          a.sync();
          a.qp.post(Wr::send({}).to(ah.get(), a.peer.number).unsignalled());
          EXPECT_EQ(a.success().byte_len, grh_size + 3);
        },
        [=](End& b) {
          b.qp.post_receive({b.buffer.sge()});
          b.sync();
          auto received = b.success();
          EXPECT_TRUE(!with_grh || (received.wc_flags & IBV_WC_GRH) != 0);
          auto* grh = reinterpret_cast<ibv_grh*>(b.buffer.bytes().data());
          const auto ah = own(ibv_create_ah_from_wc(b.pd.get(), &received, grh, port_number));
          b.qp.complete(Wr::send({b.buffer.sge(page, 3)}).to(ah.get(), received.src_qp));
        });
  }
}

TEST_F(Ud, OnEthernetTheRoomForTheGrhEndsWithAnIpv4Header) {
  connected(
      ud,
      [](End& a) {
        const auto ah = handle_for_peer(a, true);
        a.sync();
        a.qp.complete(Wr::send({}).to(ah.get(), a.peer.number));
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge()});
        b.sync();
        b.success();
        const bool is_ethernet = b.peer.port.needs_grh;
        EXPECT_EQ(std::to_integer<int>(b.buffer.bytes()[is_ethernet ? 20 : 0]) >> 4,
                  is_ethernet ? 4 : 6);
        const size_t source = is_ethernet ? 32 : 20;
        EXPECT_EQ(std::memcmp(&b.buffer.bytes()[source], &b.peer.port.gid.raw[12], 4), 0);
      });
}

TEST_F(Ud, DropsAWrongQkeyAndAWrongQpNumber) {
  connected(
      ud,
      [](End& a) {
        const auto ah = handle_for_peer(a);
        a.sync();
        a.qp.complete(Wr::send({}).immediate(1).to(ah.get(), a.peer.number, default_qkey + 1));
        a.qp.complete(Wr::send({}).immediate(2).to(ah.get(), a.peer.number + 50));
        a.qp.complete(Wr::send({}).immediate(3).to(ah.get(), a.peer.number));
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge()});
        b.sync();
        EXPECT_EQ(ntohl(b.success().imm_data), 3U);
      });
}

TEST_F(Ud, AQkeyWithItsTopBitSetMeansTheSendersOwn) {
  SKIP_ON_RXE("sends the request's Q_Key as it is");
  connected(
      ud,
      [](End& a) {
        const auto ah = handle_for_peer(a);
        a.sync();
        a.qp.complete(Wr::send({}).to(ah.get(), a.peer.number, 0x8000'0000));
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge()});
        b.sync();
        EXPECT_EQ(b.success().byte_len, grh_size);
      });
}

TEST_F(Ud, DropsADatagramThatFindsNoReceive) {
  connected(
      ud,
      [](End& a) {
        const auto ah = handle_for_peer(a);
        a.qp.complete(Wr::send({}).immediate(1).to(ah.get(), a.peer.number));
        a.sync();
        a.sync();
        a.qp.complete(Wr::send({}).immediate(2).to(ah.get(), a.peer.number));
      },
      [](End& b) {
        b.sync();
        EXPECT_TRUE(b.cq_stays_empty());
        b.qp.post_receive({b.buffer.sge()});
        b.sync();
        EXPECT_EQ(ntohl(b.success().imm_data), 2U);
      });
}

TEST_F(Ud, AReceiveWithNoRoomForTheGrhFails) {
  connected(
      ud,
      [](End& a) {
        const auto ah = handle_for_peer(a);
        fill(a.buffer.bytes(), 1);
        a.sync();
        a.qp.complete(Wr::send({a.buffer.sge(0, 100)}).to(ah.get(), a.peer.number));
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge(0, 100)});
        b.sync();
        // rxe reports a malformed receive.
        EXPECT_EQ(b.completion().status, on_rxe() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_LEN_ERR);
        EXPECT_TRUE(is_zero(b.buffer.bytes(100)));
      });
}

TEST_F(Ud, ADatagramBeyondTheMtuIsNotDelivered) {
  connected(
      ud,
      [](End& a) {
        const auto ah = handle_for_peer(a);
        const auto data = a.buffer.sge(0, (128 << port_attributes(a.context.get()).active_mtu) + 1);
        a.sync();
        // rxe drops it and reports success.
        EXPECT_EQ(is_rejected(a, Wr::send({data}).to(ah.get(), a.peer.number)), !on_rxe());
        a.sync();
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge()});
        b.sync();
        b.sync();
        EXPECT_TRUE(b.cq_stays_empty());
      });
}

TEST_F(Ud, HasNoWrites) {
  connected(
      ud,
      [](End& a) {
        const auto ah = handle_for_peer(a);
        EXPECT_TRUE(
            is_rejected(a, Wr::write({a.buffer.sge(0, 8)}, {}).to(ah.get(), a.peer.number)));
      },
      passive);
}

TEST_F(Ud, AStoppedOrDeadReceiverDoesNotHoldUpTheSender) {
  run([] {
    Process receiver([](const Link& link) {
      const End b(link, ud);
      for (uint32_t n = 0; n < ud.depth; ++n) b.qp.post_receive({b.buffer.sge()});
      b.sync();
      await_death();
    });
    const End a(receiver.link(), ud);
    const auto ah = handle_for_peer(a);
    const auto datagram = Wr::send({a.buffer.sge(0, 1024)}).to(ah.get(), a.peer.number);
    a.sync();
    a.qp.complete(datagram);
    receiver.stop();
    for (int n = 0; n < 2000; ++n) ASSERT_EQ(a.qp.perform(datagram), IBV_WC_SUCCESS);
    receiver.kill();
    EXPECT_EQ(a.qp.perform(datagram), IBV_WC_SUCCESS);
  });
}

}  // namespace
}  // namespace behaviour
