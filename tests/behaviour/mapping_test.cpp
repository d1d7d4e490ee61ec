// What requests do once the program has unmapped, freed, protected or truncated registered memory.
// An adapter would go on using the old pages.

#include <dlfcn.h>
#include <malloc.h>
#include <sys/shm.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <latch>
#include <thread>

#include "harness/end.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

constexpr size_t span_size = 256 * kib;
constexpr size_t old_seed = 1, new_seed = 2, peers_seed = 3;
constexpr int private_pages = MAP_PRIVATE | MAP_ANONYMOUS;

bool has_glibcs_malloc() { return !sanitized && dlsym(RTLD_DEFAULT, "mallctl") == nullptr; }

Bytes map_at(void* address, size_t size, int flags = private_pages, int fd = -1) {
  void* start = mmap(address, size, PROT_READ | PROT_WRITE, flags, fd, 0);
  check(start == MAP_FAILED ? -1 : 0);
  return {static_cast<std::byte*>(start), size};
}

// The whole pages at the end of a block.
Bytes pages_in(void* block, size_t size) {
  const auto end = (reinterpret_cast<uintptr_t>(block) + size) / system_page * system_page;
  return {reinterpret_cast<std::byte*>(end - span_size), span_size};  // NOLINT(*-int-to-ptr)
}

// Pages to register, and the step that takes them away.
struct Doomed {
  Bytes bytes;
  std::function<void()> take_away;
};

struct Loss {
  const char* name;
  const char* cause;  // What farwire's line must say.
  Doomed (*prepare)();
  bool needs_glibcs_malloc = false;
};

// So large that glibc gives it a mapping of its own, whatever was freed before.
constexpr size_t huge_block = 40 * mib;

// A block at the top of this thread's heap. What the library allocates next finds room below it.
void* allocate_at_top(size_t size) {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 128 * kib);
  void* volatile room = std::malloc(8 * mib);
  void* block = check(std::malloc(size));
  std::free(room);
  return block;
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc): the process ends soon after.
const auto losses = std::to_array<Loss>({
    {"munmap", "munmap",
     [] {
       const Bytes bytes = map_at(nullptr, span_size);
       return Doomed{bytes, [=] { check(munmap(bytes.data(), bytes.size())); }};
     }},
    {"munmap_of_a_sealed_memfd", "munmap",
     [] {
       static const File file(File::Kind::sealed_memfd, span_size);
       const Bytes bytes = map_at(nullptr, span_size, MAP_SHARED, file.fd());
       return Doomed{bytes, [=] { check(munmap(bytes.data(), bytes.size())); }};
     }},
    {"mmap", "replaced by mmap",
     [] {
       const Bytes bytes = map_at(nullptr, span_size);
       return Doomed{bytes, [=] { map_at(bytes.data(), span_size, private_pages | MAP_FIXED); }};
     }},
    {"mremap_away", "moved away by mremap",
     [] {
       const Bytes bytes = map_at(nullptr, span_size);
       return Doomed{bytes, [=] {
                       mremap(bytes.data(), span_size, span_size, MREMAP_MAYMOVE | MREMAP_FIXED,
                              map_at(nullptr, span_size).data());
                     }};
     }},
    {"mremap_onto", "replaced by mremap",
     [] {
       const Bytes bytes = map_at(nullptr, span_size);
       return Doomed{bytes, [=] {
                       mremap(map_at(nullptr, span_size).data(), span_size, span_size,
                              MREMAP_MAYMOVE | MREMAP_FIXED, bytes.data());
                     }};
     }},
    {"mremap_shorter", "cut off by mremap",
     [] {
       const Bytes bytes = map_at(nullptr, 2 * span_size);
       return Doomed{bytes.last(span_size),
                     [=] { mremap(bytes.data(), bytes.size(), span_size, 0); }};
     }},
    {"shmdt", "shmdt",
     [] {
       const Bytes bytes = attach_segment(span_size);
       return Doomed{bytes, [=] { check(shmdt(bytes.data())); }};
     }},
    {"sbrk", "brk",
     [] {
       mallopt(M_MMAP_MAX, 0);
       mallopt(M_TRIM_THRESHOLD, gib);
       void* volatile room = std::malloc(8 * mib);  // So that malloc leaves the break alone.
       std::free(room);
       constexpr intptr_t growth = 2 * span_size;
       return Doomed{pages_in(sbrk(growth), growth), [] { sbrk(-growth); }};
     },
     true},
    {"free", "freed",
     [] {
       void* block = std::malloc(huge_block);
       return Doomed{pages_in(block, huge_block), [=] { std::free(block); }};
     },
     true},
    {"realloc", "realloc",
     [] {
       static void* block = std::malloc(huge_block);
       return Doomed{pages_in(block, huge_block), [] { block = std::realloc(block, mib); }};
     },
     true},
    {"free_that_trims", "freed",
     [] {
       void* block = allocate_at_top(16 * mib);
       return Doomed{pages_in(block, 16 * mib), [=] { std::free(block); }};
     },
     true},
    {"later_free_that_trims", "freed",
     [] {
       void* block = allocate_at_top(16 * mib);
       void* above = std::malloc(16 * mib);
       return Doomed{pages_in(block, 16 * mib), [=] {
                       std::free(block);
                       std::free(above);
                     }};
     },
     true},
    {"free_of_a_threads_second_heap", "freed",
     [] {
       mallopt(M_MMAP_MAX, 0);
       static std::array<void*, 2> blocks;
       static std::latch allocated(1);
       // If it ended, another thread might take its arena over, and keep the heap in use.
       std::thread([] {
         std::ranges::generate(blocks, [] { return std::malloc(huge_block); });
         allocated.count_down();
         for (;;) pause();
       }).detach();
       allocated.wait();
       return Doomed{pages_in(blocks[1], huge_block), [] { std::free(blocks[1]); }};
     },
     true},
});
// NOLINTEND(clang-analyzer-unix.Malloc)

struct Access {
  const char* name;
  Wr (*request)(ibv_sge local, Remote remote);
};

constexpr std::array<Access, 4> accesses{{
    {"Write", [](ibv_sge local, Remote remote) { return Wr::write({local}, remote); }},
    {"Read", [](ibv_sge local, Remote remote) { return Wr::read({local}, remote); }},
    {"atomic",
     [](ibv_sge local, Remote remote) {
       return Wr::fetch_add({local.addr, 8, local.lkey}, remote, 1);
     }},
    {"Send", [](ibv_sge local, Remote) { return Wr::send({local}); }},
}};

// Collects what this process prints.
struct Errors : File {
  Errors() : File(Kind::memfd, 0) { check(error_of(dup2(fd(), STDERR_FILENO))); }
  void expect(const char* words) const {
    wait_until([&] { return !text().empty(); });
    EXPECT_NE(text().find(words), std::string::npos) << text();
  }
};

// A Write that succeeds, so that the peer has set up its quickest way, and then `access`.
Side is_refused(const Access& access, size_t size) {
  return [=](End& a) {
    const auto remote = a.link.hear<Remote>();
    fill(a.buffer.bytes(), old_seed);
    for (int count = 0; count < 3; ++count) a.qp.complete(Wr::write({a.buffer.sge()}, remote));
    fill(a.buffer.bytes(), peers_seed);
    a.sync();
    a.sync();
    EXPECT_NE(a.qp.perform(access.request(a.buffer.sge(0, size), remote)), IBV_WC_SUCCESS);
    EXPECT_TRUE(holds(a.buffer.bytes(), peers_seed));
    a.sync();
  };
}

void offer_until(const End& b, Bytes bytes, const std::function<void()>& change) {
  b.make_contact();  // Or farwire might map something of its own where pages have gone.
  const Region region(b.pd.get(), bytes);
  b.qp.post_receive({region.sge()});
  b.link.tell(region.remote());
  b.sync();
  change();
  b.sync();
  b.sync();
}

class MappingLoss : public testing::TestWithParam<Loss> {
 protected:
  void SetUp() override {
    FARWIRE_ONLY("an adapter pins the old pages");
    SKIP_IF(GetParam().needs_glibcs_malloc && !has_glibcs_malloc(), "malloc is not glibc's");
    SKIP_IF(thread_sanitizer && std::string_view(GetParam().name).starts_with("mremap"),
            "ThreadSanitizer does not follow mremap");
  }

  static void replace(const Doomed& doomed) {
    doomed.take_away();
    const bool is_replaced = map_unseen(doomed.bytes);
    EXPECT_TRUE(is_replaced || !GetParam().needs_glibcs_malloc) << "malloc has kept the pages";
    fill(doomed.bytes, new_seed);
  }
};

INSTANTIATE_TEST_SUITE_P(Mapping, MappingLoss, testing::ValuesIn(losses),
                         [](const auto& test) { return test.param.name; });

TEST_P(MappingLoss, FailsThePeersRequestsAndSparesTheNewPages) {
  size_t size = span_size;
  for (const Access& access : accesses) {
    SCOPED_TRACE(access.name);
    size = size == span_size ? 64 : span_size;
    connected(is_refused(access, size), [](End& b) {
      const Errors errors;
      const Doomed doomed = GetParam().prepare();
      offer_until(b, doomed.bytes, [&] { replace(doomed); });
      EXPECT_TRUE(holds(doomed.bytes, new_seed));
      errors.expect(GetParam().cause);
    });
  }
}

TEST_P(MappingLoss, FailsTheOwnersRequestsAndSparesTheNewPages) {
  for (const Access& access : {accesses[0], accesses[1]}) {
    SCOPED_TRACE(access.name);
    connected(
        [&](End& a) {
          a.make_contact();
          a.sync();
          const Errors errors;
          const Doomed doomed = GetParam().prepare();
          const Region region(a.pd.get(), doomed.bytes);
          replace(doomed);
          EXPECT_EQ(a.qp.perform(access.request(region.sge(), a.remote)), IBV_WC_LOC_PROT_ERR);
          EXPECT_TRUE(holds(doomed.bytes, new_seed));
          errors.expect(GetParam().cause);
          a.sync();
        },
        [](End& b) {
          b.make_contact();
          b.sync();
          b.sync();
          EXPECT_TRUE(is_zero(b.buffer.bytes()));
        });
  }
}

class Mapping : public testing::Test {
 protected:
  void SetUp() override { FARWIRE_ONLY("an adapter pins the old pages"); }
};

TEST_F(Mapping, ProtectingRegisteredPagesKillsNobody) {
  for (const Access& access : accesses) {
    SCOPED_TRACE(access.name);
    connected(is_refused(access, page), [](End& b) {
      const Errors errors;
      const Bytes bytes = map_at(nullptr, span_size);
      offer_until(b, bytes, [&] { check(mprotect(bytes.data(), span_size, PROT_NONE)); });
      errors.expect("protected");
    });
  }
}

TEST_F(Mapping, WhatIsPastTheEndOfATruncatedFileCannotBeFetched) {
  for (const Access& access : {accesses[1], accesses[2]}) {
    SCOPED_TRACE(access.name);
    connected(is_refused(access, page), [](End& b) {
      const Errors errors;
      const File file(File::Kind::memfd, span_size);
      const Bytes bytes = map_at(nullptr, span_size, MAP_SHARED, file.fd());
      offer_until(b, bytes, [&] { check(ftruncate(file.fd(), 0)); });
      errors.expect("truncated");
    });
  }
}

TEST_F(Mapping, AWritePastTheEndOfATruncatedFileSucceedsAsOnAnAdapter) {
  connected(
      [](End& a) {
        fill(a.buffer.bytes(), peers_seed);
        a.qp.complete(Wr::write({a.buffer.sge()}, a.link.hear<Remote>()));
        a.sync();
      },
      [](End& b) {
        const File file(File::Kind::memfd, span_size);
        const Region region(b.pd.get(), map_at(nullptr, span_size, MAP_SHARED, file.fd()));
        check(ftruncate(file.fd(), static_cast<off_t>(system_page)));
        b.link.tell(region.remote());
        b.sync();
        EXPECT_TRUE(holds(region.bytes(0, system_page), peers_seed));
      });
}

// UCX patches munmap inside libc, for the sake of its registration cache.
TEST_F(Mapping, UcxsHooksHearOfALossToo) {
  SKIP_IF(sanitized, "UCX's hooks do not work under a sanitizer");
  connected(is_refused(accesses[0], page), [](End& b) {
    check(dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL));
    using Handler = void (*)(int event, const void* const* address, void* argument);
    const auto set_handler = reinterpret_cast<signed char (*)(int, int, Handler, void*)>(
        check(dlsym(RTLD_DEFAULT, "ucm_set_event_handler")));
    static const Bytes bytes = map_at(nullptr, span_size);
    static bool has_heard = false;
    constexpr int vm_unmapped = 1 << 17;
    const Handler hear = [](int, const void* const* address, void*) {
      if (*address == bytes.data()) has_heard = true;
    };
    ASSERT_EQ(set_handler(vm_unmapped, 0, hear, nullptr), 0);
    offer_until(b, bytes, [&] {
      check(munmap(bytes.data(), bytes.size()));
      map_unseen(bytes);
    });
    EXPECT_TRUE(has_heard);
    EXPECT_TRUE(is_zero(bytes));
  });
}

TEST_F(Mapping, PagesWorkAgainWhenTheirProtectionIsRestored) {
  connected(use_region, [](End& b) {
    const Bytes bytes = b.buffer.bytes();
    check(mprotect(bytes.data(), bytes.size(), PROT_NONE));
    check(mprotect(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE));
    offer_buffer(b);
  });
}

TEST_F(Mapping, TheRemainingPartsOfARegionKeepTheirKey) {
  constexpr size_t quarter = span_size / 4;
  connected(
      [](End& a) {
        fill(a.buffer.bytes(), peers_seed);
        a.sync();
        for (const size_t offset : {size_t{0}, 2 * quarter}) {
          a.qp.complete(Wr::write({a.buffer.sge(0, quarter)}, a.remote + offset));
        }
        a.sync();
      },
      [](End& b) {
        for (const size_t offset : {quarter, 3 * quarter}) {
          map_at(&b.buffer.bytes()[offset], quarter, private_pages | MAP_FIXED);
        }
        b.sync();
        b.sync();
        EXPECT_TRUE(holds(b.buffer.bytes(0, quarter), peers_seed));
        EXPECT_TRUE(holds(b.buffer.bytes(2 * quarter, quarter), peers_seed));
      });
}

// A registration cache hands out the old key when malloc hands out the old address.
TEST_F(Mapping, FreedMemoryThatStaysMappedKeepsItsKey) {
  SKIP_IF(sanitized, "a sanitizer holds freed blocks back");
  connected(use_region, [](End& b) {
    constexpr size_t size = 1000;  // Both allocators then reuse the block that was freed last.
    void* block = std::malloc(size);
    const Region region(b.pd.get(), {static_cast<std::byte*>(block), size});
    std::vector<std::vector<std::byte>> blocks(100, std::vector<std::byte>(size));
    std::free(block);
    const std::vector<std::byte> again(size);
    ASSERT_EQ(again.data(), region.bytes().data());
    offer_region(b, region);
  });
}

TEST_F(Mapping, NewPagesAtAnOldAddressCanBeRegistered) {
  connected(use_region, [](End& b) {
    const Bytes bytes = b.buffer.bytes();
    map_at(bytes.data(), bytes.size(), private_pages | MAP_FIXED);
    offer_region(b, Region(b.pd.get(), bytes));
  });
}

// As live migration does.
TEST_F(Mapping, ABufferMayChangeWhileItIsWritten) {
  SKIP_IF(thread_sanitizer, "it is a race on purpose");
  connected(
      [](End& a) {
        std::atomic<bool> is_done = false;
        const Thread guest([&] {
          for (size_t seed = 0; !is_done; ++seed) fill(a.buffer.bytes(), seed);
        });
        for (int count = 0; count < 100; ++count) {
          EXPECT_EQ(a.qp.perform(Wr::write({a.buffer.sge()}, a.remote)), IBV_WC_SUCCESS);
        }
        is_done = true;
      },
      passive);
}

TEST_F(Mapping, ReregisteringDoesNotTakeInNewPagesUnasked) {
  run([] {
    const Node node;
    const Bytes bytes = node.buffer.bytes();
    map_at(bytes.data(), bytes.size(), private_pages | MAP_FIXED);
    EXPECT_EQ(
        ibv_rereg_mr(node.buffer.mr(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, all_rights),
        IBV_REREG_MR_ERR_INPUT);
    EXPECT_EQ(errno, EFAULT);
  });
}

TEST_F(Mapping, ChangesAreSeenInTheChildOfAProgramThatHasClosedTheDevice) {
  SKIP_IF(
      thread_sanitizer && shm_tier() == "map",
      "farwire's thread stays for the moved pages, and ThreadSanitizer bars threads after that");
  run([] {
    Node().buffer.deregister();
    connected(is_refused(accesses[0], page), [](End& b) {
      const Bytes bytes = map_at(nullptr, span_size);
      offer_until(b, bytes, [&] { map_at(bytes.data(), span_size, private_pages | MAP_FIXED); });
      EXPECT_TRUE(is_zero(bytes));
    });
  });
}

TEST_F(Mapping, ALongSendIntoAReadOnlyReceiveFailsAtBothEnds) {
  connected([](End& a) { EXPECT_NE(a.qp.perform(Wr::send({a.buffer.sge()})), IBV_WC_SUCCESS); },
            [](End& b) {
              const Region region(b.pd.get(), span_size, 0);
              b.qp.post_receive({region.sge()});
              EXPECT_EQ(b.completion().status, IBV_WC_LOC_PROT_ERR);
            });
}

TEST_F(Mapping, ASendFailsIfItsReceiverHasDeregistered) {
  connected(is_refused(accesses[3], 64), [](End& b) {
    b.qp.post_receive({b.buffer.sge()});
    b.link.tell(b.buffer.remote());
    b.sync();
    b.buffer.deregister();
    b.sync();
    b.sync();
    EXPECT_TRUE(holds(b.buffer.bytes(), old_seed));
  });
}

}  // namespace
}  // namespace behaviour
