// On-demand regions follow whatever is mapped, and memory that is not gives an error.

#include <sys/mman.h>

#include <array>

#include "harness/end.hpp"

namespace behaviour {
namespace {

constexpr unsigned on_demand = all_rights | IBV_ACCESS_ON_DEMAND;
constexpr size_t long_size = 100 * kib;

// The address stays reserved, so that nothing else comes to lie there.
void replace(Bytes bytes, int protection) {
  const void* start =
      mmap(bytes.data(), bytes.size(), protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  check(start == MAP_FAILED ? -1 : 0);
}

Region implicit_region(const Node& node) {
  return {node.pd.get(), Bytes(static_cast<std::byte*>(nullptr), SIZE_MAX), on_demand};
}

ibv_sge sge_in(const Region& implicit, Bytes bytes) {
  return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()),
          implicit.mr()->lkey};
}

bool is_resident(Bytes bytes) {
  unsigned char state = 0;
  check(mincore(bytes.data(), page, &state));
  return (state & 1) != 0;
}

class OnDemand : public testing::Test {
 protected:
  void SetUp() override { SKIP_ON_RXE("has no on-demand paging"); }
};

TEST_F(OnDemand, IsAdvertised) {
  run([] {
    const Node node;
    ibv_device_attr_ex attributes{};
    check(ibv_query_device_ex(node.context.get(), nullptr, &attributes));
    EXPECT_EQ(attributes.odp_caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
    EXPECT_NE(attributes.odp_caps.per_transport_caps.rc_odp_caps & IBV_ODP_SUPPORT_ATOMIC, 0U);
  });
}

TEST_F(OnDemand, FollowsMemoryThatIsMappedLaterAndMappedAgain) {
  for (const size_t size : {page, 25 * page}) {
    connected(
        [](End& a) {
          use_region(a);
          use_region(a);
        },
        [=](End& b) {
          const Pages pages(size);
          replace(pages.bytes(), PROT_NONE);
          const Region region(b.pd.get(), pages.bytes(), on_demand);
          for (int round = 0; round < 2; ++round) {
            replace(pages.bytes(), PROT_READ | PROT_WRITE);
            offer_region(b, region);
          }
        });
  }
}

TEST_F(OnDemand, AnImplicitRegionServesAnyBufferBesideOrdinaryOnes) {
  connected(
      [](End& a) {
        const Region everything = implicit_region(a);
        const Pages pages(long_size);
        const Bytes bytes = pages.bytes();
        const Sges mixed{a.buffer.sge(0, long_size), sge_in(everything, bytes)};
        for (const Remote remote : {a.remote, a.link.hear<Remote>()}) {
          fill(a.buffer.bytes(), remote.rkey);
          fill(bytes, remote.rkey, long_size);
          a.qp.complete(Wr::write(mixed, remote));
          fill(a.buffer.bytes(), 0);
          a.qp.complete(Wr::read({a.buffer.sge(0, 2 * long_size)}, remote));
          EXPECT_TRUE(holds(a.buffer.bytes(0, 2 * long_size), remote.rkey));
          a.qp.complete(Wr::read({mixed[1]}, remote));
          EXPECT_TRUE(holds(bytes, remote.rkey));
          a.qp.complete(Wr::fetch_add(sge_in(everything, bytes.subspan(8, 8)), remote, 0));
          EXPECT_TRUE(holds(bytes.subspan(8, 8), remote.rkey));
        }
        a.sync();
      },
      [](End& b) {
        const Region everything = implicit_region(b);
        const Pages pages(2 * long_size);
        b.link.tell(Remote{sge_in(everything, pages.bytes()).addr, everything.mr()->rkey});
        b.sync();
      });
}

using Request = Wr (*)(ibv_sge local, Remote remote);
constexpr std::array<Request, 3> one_sided{
    [](ibv_sge l, Remote r) { return Wr::write({l}, r); },
    [](ibv_sge l, Remote r) { return Wr::read({l}, r); },
    [](ibv_sge l, Remote r) {
      return Wr::fetch_add({l.addr + l.length - 8, 8, l.lkey}, r + (l.length - 8), 1);
    }};

// Its last page is missing.
struct Holed : Region {
  Holed(const Node& node, size_t size) : Region(node.pd.get(), size, on_demand) {
    replace(bytes().last(page), PROT_NONE);
  }
};

TEST_F(OnDemand, MissingRemoteMemoryIsAnAccessError) {
  for (const Request request : one_sided) {
    connected(
        [=](End& a) {
          EXPECT_EQ(a.qp.perform(request(a.buffer.sge(0, long_size), a.link.hear<Remote>())),
                    IBV_WC_REM_ACCESS_ERR);
        },
        [](End& b) {
          const Holed region(b, long_size);
          b.link.tell(region.remote());
          EXPECT_EQ(b.next_event().event_type, IBV_EVENT_QP_ACCESS_ERR);
        });
  }
}

TEST_F(OnDemand, MissingLocalMemoryIsAProtectionError) {
  const Request send = [](ibv_sge l, Remote) { return Wr::send({l}); };
  for (const Request request : {one_sided[0], one_sided[1], one_sided[2], send}) {
    for (const size_t size : {page, long_size}) {
      connected(
          [=](End& a) {
            const Holed region(a, size);
            EXPECT_EQ(a.qp.perform(request(region.sge(), a.remote)), IBV_WC_LOC_PROT_ERR);
          },
          [](End& b) { b.qp.post_receive({b.buffer.sge()}); });
    }
  }
}

TEST_F(OnDemand, AReceiveIntoMissingMemoryFailsAtBothEnds) {
  for (const size_t size : {page, long_size}) {
    connected(
        [=](End& a) { EXPECT_NE(a.qp.perform(Wr::send({a.buffer.sge(0, size)})), IBV_WC_SUCCESS); },
        [=](End& b) {
          const Holed region(b, size);
          b.qp.post_receive({region.sge()});
          EXPECT_EQ(b.completion().status, IBV_WC_LOC_PROT_ERR);
        });
  }
}

TEST_F(OnDemand, AtomicsAgreeWithThoseThroughAnOrdinaryRegion) {
  constexpr uint64_t rounds = 2000;
  connected(
      [](End& a) {
        const Qp other(a);
        const Remote word = meet(a.link, other, a.buffer).buffer;
        for (uint64_t round = 0; round < rounds / 20; ++round) {
          for (int i = 0; i < 20; ++i) other.post(Wr::fetch_add(a.buffer.sge(0, 8), word, 1));
          for (int i = 0; i < 20; ++i) a.qp.post(Wr::fetch_add(a.buffer.sge(8, 8), a.remote, 1));
          for (int i = 0; i < 40; ++i) a.success();
        }
        a.sync();
      },
      [](End& b) {
        const Qp other(b);
        const Region alias(b.pd.get(), b.buffer.bytes(), on_demand);
        meet(b.link, other, alias);
        b.sync();
        EXPECT_EQ(load_word(b.buffer.bytes()), 2 * rounds);
      });
}

TEST_F(OnDemand, AtomicsAgreeWithTheOwnersProcessor) {
  FARWIRE_ONLY("it advertises global atomics");
  constexpr uint64_t rounds = 2000;
  connected(
      [](End& a) {
        const auto word = a.link.hear<Remote>();
        for (uint64_t round = 0; round < rounds / 20; ++round) {
          for (int i = 0; i < 20; ++i) a.qp.post(Wr::fetch_add(a.buffer.sge(0, 8), word, 1));
          for (int i = 0; i < 20; ++i) a.success();
        }
        a.sync();
      },
      [](End& b) {
        const Region region(b.pd.get(), page, on_demand);
        std::atomic_ref word(*reinterpret_cast<uint64_t*>(region.bytes().data()));
        b.link.tell(region.remote());
        uint64_t own = 0;
        spin_until([&] {
          for (int i = 0; i < 1000; ++i, ++own) ++word;
          return b.link.has_news();
        });
        b.sync();
        EXPECT_EQ(word, own + rounds);
      });
}

TEST_F(OnDemand, AdviceBringsPagesInAndChecksItsRange) {
  run([] {
    const Node node;
    const Region region(node.pd.get(), 2 * page, on_demand);
    const Region read_only(node.pd.get(), page, IBV_ACCESS_ON_DEMAND);
    const auto advise = [&](ibv_sge range, uint32_t flags = IBV_ADVISE_MR_FLAG_FLUSH) {
      return ibv_advise_mr(node.pd.get(), IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, flags, &range, 1);
    };
    EXPECT_FALSE(is_resident(region.bytes()));
    EXPECT_EQ(advise(region.sge(0, page)), 0);
    constexpr int populate_for_writing = 23;
    if (madvise(node.buffer.bytes().data(), page, populate_for_writing) == 0) {
      EXPECT_TRUE(is_resident(region.bytes()));
    }
    EXPECT_EQ(advise(region.sge(), 0x80), EINVAL);
    EXPECT_EQ(advise(node.buffer.sge()), EINVAL);
    EXPECT_EQ(advise(read_only.sge()), EPERM);
    EXPECT_EQ(advise({region.sge().addr, 3 * page, region.sge().lkey}), EFAULT);
    const Region everything = implicit_region(node);
    EXPECT_EQ(advise({0, page, everything.mr()->lkey}), EFAULT);
  });
}

}  // namespace
}  // namespace behaviour
