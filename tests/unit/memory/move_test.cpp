// Which pages move onto the arena, and which must not.
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <vector>

#include "memory/pages/arena.hpp"
#include "support.hpp"

namespace farwire::test {
namespace {

class Move : public testing::Test {
  void SetUp() override { NEEDS_MOVING(); }
};

TEST_F(Move, TakesOnlyWholePagesInsideTheRegionAndKeepsTheirContents) {
  const Sharing sharing;
  const Pages pages(4);
  fill(pages.all(), 1);
  const Lease lease = sharing.acquire(pages.all().subspan(1, 4 * page - 2));
  ASSERT_TRUE(lease.window);
  EXPECT_EQ(lease.window->range, range_of(pages.at(1, 2)));
  EXPECT_EQ(shared_pages(pages.all()), 2U);
  EXPECT_TRUE(holds_only(pages.all(), 1));
  peer_fill(lease, pages.at(2), 2);
  EXPECT_TRUE(holds_only(pages.at(2), 2));
  EXPECT_FALSE(sharing.offers_window(pages.at(0).first(page - 1)));
}

TEST_F(Move, LeavesUntouchedPagesUntouchedBothWays) {
  const Sharing sharing;
  const Pages pages(4096 * mebibyte / page);
  fill(pages.at(100'000), 1);
  ASSERT_TRUE(holds_only(pages.at(7), 0));  // Reading maps the kernel's page of zeros.
  const Lease lease = sharing.acquire(pages.all());
  ASSERT_TRUE(lease.window);
  EXPECT_EQ(lease.window->range, range_of(pages.all()));
  EXPECT_EQ(sharing.pages_in_arena(), 1U);
  sharing.release(lease);
  EXPECT_LE(resident_pages(pages.all()), page / sizeof(uint64_t));  // One huge page.
  EXPECT_TRUE(holds_only(pages.at(100'000), 1));
}

TEST_F(Move, KeepsPagesThatWereSentToSwap) {
  const Sharing sharing;
  const Pages pages(16);
  fill(pages.all(), 1);
  madvise(pages.all().data(), pages.all().size(), MADV_PAGEOUT);
  if (resident_pages(pages.all()) == 16) GTEST_SKIP() << "this machine has no swap";
  const Lease lease = sharing.acquire(pages.all());
  madvise(pages.all().data(), pages.all().size(), MADV_PAGEOUT);
  sharing.release(lease);
  EXPECT_TRUE(lease.window);
  EXPECT_TRUE(holds_only(pages.all(), 1));
}

TEST_F(Move, NeverUsesAnOffsetTwice) {
  const Sharing sharing;
  const Pages pages(2);
  const Lease first = sharing.acquire(pages.all());
  sharing.release(first);
  EXPECT_GE(sharing.acquire(pages.all()).window.value().offset,
            first.window.value().offset + 2 * page);
}

TEST_F(Move, AvoidsPagesThatAnotherRegionTouches) {
  const Sharing sharing;
  const Pages pages(8);
  ASSERT_FALSE(sharing.acquire(pages.at(2).first(1)).window);
  EXPECT_EQ(sharing.acquire(pages.all()).window.value().range, range_of(pages.at(3, 5)));
  EXPECT_EQ(shared_pages(pages.at(0, 3)), 0U);
}

TEST_F(Move, LendsMovedPagesEvenToARegionOfOneByte) {
  const Sharing sharing;
  const Pages pages(8);
  sharing.acquire(pages.all());
  const Bytes byte = pages.at(5).subspan(9, 1);
  peer_fill(sharing.acquire(byte), byte, 7);
  EXPECT_EQ(byte[0], 7);
}

TEST_F(Move, DoesNotTrustAreasThatWereListedBeforeOtherCalls) {
  const Sharing sharing;
  const Pages pages(2);
  const auto range = range_of(pages.all());
  const auto while_private = host::examine_memory(range, true).value();
  const Lease first = sharing.acquire(pages.all());
  const auto while_moved = host::examine_memory(range, true).value();
  const Lease second = sharing->acquire(range, while_private);
  sharing.release(first);
  peer_fill(second, pages.all(), 1);
  EXPECT_TRUE(holds_only(pages.all(), 1));
  sharing.release(second);
  EXPECT_FALSE(sharing->acquire(range, while_moved).window);
}

TEST_F(Move, RefusesAllButOrdinaryPrivateMemory) {
  const Sharing sharing;
  const Pages pages(4);
  const Descriptor file = create_memory_file("private", page).value();
  replace(pages.at(0), PROT_READ);
  replace(pages.at(1), PROT_READ | PROT_WRITE | PROT_EXEC);
  replace(pages.at(2), PROT_READ | PROT_WRITE, MAP_PRIVATE, file.get());
  replace(pages.at(3), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS);
  EXPECT_FALSE(sharing.offers_window(pages.all()));
}

TEST_F(Move, RefusesTheStackOfAnyThread) {
  const Sharing sharing;
  std::array<uint8_t, 256 * 1024> on_main_stack{};
  EXPECT_FALSE(sharing.offers_window(Bytes(on_main_stack).last(2 * page)));
  std::promise<Bytes> lent;
  std::promise<void> returned;
  std::thread other([&] {
    std::array<uint8_t, 256 * 1024> on_its_stack{};
    lent.set_value(on_its_stack);
    returned.get_future().wait();
  });
  EXPECT_FALSE(sharing.offers_window(lent.get_future().get()));
  EXPECT_TRUE(sharing.offers_window(Pages(1).all()));
  returned.set_value();
  other.join();
}

TEST_F(Move, RefusesTheCoroutineStackThatItRunsOnAndItsErrno) {
  if (sanitized) GTEST_SKIP() << "sanitizers must be told of each switch of stacks";
  const Sharing sharing;
  const Pages stack(64);
  bool offered = true;
  static std::function<void()> body;
  body = [&] { offered = sharing.offers_window(stack.all()); };
  ucontext_t caller{};
  ucontext_t coroutine{};
  getcontext(&coroutine);
  coroutine.uc_stack = {.ss_sp = stack.all().data(), .ss_size = stack.all().size()};
  coroutine.uc_link = &caller;
  makecontext(
      &coroutine, [] { body(); }, 0);
  swapcontext(&caller, &coroutine);
  EXPECT_FALSE(offered);

  auto* error_number = reinterpret_cast<uint8_t*>(&errno);
  const size_t into_page = reinterpret_cast<uintptr_t>(error_number) % page;
  EXPECT_FALSE(sharing.offers_window({error_number - into_page, page}));
}

TEST_F(Move, RefusesLockedPages) {
  const Sharing sharing;
  const Pages pages(1);
  ASSERT_EQ(syscall(SYS_mlock, pages.all().data(), page), 0);  // Sanitizers ignore libc's.
  EXPECT_FALSE(sharing.offers_window(pages.all()));
}

TEST_F(Move, GoesNeitherWayWhilePagesArePinned) {
  in_child([] {
    const Sharing sharing;
    const Pages pages(2);
    const Lease moved = sharing.acquire(pages.at(0));
    io_uring_params parameters{};
    const Descriptor ring(static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters)));
    const iovec buffer{pages.at(1).data(), page};
    if (syscall(SYS_io_uring_register, ring.get(), IORING_REGISTER_BUFFERS, &buffer, 1) != 0) {
      GTEST_SKIP() << "io_uring is not there to pin pages";
    }
    EXPECT_FALSE(sharing.offers_window(pages.at(1)));
    sharing.release(moved);
    EXPECT_EQ(shared_pages(pages.at(0)), 1U);
    syscall(SYS_io_uring_register, ring.get(), IORING_UNREGISTER_BUFFERS, nullptr, 0);
    EXPECT_TRUE(sharing.offers_window(pages.at(1)));
    EXPECT_EQ(shared_pages(pages.all()), 0U);
  });
}

TEST_F(Move, LosesNoStoreOfASignalHandler) {
  in_child([] {
    const Sharing sharing;
    const Pages pages(512);
    fill(pages.all(), 0);
    static volatile uint64_t* in_region = nullptr;
    static volatile uint64_t elsewhere = 0;
    in_region = reinterpret_cast<uint64_t*>(pages.all().data());
    std::signal(SIGUSR1, [](int) {
      *in_region = *in_region + 1;
      elsewhere = elsewhere + 1;
    });
    sigevent event{.sigev_signo = SIGUSR1, .sigev_notify = SIGEV_SIGNAL};
    timer_t timer{};
    const itimerspec often{{0, 1'000'000}, {0, 1'000'000}};
    ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    timer_settime(timer, 0, &often, nullptr);
    for (int round = 0; round < 20; ++round) ASSERT_TRUE(sharing.offers_window(pages.all()));
    std::signal(SIGUSR1, SIG_IGN);
    EXPECT_GT(elsewhere, 0U);
    EXPECT_EQ(*in_region, elsewhere);
  });
}

TEST_F(Move, StopsAtTheCapExceptToReplaceAMappingOfOurs) {
  constexpr size_t cap = memory::Arena::max_mappings;
  const IdleThread other;  // So that each page leaves a mapping behind when it moves back.
  const Sharing sharing;
  const Pages pages(cap + 100);
  std::vector<Lease> leases;
  for (size_t index = 0; index < cap + 100; ++index) {
    leases.push_back(sharing.acquire(pages.at(index)));
  }
  EXPECT_EQ(shared_pages(pages.all()), cap);
  for (const Lease& lease : leases) sharing.release(lease);
  EXPECT_FALSE(sharing.offers_window(pages.at(cap)));
  EXPECT_TRUE(sharing.offers_window(pages.at(0)));
}

TEST_F(Move, ThatFailsGivesNoWindowAndLosesNothing) {
  const std::vector<std::function<void()>> troubles{
      [] { filter_call(SYS_pwrite64, SECCOMP_RET_ERRNO | ENOMEM); },
      [] { filter_call(SYS_openat, SECCOMP_RET_ERRNO | ENOENT); },
      [] {
        const rlimit limit{mebibyte, mebibyte};
        setrlimit(RLIMIT_FSIZE, &limit);
      }};
  for (const auto& trouble : troubles) {
    in_child([&] {
      const Sharing sharing;
      const Pages pages(512);
      fill(pages.all(), 1);
      trouble();
      EXPECT_FALSE(sharing.offers_window(pages.all()));
      EXPECT_TRUE(holds_only(pages.all(), 1));
      EXPECT_EQ(sharing.pages_in_arena(), 0U);
    });
  }
}

TEST_F(Move, TakesAHeapThatMallocIsUsing) {
  if (sanitized) GTEST_SKIP() << "the heap is not glibc's";
  in_child([] {
    const Sharing sharing;
    const auto end = reinterpret_cast<uintptr_t>(sbrk(0));
    const auto area = host::examine_memory({end - 1, end}, true).value().front();
    const Bytes heap{static_cast<uint8_t*>(sbrk(0)) - (end - area.range.begin), area.range.size()};
    const Lease lease = sharing.acquire(heap);
    const std::vector<std::string> strings(1000, std::string(100, 'x'));
    sharing.release(lease);
    EXPECT_TRUE(lease.window);
    EXPECT_EQ(strings, std::vector<std::string>(1000, std::string(100, 'x')));
  });
}

}  // namespace
}  // namespace farwire::test
