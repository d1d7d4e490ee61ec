// Releasing moved pages, whatever the program has done to them meanwhile.
#include <malloc.h>
#include <rapidcheck.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <optional>
#include <vector>

#include "support.hpp"

namespace farwire::test {
namespace {

// The three ways back: to anonymous memory, and by copy-on-write with and without the kernel's
// help.
enum class Setting { alone, threads, threads_on_old_kernel };

class MoveBack : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override { NEEDS_MOVING(); }
  static void run(const std::function<void(const Sharing&)>& body) {
    in_child([&] {
      std::optional<IdleThread> other;
      if (GetParam() != Setting::alone) other.emplace();
      if (GetParam() == Setting::threads_on_old_kernel) imitate_old_kernel();
      body(Sharing());
    });
  }
};
INSTANTIATE_TEST_SUITE_P(EveryWay, MoveBack,
                         testing::Values(Setting::alone, Setting::threads,
                                         Setting::threads_on_old_kernel));

// Raw, because ThreadSanitizer does not follow mremap either way.
Bytes remap(Bytes from, Bytes to) {
  EXPECT_NE(syscall(SYS_mremap, from.data(), from.size(), to.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                    to.data()),
            -1);
  replace(from, PROT_NONE);
  return to;
}

TEST_P(MoveBack, GivesPrivateMemoryThatCanMoveAgain) {
  run([](const Sharing& sharing) {
    const Pages pages(4);
    fill(pages.at(0), 1);
    for (const uint8_t value : {2, 3}) {
      const Lease lease = sharing.acquire(pages.all());
      peer_fill(lease, pages.at(2), value);
      sharing.release(lease);
      EXPECT_EQ(sharing.pages_in_arena(), 0U);
      EXPECT_EQ(shared_pages(pages.all()), 0U);
      EXPECT_TRUE(holds_only(pages.at(0), 1));
      EXPECT_TRUE(holds_only(pages.at(1), 0));
      EXPECT_TRUE(holds_only(pages.at(2), value));
    }
    madvise(pages.all().data(), pages.all().size(), MADV_DONTNEED);
    EXPECT_TRUE(holds_only(pages.all(), 0));
  });
}

TEST_P(MoveBack, LeavesWhatAnotherRegionTouches) {
  run([](const Sharing& sharing) {
    const Pages pages(8);
    const Lease whole = sharing.acquire(pages.all());
    const Lease part = sharing.acquire(pages.at(3, 2).subspan(page - 1, 2));
    sharing.release(whole);
    EXPECT_EQ(shared_pages(pages.all()), 2U);
    peer_fill(part, pages.at(3, 2), 1);
    sharing.release(part);
    EXPECT_EQ(shared_pages(pages.all()), 0U);
    EXPECT_TRUE(holds_only(pages.at(3, 2), 1));
  });
}

TEST_P(MoveBack, NeverTouchesWhatHasReplacedThePages) {
  run([](const Sharing& sharing) {
    const Pages pages(4);
    fill(pages.all(), 1);
    const Lease lease = sharing.acquire(pages.all());
    replace(pages.at(1), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS);
    fill(pages.at(1), 2);
    munmap(pages.at(2).data(), page);
    sharing.release(lease);
    EXPECT_FALSE(host::is_mapped(range_of(pages.at(2))));
    EXPECT_EQ(shared_pages(pages.all()), 1U);
    EXPECT_TRUE(holds_only(pages.at(0), 1));
    EXPECT_TRUE(holds_only(pages.at(1), 2));
    EXPECT_TRUE(holds_only(pages.at(3), 1));
    EXPECT_EQ(sharing.pages_in_arena(), 0U);
  });
}

TEST_P(MoveBack, KeepsProtection) {
  run([](const Sharing& sharing) {
    const Pages pages(3);
    fill(pages.all(), 1);
    const Lease lease = sharing.acquire(pages.all());
    mprotect(pages.at(1).data(), page, PROT_READ);
    mprotect(pages.at(2).data(), page, PROT_NONE);
    sharing.release(lease);
    EXPECT_EQ(shared_pages(pages.all()), 0U);
    EXPECT_TRUE(host::examine_memory(range_of(pages.at(1)), false));
    EXPECT_FALSE(host::examine_memory(range_of(pages.at(1)), true));
    EXPECT_FALSE(host::examine_memory(range_of(pages.at(2)), false));
    mprotect(pages.at(2).data(), page, PROT_READ);
    EXPECT_TRUE(holds_only(pages.all(), 1));
  });
}

TEST_P(MoveBack, FollowsPagesThatWereRemappedAndGrown) {
  run([](const Sharing& sharing) {
    const Pages first(2);
    const Pages neighbour(2);
    const Pages elsewhere(6);
    fill(first.all(), 1);
    fill(neighbour.all(), 2);
    const Lease lease = sharing.acquire(first.all());
    sharing.acquire(neighbour.all());
    remap(first.all(), elsewhere.all());
    EXPECT_TRUE(holds_only(elsewhere.at(2, 4), 0));
    fill(elsewhere.at(2, 4), 1);
    sharing.release(lease);
    EXPECT_EQ(shared_pages(elsewhere.all()), 0U);
    EXPECT_TRUE(holds_only(elsewhere.all(), 1));
    EXPECT_TRUE(holds_only(neighbour.all(), 2));
  });
}

TEST_P(MoveBack, GivesMemoryThatGrowsWithZeros) {
  run([](const Sharing& sharing) {
    const Pages first(2);
    const Pages neighbour(2);
    const Pages elsewhere(600);
    fill(first.all(), 1);
    fill(neighbour.all(), 2);
    ASSERT_TRUE(sharing.offers_window(first.all()));
    sharing.acquire(neighbour.all());
    remap(first.all(), elsewhere.all());
    EXPECT_TRUE(holds_only(elsewhere.at(0, 2), 1));
    EXPECT_TRUE(holds_only(elsewhere.at(2, 598), 0));
  });
}

TEST_P(MoveBack, SurvivesReallocFreeAndTrimBeforeRelease) {
  run([](const Sharing& sharing) {
    for (const size_t size : {size_t{100'000}, 3 * mebibyte}) {
      const Bytes block{static_cast<uint8_t*>(std::malloc(size)), size};
      fill(block, 1);
      const Lease lease = sharing.acquire(block);
      const Bytes grown{static_cast<uint8_t*>(std::realloc(block.data(), 2 * size)), 2 * size};
      const Lease second = sharing.acquire(grown);
      sharing.release(lease);
      EXPECT_TRUE(lease.window);
      EXPECT_TRUE(holds_only(grown.first(size), 1));
      fill(grown, 1);
      std::free(grown.data());
      if (!sanitized) malloc_trim(0);
      const Bytes cleared{static_cast<uint8_t*>(std::calloc(2, size)), 2 * size};
      EXPECT_TRUE(holds_only(cleared, 0));
      fill(cleared, 3);
      sharing.release(second);
      EXPECT_TRUE(holds_only(cleared, 3));
      std::free(cleared.data());
    }
  });
}

TEST_P(MoveBack, LeavesThisProcesssOwnViewOfALiveWindow) {
  run([](const Sharing& sharing) {
    const Pages live(1);
    const Pages lost(1);
    const Pages view(1);
    const auto window = sharing.acquire(live.all()).window.value();
    replace(view.all(), PROT_READ | PROT_WRITE, MAP_SHARED, window.fd,
            static_cast<off_t>(window.offset));
    const Lease lease = sharing.acquire(lost.all());
    replace(lost.all(), PROT_NONE);
    sharing.release(lease);
    fill(view.all(), 1);
    EXPECT_TRUE(holds_only(live.all(), 1));
  });
}

TEST_P(MoveBack, NeedsNoFreeDescriptor) {
  run([](const Sharing& sharing) {
    const Pages pages(2);
    fill(pages.all(), 1);
    const Lease lease = sharing.acquire(pages.all());
    {
      const NoDescriptors none;
      sharing.release(lease);
    }
    EXPECT_EQ(shared_pages(pages.all()), 0U);
    EXPECT_TRUE(holds_only(pages.all(), 1));
  });
}

TEST_P(MoveBack, LosesNoStoreOfARunningThread) {
  run([](const Sharing& sharing) {
    constexpr size_t count = 256;
    for (int round = 0; round < 10; ++round) {
      const Pages pages(count);
      const auto counter = [&](size_t index) {
        return reinterpret_cast<volatile uint64_t*>(pages.at(index).data());
      };
      const Lease lease = sharing.acquire(pages.all());
      std::atomic<uint64_t> passes = 0;
      std::jthread writer([&](const std::stop_token& stop) {
        for (; !stop.stop_requested(); ++passes) {
          for (size_t index = 0; index < count; ++index) *counter(index) = *counter(index) + 1;
        }
      });
      while (passes == 0) sched_yield();
      sharing.release(lease);
      writer = {};
      ASSERT_TRUE(lease.window);
      for (size_t index = 0; index < count; ++index) ASSERT_EQ(*counter(index), passes);
    }
  });
}

// A program, its regions and its peers, beside a plain copy of what memory should hold.
class Model {
 public:
  explicit Model(const Sharing& sharing) : sharing_(sharing) {}
  ~Model() {
    for (const Region& region : regions_) sharing_.release(region.lease);
  }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  void take_any_step() {
    const auto value = *rc::gen::arbitrary<uint8_t>();
    const auto action = regions_.empty() ? 0 : pick(5);
    if (action == 0) {
      const Bytes bytes = any_part(pages_.all());
      regions_.push_back({bytes, sharing_.acquire(bytes), true});
    } else if (action == 1) {
      const auto region = regions_.begin() + static_cast<ptrdiff_t>(pick(regions_.size()));
      sharing_.release(region->lease);
      regions_.erase(region);
    } else if (action == 2) {
      const Bytes bytes = any_part(pages_.all());
      fill(bytes, value);
      fill(expected(bytes), value);
    } else if (action == 3) {
      write_as_peer(regions_[pick(regions_.size())], value);
    } else {
      discard(pages_.at(pick(page_count)));
    }
    RC_ASSERT(std::ranges::equal(pages_.all(), expected_));
    if (regions_.empty()) RC_ASSERT(shared_pages(pages_.all()) == 0U);
  }

 private:
  static constexpr size_t page_count = 16;
  struct Region {
    Bytes bytes;
    Lease lease;
    bool still_mapped;
  };

  static size_t pick(size_t limit) {
    return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, limit));
  }
  // Its ends fall on half pages, so that whole and partial pages are both common.
  static Bytes any_part(Bytes bytes) {
    const size_t unit = page / 2;
    const Bytes rest = bytes.subspan(pick(bytes.size() / unit) * unit);
    return rest.first((pick(rest.size() / unit) + 1) * unit);
  }
  Bytes expected(Bytes bytes) {
    return Bytes(expected_).subspan(bytes.data() - pages_.all().data(), bytes.size());
  }
  void write_as_peer(const Region& region, uint8_t value) {
    if (!region.lease.window || !region.still_mapped) return;
    const auto range = region.lease.window->range.within(range_of(region.bytes));
    const Bytes bytes =
        any_part(region.bytes.subspan(range.begin - range_of(region.bytes).begin, range.size()));
    peer_fill(region.lease, bytes, value);
    fill(expected(bytes), value);
  }
  void discard(Bytes bytes) {
    replace(bytes, PROT_READ | PROT_WRITE);
    fill(expected(bytes), 0);
    for (Region& region : regions_) {
      if (range_of(region.bytes).overlaps(range_of(bytes))) region.still_mapped = false;
    }
  }

  const Sharing& sharing_;
  Pages pages_{page_count};
  std::vector<uint8_t> expected_ = std::vector<uint8_t>(page_count * page);
  std::vector<Region> regions_;
};

TEST_P(MoveBack, MemoryHoldsWhatWasLastWrittenInAnyOrderOfEvents) {
  run([](const Sharing& sharing) {
    EXPECT_TRUE(rc::check([&] {
      Model model(sharing);
      for (int step = 0; step < 40; ++step) model.take_any_step();
    }));
  });
}

}  // namespace
}  // namespace farwire::test
