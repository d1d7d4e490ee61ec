// Which wire carries a message, what it counts, and the rules that RoCEv2 adds.

#include <arpa/inet.h>

#include <array>
#include <deque>

#include "harness/counters.hpp"
#include "harness/end.hpp"

namespace behaviour {
namespace {

TEST(Counters, GiveOperationsBytesAndErrors) {
  FARWIRE_ONLY("they are read with `farwire stat`");
  connected(
      [](End& a) {
        a.sync();
        for (int n = 0; n < 3; ++n) a.qp.complete(Wr::write({a.buffer.sge(0, 1000)}, a.remote));
        a.qp.complete(Wr::read({a.buffer.sge(0, 70'000)}, a.remote));
        a.qp.complete(Wr::fetch_add(a.buffer.sge(0, 8), a.remote, 1));
        a.qp.complete(Wr::send({a.buffer.sge(0, 5)}));
        a.sync();
        EXPECT_EQ(a.qp.perform(Wr::read({a.buffer.sge(0, 8)}, {0, 0})), IBV_WC_REM_ACCESS_ERR);
        EXPECT_EQ(a.qp.perform(Wr::send({})), IBV_WC_WR_FLUSH_ERR);
        EXPECT_EQ(wire_counter("write/operations"), 3U);
        EXPECT_EQ(wire_counter("write/bytes"), 3000U);
        EXPECT_EQ(wire_counter("read/bytes"), 70'000U);
        EXPECT_EQ(wire_counter("atomic/operations"), 1U);
        EXPECT_EQ(wire_counter("send/bytes"), 5U);
        EXPECT_EQ(counter("/errors/failed"), 1U);
        EXPECT_EQ(counter("/errors/flushed"), 1U);
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge()});
        b.sync();
        b.success();
        EXPECT_EQ(wire_counter("receive/bytes"), 5U);
        b.sync();
      });
}

TEST(Timeout, IsNotDeclaredWhileTheAnswerWaitsInTheSocket) {
  ROCE_ONLY("no other wire has timeouts of its own");
  run([] {
    const auto relay = [](const Process& from, const Process& to) {
      to.link().tell(from.link().hear<QpAddress>());
    };
    const auto role = [](bool sends) {
      return [sends](const Link& link) {
        const Node node;
        const Qp qp(node);
        qp.connect(link.exchange(qp.address()));
        qp.post_receive({});
        link.sync();
        link.sync();
        if (sends) qp.post(Wr::send({}));
        link.sync();
        if (sends) link.sync();
        next_success(node.cq.get());
        link.sync();
        await_death();
      };
    };
    const Process sender(role(true), Host::same);
    const Process receiver(role(false));
    relay(sender, receiver);
    relay(receiver, sender);
    for (const Process* one : {&sender, &receiver}) one->link().sync();
    receiver.stop();
    for (int step = 0; step < 2; ++step) sender.link().sync();
    sender.stop();
    const uint64_t before = counter("/errors/retransmitted", sender.pid());
    receiver.resume();
    for (int step = 0; step < 3; ++step) receiver.link().sync();
    std::this_thread::sleep_for(100ms);
    sender.resume();
    for (int step = 0; step < 2; ++step) sender.link().sync();
    EXPECT_EQ(counter("/errors/retransmitted", sender.pid()), before);
  });
}

TEST(Wires, OneCqServesALocalPeerByMemoryAndARemoteOneByRoce) {
  SKIP_IF(!has_two_hosts() || on_iwarp(), "it needs two hosts and --wire auto");
  static constexpr std::array<size_t, 2> sizes{3000, 5000};
  const auto sender = [](size_t size) {
    return [size](const Link& link) {
      const End a(link);
      fill(a.buffer.bytes(), size);
      a.qp.complete(Wr::send({a.buffer.sge(0, size)}));
      a.sync();
    };
  };
  run([&] {
    std::array peers{Process(sender(sizes[0]), Host::same), Process(sender(sizes[1]))};
    const Node node;
    std::deque<Qp> qps;
    for (size_t n = 0; n < peers.size(); ++n) {
      meet(peers.at(n).link(), qps.emplace_back(node), node.buffer);
      qps.back().post_receive({node.buffer.sge(n * 2 * page, 2 * page)}, n);
    }
    for (size_t count = 0; count < peers.size(); ++count) {
      const size_t n = next_success(node.cq.get()).wr_id;
      EXPECT_TRUE(holds(node.buffer.bytes(n * 2 * page, sizes.at(n)), sizes.at(n)));
    }
    EXPECT_EQ(shm_counter("receive/bytes"), sizes[0]);
    EXPECT_EQ(counter("/wires/roce/receive/bytes"), sizes[1]);
    for (auto& peer : peers) {
      peer.link().sync();
      peer.join();
    }
  });
}

ibv_mtu largest_mtu() {
  const auto context = own(open_device());
  return port_attributes(context.get()).active_mtu;
}

TEST(PathMtu, MessagesAroundEachSizeArriveWhole) {
  const auto with_each_size = [](const std::function<void(End&, size_t)>& step) {
    return [step](const Link& link) {
      for (int mtu = IBV_MTU_256; mtu <= largest_mtu(); ++mtu) {
        End end(link, {.mtu = static_cast<ibv_mtu>(mtu)});
        const size_t bytes = 128UL << mtu;
        for (const size_t size : {bytes - 1, bytes, bytes + 1, 3 * bytes}) step(end, size);
        end.sync();
      }
    };
  };
  run(with_each_size([](End& a, size_t size) {
        fill(a.buffer.bytes(0, size), size);
        a.qp.complete(Wr::write({a.buffer.sge(0, size)}, a.remote + 4 * page));
        a.qp.complete(Wr::read({a.buffer.sge(4 * page, size)}, a.remote + 4 * page));
        a.qp.complete(Wr::send({a.buffer.sge(4 * page, size)}));
      }),
      with_each_size([](End& b, size_t size) {
        b.qp.post_receive({b.buffer.sge(0, 4 * page)});
        EXPECT_EQ(b.success().byte_len, size);
        EXPECT_TRUE(holds(b.buffer.bytes(0, size), size));
      }));
}

TEST(PathMtu, AMismatchFailsOnlyTheMessagesThatNeedTheLargerOne) {
  ROCE_ONLY("shared memory has no packets");
  run(
      [](const Link& link) {
        const End a(link, {.mtu = largest_mtu()});
        fill(a.buffer.bytes(), 1);
        EXPECT_EQ(a.qp.perform(Wr::write({a.buffer.sge(0, 64)}, a.remote)), IBV_WC_SUCCESS);
        EXPECT_EQ(a.qp.perform(Wr::write({a.buffer.sge(0, 8 * kib)}, a.remote + 64)),
                  IBV_WC_REM_INV_REQ_ERR);
        a.sync();
      },
      [](const Link& link) {
        const End b(link, {.mtu = static_cast<ibv_mtu>(largest_mtu() - 2)});
        b.sync();
        EXPECT_TRUE(holds(b.buffer.bytes(0, 64), 1));
        EXPECT_TRUE(is_zero(b.buffer.bytes(64)));
      });
}

// Each round has some hundreds of packets, so 2% of loss strikes every kind of them many times.
TEST(Loss, EveryRequestSucceedsOnceInOrderAndIntact) {
  SKIP_IF(variable("BEHAVIOUR_LOSSY", "").empty(), "this network loses nothing");
  constexpr uint32_t rounds = 500;
  constexpr size_t part = 64 * kib;
  const auto size_of = [](uint32_t round) { return round % 2 == 0 ? part - round : round; };
  connected(
      [&](End& a) {
        for (uint32_t round = 0; round < rounds; ++round) {
          const size_t size = size_of(round);
          fill(a.buffer.bytes(part, size), round);
          a.qp.post(Wr::write({a.buffer.sge(part, size)}, a.remote + part).id(0));
          a.qp.post(Wr::fetch_add(a.buffer.sge(0, 8), a.remote, 1).id(1));
          a.qp.post(Wr::read({a.buffer.sge(2 * part, size)}, a.remote + part).id(2));
          a.qp.post(Wr::send({a.buffer.sge(part, size)}).immediate(round).id(3));
          for (uint64_t id = 0; id < 4; ++id) ASSERT_EQ(a.success().wr_id, id);
          ASSERT_EQ(load_word(a.buffer.bytes()), round);
          ASSERT_TRUE(holds(a.buffer.bytes(2 * part, size), round));
        }
        EXPECT_GT(counter("/errors/retransmitted"), 0U);
        EXPECT_EQ(counter("/errors/bad_packets"), 0U);
      },
      [&](End& b) {
        for (uint32_t round = 0; round < rounds; ++round) {
          b.qp.post_receive({b.buffer.sge(2 * part, part)});
          const auto received = b.success();
          ASSERT_EQ(ntohl(received.imm_data), round);
          ASSERT_EQ(received.byte_len, size_of(round));
          ASSERT_TRUE(holds(b.buffer.bytes(2 * part, size_of(round)), round));
        }
        EXPECT_EQ(load_word(b.buffer.bytes()), uint64_t{rounds});
      });
}

}  // namespace
}  // namespace behaviour
