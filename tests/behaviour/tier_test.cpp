// How shared memory reaches another process: the choice of tier, and the moving of pages.

#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>

#include "harness/counters.hpp"
#include "harness/end.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

constexpr size_t tier_size = 16 * page;

class Tier : public testing::Test {
 protected:
  void SetUp() override { SHARED_MEMORY_ONLY("other wires have no tiers"); }

  // The tier for memory that peers cannot map. A requester is its responder's parent.
  static std::string unmapped() {
    return shm_tier() != "ring" && may_read_its_child() ? "copy" : "ring";
  }
  static std::string mappable() {
    return shm_tier() == "auto" || shm_tier() == "map" ? "map" : unmapped();
  }
  static std::string ordinary() { return shm_tier() == "map" ? "map" : unmapped(); }

  // Writes to the place that the responder names until `tier` carries a whole Write. The first
  // ones may take a slower tier while descriptors are being passed.
  static Side is_carried_by(const std::string& tier) {
    return [tier](End& a) {
      const auto remote = a.link.hear<Remote>();
      const auto path = "/wires/shm/" + tier + "/write/bytes";
      wait_until([&] {
        const uint64_t before = counter(path);
        a.qp.complete(Wr::write({a.buffer.sge(0, 100)}, remote));
        return counter(path) == before + 100;
      });
      a.sync();
    };
  }
  static void expose(const End& b, Bytes bytes) {
    const Region region(b.pd.get(), bytes);
    b.link.tell(region.remote());
    b.sync();
  }
};

TEST_F(Tier, OrdinaryMemoryIsMappedOnlyOnRequest) {
  connected(is_carried_by(ordinary()), [](End& b) { expose(b, Pages(tier_size).bytes()); });
}

TEST_F(Tier, AThreadedProgramsMemoryIsMovedOnlyOnRequest) {
  connected(is_carried_by(ordinary()), [](End& b) {
    const Pages pages(tier_size);
    std::atomic<bool> registered = false;
    // Its stack is likely to end where the pages begin.
    const Thread bystander([&] { wait_until([&] { return registered.load(); }); });
    bystander.wait_until_asleep();
    const Region region(b.pd.get(), pages.bytes());
    registered = true;
    EXPECT_EQ(is_shared(pages.bytes().data()), ordinary() == "map");
    b.link.tell(region.remote());
    b.sync();
  });
}

TEST_F(Tier, AStreamToAPassiveOwnerTakesTheRingAndItsThreadSleepsAfterwards) {
  SKIP_IF(ordinary() != "copy" || variable("FARWIRE_POLL_POLICY", "") == "off",
          "there is no choice to make");
  SKIP_IF(sanitized, "a sanitizer leaves gaps between the posts");
  connected(
      {.depth = 256},
      [](End& a) {
        Wr write = Wr::write({a.buffer.sge(0, 8)}, a.remote);
        std::vector<ibv_send_wr> chain(255, *write.unsignalled().raw());
        for (size_t n = 1; n < chain.size(); ++n) chain[n - 1].next = &chain[n];
        wait_until([&] {
          ibv_send_wr* refused = nullptr;
          check(ibv_post_send(a.qp.get(), chain.data(), &refused));
          a.qp.complete(Wr::write({}, a.remote));
          return counter("/wires/shm/ring/write/bytes") != 0;
        });
        a.sync();
      },
      [](End& b) {
        b.sync();
        for (const std::string& name : entries("/proc/self/task")) {
          const int thread = std::stoi(name);
          wait_until(
              [&] { return thread == gettid() || status_field(thread, "State").starts_with('S'); });
        }
      });
}

TEST_F(Tier, NobodyIsLetPastYama) {
  const bool copies = shm_tier() != "ring" && may_read_its_parent();
  connected([](End& b) { expose(b, Pages(tier_size).bytes(8)); },
            is_carried_by(copies ? "copy" : "ring"));
}

TEST_F(Tier, AProgramWithLockedPagesKeepsThemLocked) {
  SKIP_IF(sanitized, "sanitizers turn mlock into nothing");
  SKIP_IF(shm_tier() == "map", "the user has asked for pages to be moved");
  connected(is_carried_by(unmapped()), [](End& b) {
    const Pages pages(4 * page);
    check(mlock(pages.bytes().data(), pages.bytes().size()));
    expose(b, pages.bytes());
    EXPECT_EQ(std::stoul(status_field(getpid(), "VmLck")) * kib, pages.bytes().size());
  });
}

TEST_F(Tier, ASealedMemfdIsMapped) {
  connected(is_carried_by(mappable()), [](End& b) {
    const File file(File::Kind::sealed_memfd, tier_size);
    expose(b, Pages(tier_size, MAP_SHARED, file.fd()).bytes());
  });
}

TEST_F(Tier, ASystemVSegmentIsMapped) {
  connected(is_carried_by(mappable()), [](End& b) { expose(b, attach_segment(tier_size)); });
}

TEST_F(Tier, AFileThatCanShrinkIsNotMapped) {
  for (const File::Kind kind : {File::Kind::memfd, File::Kind::temporary}) {
    connected(is_carried_by(unmapped()), [=](End& b) {
      const File file(kind, tier_size);
      expose(b, Pages(tier_size, MAP_SHARED, file.fd()).bytes());
    });
  }
}

TEST_F(Tier, RegisteredMemoryStaysAsItWasMapped) {
  SKIP_IF(shm_tier() == "map", "the user has asked for pages to be moved");
  SKIP_IF(sanitized, "a sanitizer does not follow a raw fork");
  connected(use_region, [](End& b) {
    offer_buffer(b);
    const Bytes bytes = b.buffer.bytes();
    // As with _Fork, no handler runs.
    const auto child = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
    if (child == 0) {
      fill(bytes, 1);
      _exit(0);
    }
    EXPECT_EQ(waitpid(child, nullptr, 0), child);
    EXPECT_TRUE(holds(bytes, 103));
    check(madvise(bytes.data(), bytes.size(), MADV_DONTNEED));
    EXPECT_TRUE(is_zero(bytes));
  });
}

TEST_F(Tier, APartialPageIsNotMoved) {
  connected(is_carried_by(unmapped()), [](End& b) { expose(b, Pages(tier_size).bytes(8)); });
}

TEST_F(Tier, AStackIsNotMoved) {
  SKIP_IF(sanitized, "a sanitizer may keep locals elsewhere");
  connected(is_carried_by(unmapped()), [](End& b) {
    alignas(page) std::array<std::byte, tier_size> stack{};
    expose(b, stack);
  });
}

TEST_F(Tier, MemoryIsOrdinaryAgainAfterDeregistration) {
  connected(use_region, [](End& b) {
    offer_buffer(b);
    b.buffer.deregister();
    const Bytes bytes = b.buffer.bytes();
    EXPECT_FALSE(is_shared(bytes.data()));
    EXPECT_TRUE(holds(bytes, 103));
    check(madvise(bytes.data(), bytes.size(), MADV_DONTNEED));
    EXPECT_TRUE(is_zero(bytes));
  });
}

// Counts in each word of `pages` for as long as `disturbance` runs in this thread.
void expect_no_lost_store(Bytes pages, const std::function<void()>& disturbance) {
  std::atomic<bool> finished = false;
  std::atomic<uint64_t> laps = 0;
  const Thread counter([&] {
    for (; !finished; ++laps) {
      for (size_t offset = 0; offset < pages.size(); offset += page) {
        ASSERT_EQ(load_word(pages.subspan(offset)), laps);
        store_word(pages.subspan(offset), laps + 1);
      }
    }
  });
  wait_until([&] { return laps > 0; });
  disturbance();
  finished = true;
}

TEST_F(Tier, RegisteringLosesNoStoreOfAnotherThread) {
  SKIP_IF(shm_tier() == "map", "the user has promised that no thread stores meanwhile");
  run([] {
    const Node node;
    const Pages pages(mib);
    expect_no_lost_store(pages.bytes(), [&] {
      for (int n = 0; n < 50; ++n) Region(node.pd.get(), pages.bytes()).deregister();
    });
  });
}

TEST_F(Tier, MovingBackLosesNoStoreOfAnotherThread) {
  for (int round = 0; round < 3; ++round) {
    run([] {
      Node node({.buffer = 4 * mib});
      expect_no_lost_store(node.buffer.bytes(), [&] { node.buffer.deregister(); });
    });
  }
}

TEST_F(Tier, MovingLosesNoWriteToAnOverlappingRegion) {
  connected(
      [](End& a) {
        const auto remote = a.link.hear<Remote>();
        for (uint64_t n = 1; !a.link.has_news(); ++n) {
          store_word(a.buffer.bytes(), n);
          a.qp.complete(Wr::write({a.buffer.sge(0, 8)}, remote));
          a.qp.complete(Wr::read({a.buffer.sge(8, 8)}, remote));
          ASSERT_EQ(load_word(a.buffer.bytes(8)), n);
        }
        a.sync();
      },
      [](End& b) {
        const Pages pages(mib);
        const Region word(b.pd.get(), pages.bytes(page + 8, 8));
        b.link.tell(word.remote());
        wait_until([&] { return load_word(word.bytes()) != 0; });
        for (int n = 0; n < 50; ++n) Region(b.pd.get(), pages.bytes()).deregister();
        b.sync();
      });
}

// The QP's link to its peer needs descriptors, where an adapter needs none.
TEST_F(Tier, ASendDoesNotSucceedIfItsReceiverCouldNotLink) {
  SKIP_IF(sanitized, "sanitizers need descriptors of their own");
  for (rlim_t spare = 0; spare < 7; ++spare) {
    SCOPED_TRACE(spare);
    run(
        [](const Link& link) {
          const Node node(impatient);
          const Qp qp(node);
          const auto peer = link.exchange(qp.address());
          if (link.hear<int>() != 0) return;
          qp.connect(peer);
          link.tell(qp.perform(Wr::send({node.buffer.sge(0, 8)})));
          link.sync();
        },
        [=](const Link& link) {
          const Node node;
          const Qp qp(node);
          const auto peer = link.exchange(qp.address());
          qp.connect(peer, IBV_QPS_INIT);
          qp.post_receive({node.buffer.sge()});
          const Limit limit(RLIMIT_NOFILE, open_descriptors().back() + 1 + spare);
          std::vector<int> fillers{dup(0)};
          while (fillers.back() >= 0) fillers.push_back(dup(0));
          for (rlim_t count = 0; count < spare; ++count) close(fillers.at(count));
          const int error = qp.try_modify(step_to(IBV_QPS_RTR, node.settings, peer));
          link.tell(error);
          if (error != 0) return;
          if (link.hear<ibv_wc_status>() == IBV_WC_SUCCESS) next_success(node.cq.get());
          link.sync();
        });
  }
}

// Each end uses the other's memory, which peers cannot map, after `confine` has run.
Role mutual_role(bool first, const std::function<void()>& confine) {
  return [=](const Link& link) {
    confine();
    const End end(link);
    const Pages pages(tier_size, MAP_SHARED | MAP_ANONYMOUS);
    const Region region(end.pd.get(), pages.bytes());
    if (first) use_region(end);
    offer_region(end, region);
    if (!first) use_region(end);
    end.sync();
    EXPECT_EQ(end.qp.state(), IBV_QPS_RTS);
  };
}

void unconfined() {}

TEST_F(Tier, DataArrivesUnderAFilterThatRefusesCrossMemoryCalls) {
  const auto confine = [] { forbid_cross_memory_calls(SECCOMP_RET_ERRNO | EPERM); };
  run(mutual_role(true, confine), mutual_role(false, unconfined));
  run(mutual_role(true, confine), mutual_role(false, confine));
}

TEST_F(Tier, DataArrivesUnderAFilterThatKillsForCrossMemoryCalls) {
  const auto confine = [] { forbid_cross_memory_calls(SECCOMP_RET_KILL_PROCESS); };
  run(mutual_role(true, confine), mutual_role(false, unconfined));
  run(mutual_role(true, confine), mutual_role(false, confine));
}

TEST_F(Tier, DataArrivesWhenCrossMemoryCallsAreRefusedLater) {
  connected(
      [](End& a) {
        use_region(a);
        forbid_cross_memory_calls(SECCOMP_RET_ERRNO | EPERM);
        use_region(a);
      },
      [](End& b) {
        const Pages pages(tier_size, MAP_SHARED | MAP_ANONYMOUS);
        const Region region(b.pd.get(), pages.bytes());
        offer_region(b, region);
        forbid_cross_memory_calls(SECCOMP_RET_ERRNO | EPERM);
        offer_region(b, region);
      });
}

// Without cross-memory calls, the partial page at the start goes by ring and the rest may not.
TEST_F(Tier, AWriteCompletesWhenItChangesTierOnTheWay) {
  constexpr size_t length = 128 * kib;
  connected(
      [](End& a) {
        forbid_cross_memory_calls(SECCOMP_RET_ERRNO | EPERM);
        const auto remote = a.link.hear<Remote>();
        fill(a.buffer.bytes(0, length), 1);
        for (int round = 0; round < 3; ++round) {
          a.qp.complete(Wr::write({a.buffer.sge(0, length)}, remote));
        }
        a.sync();
      },
      [](End& b) {
        const Pages pages(2 * length);
        const Region region(b.pd.get(), pages.bytes(100));
        b.link.tell(region.remote());
        b.sync();
        EXPECT_TRUE(holds(region.bytes(0, length), 1));
      });
}

TEST_F(Tier, DataArrivesWhenThePeerMayNotBeTraced) {
  SKIP_IF(sanitized, "the leak check traces its own process");
  const auto confine = [] {
    drop_capabilities();
    check(prctl(PR_SET_DUMPABLE, 0));
  };
  run(mutual_role(true, confine), [&](const Link& link) {
    mutual_role(false, confine)(link);
    EXPECT_EQ(prctl(PR_GET_DUMPABLE), 0);
  });
}

TEST_F(Tier, DataArrivesAcrossPidNamespaces) {
  SKIP_IF(!may_unshare(CLONE_NEWPID), "this user may not make a PID namespace");
  // Both ends are process 1. They leave without a leak check, which needs a matching /proc.
  const auto contained = [](bool first) {
    return [=](const Link& link) {
      check(unshare(CLONE_NEWPID));
      Process([&](const Link&) {
        mutual_role(first, unconfined)(link);
        leave();
      }).join();
      leave();
    };
  };
  run([&] {
    Process other(contained(false));
    Process([&](const Link&) { contained(true)(other.link()); }).join();
    other.join();
  });
}

TEST_F(Tier, DevShmIsNotNeeded) {
  SKIP_IF(!may_unshare(CLONE_NEWNS), "this user may not make a mount namespace");
  const auto confine = [] { cover_directories({"/dev/shm"}, MS_RDONLY); };
  run(mutual_role(true, confine), mutual_role(false, confine));
}

TEST_F(Tier, AMappedWriteMakesNoSystemCall) {
  SKIP_IF(mappable() != "map" || sanitized, "only the map tier promises it, without a sanitizer");
  run([] {
    Process writer([](const Link& link) {
      End a(link);
      is_carried_by("map")(a);
      auto write = Wr::write({a.buffer.sge(0, 8)}, a.link.hear<Remote>());
      a.qp.complete(write);
      forbid_all_calls_but_exit();
      ibv_send_wr* refused = nullptr;
      ibv_wc completion{};
      for (int n = 0; n < 1000 && completion.status == IBV_WC_SUCCESS; ++n) {
        if (ibv_post_send(a.qp.get(), write.raw(), &refused) != 0) syscall(SYS_exit_group, 1);
        if (ibv_poll_cq(a.cq.get(), 1, &completion) != 1) syscall(SYS_exit_group, 1);
      }
      syscall(SYS_exit_group, completion.status);  // The hook on _exit makes calls of its own.
    });
    const End b(writer.link());
    const File file(File::Kind::sealed_memfd, tier_size);
    const Pages pages(tier_size, MAP_SHARED, file.fd());
    const Region region(b.pd.get(), pages.bytes());
    b.link.tell(region.remote());
    b.sync();
    b.link.tell(region.remote());
    EXPECT_TRUE(writer.passed());
  });
}

}  // namespace
}  // namespace behaviour
