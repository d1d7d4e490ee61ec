// Requests that farwire holds back for a batch, or leaves to the owner of the memory.

#include <array>

#include "harness/end.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

constexpr size_t burst_length = 20;
constexpr size_t burst_piece = 8;

void post_burst(const End& end, size_t seed) {
  fill(end.buffer.bytes(0, burst_length * burst_piece), seed);
  std::vector<Wr> writes;
  for (size_t offset = 0; offset < burst_length * burst_piece; offset += burst_piece) {
    writes.push_back(Wr::write({end.buffer.sge(offset, burst_piece)}, end.remote + offset));
  }
  for (Wr& write : writes) {
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(end.qp.get(), write.raw(), &refused));
  }
}

void await_burst(const End& end, size_t seed) {
  const Bytes bytes = end.buffer.bytes(0, burst_length * burst_piece);
  std::array<std::byte, burst_length * burst_piece> expected{};
  fill(expected, seed);
  wait_until([&] { return load_last_byte(bytes) == expected.back(); });
  EXPECT_TRUE(holds(bytes, seed));
}

// Makes the poster pass for a polling program.
void warm_up(const End& end) {
  for (int round = 0; round < 4; ++round) {
    post_burst(end, 1);
    for (size_t n = 0; n < burst_length; ++n) end.success();
  }
  for (int polls = 0; polls < 1000; ++polls) poll_one(end.cq.get());
}

TEST(Burst, LeavesThoughTheProgramMakesNoFurtherCall) {
  connected(
      [](End& a) {
        warm_up(a);
        post_burst(a, 2);
      },
      [](End& b) { await_burst(b, 2); });
}

void expect_burst_before(const Side& ending) {
  FARWIRE_ONLY("an adapter is quick enough, but nothing promises it");
  // On RC a late ACK shrinks RoCEv2's congestion window, which would then hold the burst back.
  const Settings settings{.type = on_roce() ? IBV_QPT_UC : IBV_QPT_RC};
  run(
      [=](const Link& link) {
        End a(link, settings);
        warm_up(a);
        a.sync();
        post_burst(a, 2);
        ending(a);
      },
      [=](const Link& link) {
        const End b(link, settings);
        b.sync();
        await_burst(b, 2);
      });
}

TEST(Burst, LeavesBeforeItsQpGoes) {
  expect_burst_before([](End& a) { a.qp.destroy(); });
}

TEST(Burst, LeavesBeforeItsProcessEnds) {
  expect_burst_before([](End&) { leave(); });
}

TEST(Burst, LeavesBeforeItsRegionGoes) {
  SKIP_IF(on_shared_memory(), "a Write that is taken back from its owner reads its source again");
  expect_burst_before([](End& a) {
    a.buffer.deregister();
    for (size_t n = 0; n < burst_length; ++n) a.success();
  });
}

// The first end connects alone, so that on shared memory replies and requests share one link.
Role reader(bool is_first) {
  return [=](const Link& link) {
    constexpr size_t size = 16 * kib;
    const Node node;
    const Qp qp(node);
    const auto other = link.exchange(Introduction{qp.address(), node.buffer.remote()});
    fill(node.buffer.bytes(0, size), 3);
    if (!is_first) link.sync();
    qp.connect(other.qp);
    if (is_first) link.sync();
    link.sync();
    for (int round = 0; round < 30; ++round) {
      for (int n = 0; n < 32; ++n) qp.post(Wr::read({node.buffer.sge(size, size)}, other.buffer));
      for (int n = 0; n < 32; ++n) next_success(node.cq.get());
    }
    EXPECT_TRUE(holds(node.buffer.bytes(size, size), 3));
    link.sync();
  };
}

TEST(Burst, ReadsInBothDirectionsDoNotBlockEachOther) {
  SKIP_IF(on_iwarp(), "it connects without rdma_cm");
  run(reader(true), reader(false));
}

class StoppedOwner : public testing::Test {
 protected:
  void SetUp() override {
    SHARED_MEMORY_ONLY("elsewhere nothing answers for a stopped process");
    SKIP_IF(shm_tier() == "ring" || !may_read_its_child(), "every request needs the owner");
  }
};

TEST_F(StoppedOwner, HoldsUpNothingFromTheMiddleOfALongCopy) {
  run([] {
    Process owner([](const Link& link) {
      const End b(link);
      while (!link.has_news()) {
        for (int polls = 0; polls < 1000; ++polls) poll_one(b.cq.get());
      }
    });
    const End a(owner.link());
    a.make_contact();
    for (int round = 0; round < 20; ++round) {
      {
        const Thread stopper([&] { owner.stop(); });
        while (!stopper.finished()) a.qp.complete(Wr::write({a.buffer.sge()}, a.remote));
      }
      a.qp.complete(Wr::write({a.buffer.sge(0, 8)}, a.remote));
      owner.resume();
    }
  });
}

TEST_F(StoppedOwner, DoesNotLandAWriteLaterWhoseQpHasBeenDestroyed) {
  run([] {
    const Pages common(page, MAP_SHARED | MAP_ANONYMOUS);
    Process owner([&](const Link& link) {
      const End b(link);
      const Region region(b.pd.get(), common.bytes());
      link.tell(region.remote());
      for (int polls = 1; polls % 1024 != 0 || !link.has_news(); ++polls) poll_one(b.cq.get());
      for (int polls = 0; polls < 1000; ++polls) poll_one(b.cq.get());
      link.sync();
    });
    End a(owner.link());
    fill(a.buffer.bytes(0, 8), 4);
    const Wr write = Wr::write({a.buffer.sge(0, 8)}, a.link.hear<Remote>());
    for (int round = 0; round < 1000; ++round) a.qp.complete(write);
    owner.stop();
    a.qp.post(write);
    a.qp.destroy();
    store_word(common.bytes(), 0);
    owner.resume();
    a.sync();
    EXPECT_EQ(load_word(common.bytes()), 0U);
    owner.join();
  });
}

}  // namespace
}  // namespace behaviour
