// Write, Read and atomics, and the order in which operations take effect.

#include <arpa/inet.h>

#include <array>
#include <deque>

#include "harness/end.hpp"

namespace behaviour {
namespace {

// How long the tests that race two processes go on.
constexpr auto race_time = 150ms;

constexpr std::array<size_t, 14> sizes{1,    7,    8,    9,    63,   64,     1023,
                                       1024, 1025, 4095, 4096, 4097, 65'537, 2 * mib + 3};

TEST(Write, EverySizeLandsExactlyInPlace) {
  connected(
      {.buffer = 3 * mib},
      [](End& a) {
        for (const size_t size : sizes) {
          fill(a.buffer.bytes(1, size), size);
          EXPECT_EQ(a.qp.complete(Wr::write({a.buffer.sge(1, size)}, a.remote + 4093)).opcode,
                    IBV_WC_RDMA_WRITE);
          a.sync();
          a.sync();
        }
      },
      [](End& b) {
        for (const size_t size : sizes) {
          b.sync();
          EXPECT_TRUE(is_zero(b.buffer.bytes(0, 4093)));
          EXPECT_TRUE(holds(b.buffer.bytes(4093, size), size));
          EXPECT_TRUE(is_zero(b.buffer.bytes(4093 + size, page)));
          b.sync();
        }
        EXPECT_FALSE(poll_one(b.cq.get()));
      });
}

TEST(Read, EverySizeLandsExactlyInPlace) {
  connected(
      {.buffer = 3 * mib},
      [](End& a) {
        a.sync();
        for (const size_t size : sizes) {
          const auto done = a.qp.complete(Wr::read({a.buffer.sge(5, size)}, a.remote + size % 99));
          EXPECT_EQ(done.opcode, IBV_WC_RDMA_READ);
          EXPECT_EQ(done.byte_len, size);
          EXPECT_TRUE(holds(a.buffer.bytes(5, size), 1, size % 99));
          EXPECT_TRUE(is_zero(a.buffer.bytes(5 + size, page)));
        }
      },
      [](End& b) {
        fill(b.buffer.bytes(), 1);
        b.sync();
      });
}

TEST(OneSided, WriteGathersAndReadScatters) {
  connected(
      [](End& a) {
        fill(a.buffer.bytes(50'000, 9000), 1);
        fill(a.buffer.bytes(0, 11), 1, 9000);
        a.qp.complete(Wr::write(
            {a.buffer.sge(50'000, 9000), a.buffer.sge(0, 0), a.buffer.sge(0, 11)}, a.remote + 1));
        a.qp.complete(
            Wr::read({a.buffer.sge(200'000, 5), a.buffer.sge(100'000, 9006)}, a.remote + 1));
        EXPECT_TRUE(holds(a.buffer.bytes(200'000, 5), 1));
        EXPECT_TRUE(holds(a.buffer.bytes(100'000, 9006), 1, 5));
      },
      passive);
}

TEST(OneSided, ZeroLengthNeedsNoValidKey) {
  connected(
      [](End& a) {
        const Remote nowhere{0, 0xdead};
        EXPECT_EQ(a.qp.perform(Wr::write({}, nowhere)), IBV_WC_SUCCESS);
        EXPECT_EQ(a.qp.perform(Wr::write({a.buffer.sge(0, 0)}, nowhere)), IBV_WC_SUCCESS);
        EXPECT_EQ(a.qp.perform(Wr::read({}, nowhere)), IBV_WC_SUCCESS);
      },
      passive);
}

TEST(OneSided, AGibibyteIsOneMessage) {
  FARWIRE_ONLY("other devices pin the memory, and the kernel peer has too little");
  SKIP_IF(sanitized, "the shadow memory of a sanitizer multiplies the cost");
  // Both ends see one small file over and over, so the messages cost no memory.
  constexpr size_t tile = 4 * mib;
  const auto tile_over = [](const Pages& pages, const File& file) {
    for (size_t offset = tile; offset < gib - tile; offset += tile) {
      void* place = pages.bytes(offset).data();
      ASSERT_EQ(mmap(place, tile, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.fd(), 0),
                place);
    }
  };
  const auto mark = [](Bytes bytes, size_t seed) {
    fill(bytes.first(2 * tile), seed);
    fill(bytes.last(tile), seed + 1);
  };
  const auto marked = [](Bytes bytes, size_t seed) {
    return holds(bytes.first(2 * tile), seed) && holds(bytes.last(tile), seed + 1);
  };
  const auto with_gibibyte = [&](const std::function<void(End&, const Region&)>& side) {
    return [&, side](End& end) {
      const File file(File::Kind::memfd, tile);
      const Pages pages(gib);
      tile_over(pages, file);
      side(end, Region(end.pd.get(), pages.bytes()));
    };
  };
  // On busy cores a ring passes only one filling in each time slice.
  const auto await_success = [](const End& end) {
    std::optional<ibv_wc> done;
    wait_until([&] { return (done = poll_one(end.cq.get())).has_value(); }, Here(), 10 * patience);
    EXPECT_EQ(done->status, IBV_WC_SUCCESS);
    return *done;
  };
  connected(with_gibibyte([&](End& a, const Region& local) {
              const auto remote = a.link.hear<Remote>();
              mark(local.bytes(), 1);
              a.qp.post(Wr::write({local.sge()}, remote));
              await_success(a);
              mark(local.bytes(), 3);
              a.qp.post(Wr::read({local.sge()}, remote));
              await_success(a);
              EXPECT_TRUE(marked(local.bytes(), 1));
              mark(local.bytes(), 5);
              a.qp.post(Wr::send({local.sge()}));
              await_success(a);
            }),
            with_gibibyte([&](End& b, const Region& local) {
              b.qp.post_receive({local.sge()});
              b.link.tell(local.remote());
              EXPECT_EQ(await_success(b).byte_len, gib);
              EXPECT_TRUE(marked(local.bytes(), 5));
            }));
}

TEST(Write, WithAnImmediateConsumesAReceiveAndLeavesItsBuffer) {
  static constexpr std::array<uint32_t, 3> lengths{0, 10, 100'000};
  connected(
      [](End& a) {
        fill(a.buffer.bytes(), 1);
        for (const auto length : lengths) {
          const auto write = Wr::write({a.buffer.sge(0, length)}, a.remote + 8).immediate(~length);
          a.sync();
          EXPECT_EQ(a.qp.complete(write).opcode, IBV_WC_RDMA_WRITE);
        }
      },
      [](End& b) {
        for (const auto length : lengths) {
          b.qp.post_receive({b.buffer.sge(0, 8)}, length);
          b.sync();
          const auto received = b.success();
          EXPECT_EQ(received.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
          EXPECT_EQ(received.wr_id, length);
          EXPECT_EQ(received.byte_len, length);
          EXPECT_NE(received.wc_flags & IBV_WC_WITH_IMM, 0U);
          EXPECT_EQ(ntohl(received.imm_data), ~length);
          EXPECT_TRUE(is_zero(b.buffer.bytes(0, 8)));
          EXPECT_TRUE(holds(b.buffer.bytes(8, length), 1));
        }
      });
}

TEST(Write, AnAlignedWordNeverTears) {
  FARWIRE_ONLY("librpma relies on it, but the specification does not promise it");
  // The region begins inside a page, so the two words may be reached in different ways.
  static constexpr std::array<size_t, 2> offsets{0, 2 * page};
  connected(
      [](End& a) {
        const auto remote = a.link.hear<Remote>();
        store_word(a.buffer.bytes(8), ~0ULL);
        const auto end = Clock::now() + race_time;
        for (size_t n = 0; n < 10 || Clock::now() < end; ++n) {
          for (size_t k = 0; k < 32; ++k) {
            a.qp.post(
                Wr::write({a.buffer.sge(k % 2 * 8, 8)}, remote + offsets.at(n % 2)).unsignalled());
          }
          a.qp.complete(Wr::write({}, remote));
        }
        a.qp.complete(Wr::write({a.buffer.sge(8, 8)}, a.remote));
        a.sync();
      },
      [](End& b) {
        const Pages pages(4 * page);
        const Region region(b.pd.get(), pages.bytes(64));
        const std::array words{region.bytes(offsets[0]), region.bytes(offsets[1])};
        const Bytes finished = b.buffer.bytes();
        b.link.tell(region.remote());
        size_t torn = 0;
        spin_until([&] {
          for (const Bytes word : words) {
            const uint64_t value = load_word(word);
            torn += value != 0 && value != ~0ULL ? 1 : 0;
          }
          return load_word(finished) != 0;
        });
        EXPECT_EQ(torn, 0U);
        b.sync();
      });
}

TEST(Atomic, FetchAndAddReturnsTheOldValueAndWraps) {
  connected(
      [](End& a) {
        const auto done = a.qp.complete(Wr::fetch_add(a.buffer.sge(0, 8), a.remote + 8, ~0ULL - 1));
        EXPECT_EQ(done.opcode, IBV_WC_FETCH_ADD);
        EXPECT_EQ(done.byte_len, 8U);
        EXPECT_EQ(load_word(a.buffer.bytes()), 0U);
        a.qp.complete(Wr::fetch_add(a.buffer.sge(0, 8), a.remote + 8, 5));
        EXPECT_EQ(load_word(a.buffer.bytes()), ~0ULL - 1);
        a.sync();
      },
      [](End& b) {
        b.sync();
        EXPECT_EQ(load_word(b.buffer.bytes(8)), 3U);
        EXPECT_TRUE(is_zero(b.buffer.bytes(16)));
      });
}

TEST(Atomic, CompareAndSwapSwapsOnlyOnAMatch) {
  constexpr uint64_t value = 0x0102'0304'0506'0708;
  connected(
      [](End& a) {
        const auto old = a.buffer.sge(0, 8);
        EXPECT_EQ(a.qp.complete(Wr::compare_swap(old, a.remote, 0, value)).opcode,
                  IBV_WC_COMP_SWAP);
        EXPECT_EQ(load_word(a.buffer.bytes()), 0U);
        a.qp.complete(Wr::compare_swap(old, a.remote, value & 0xffff'ffff, 9));
        EXPECT_EQ(load_word(a.buffer.bytes()), uint64_t{value});
        a.sync();
      },
      [](End& b) {
        b.sync();
        EXPECT_EQ(load_word(b.buffer.bytes()), uint64_t{value});
      });
}

TEST(Atomic, NoUpdateIsLostAmongProcessesAndOverlappingRegions) {
  const Role add = [](const Link& link) {
    const End a(link);
    link.sync();
    uint64_t added = 0;
    for (const auto end = Clock::now() + race_time; Clock::now() < end; added += 16) {
      for (int n = 0; n < 16; ++n) a.qp.post(Wr::fetch_add(a.buffer.sge(0, 8), a.remote, 1));
      for (int n = 0; n < 16; ++n) a.success();
    }
    link.tell(added);
  };
  run([&] {
    std::array adders{Process(add), Process(add), Process(add)};
    const Node node;
    // Less than a page cannot be mapped, so its atomics take another way to the same word.
    const Region word(node.pd.get(), node.buffer.bytes(0, 8));
    std::deque<Qp> qps;
    for (const auto& adder : adders) {
      const Region& region = qps.empty() ? word : node.buffer;
      meet(adder.link(), qps.emplace_back(node), region);
    }
    for (const auto& adder : adders) adder.link().sync();
    uint64_t total = 0;
    for (auto& adder : adders) {
      total += adder.link().hear<uint64_t>();
      adder.join();
    }
    EXPECT_EQ(load_word(word.bytes()), total);
  });
}

constexpr size_t rounds = 40;
constexpr size_t message = 64 * kib;

TEST(Ordering, TheLastByteOfAWriteLandsLast) {
  // The second region ends inside a page, and the third begins inside one.
  for (const auto& [start, size] :
       {std::pair{0UL, message}, std::pair{0UL, message + 100}, std::pair{100UL, message - 100}}) {
    connected(
        [size = size](End& a) {
          const auto remote = a.link.hear<Remote>();
          for (size_t round = 0; round < rounds; ++round) {
            fill(a.buffer.bytes(0, size), round);
            a.sync();
            a.qp.complete(Wr::write({a.buffer.sge(0, size)}, remote));
          }
          a.sync();
        },
        [start = start, size = size](End& b) {
          const Pages pages(2 * message);
          const Region region(b.pd.get(), pages.bytes(start, size));
          const Bytes bytes = region.bytes();
          b.link.tell(region.remote());
          for (size_t round = 0; round < rounds; ++round) {
            bytes.back() = std::byte{0};
            b.sync();
            spin_until([&] { return load_last_byte(bytes) != std::byte{0}; });
            EXPECT_TRUE(holds(bytes.last(256), round, size - 256));  // The likeliest to be late.
            EXPECT_TRUE(holds(bytes, round));
          }
          b.sync();
        });
  }
}

TEST(Ordering, AWriteIsWholeOnceALaterAtomicShows) {
  connected(
      [](End& a) {
        for (size_t round = 1; round <= rounds; ++round) {
          fill(a.buffer.bytes(8, message), round);
          a.sync();
          a.qp.post(Wr::write({a.buffer.sge(8, message)}, a.remote + 8).unsignalled());
          a.qp.complete(Wr::fetch_add(a.buffer.sge(0, 8), a.remote, 1));
        }
      },
      [](End& b) {
        for (size_t round = 1; round <= rounds; ++round) {
          b.sync();
          spin_until([&] { return load_word(b.buffer.bytes()) == round; });
          EXPECT_TRUE(holds(b.buffer.bytes(8, message), round));
        }
      });
}

TEST(Ordering, AWriteIsWholeOnceALaterSendIsReceived) {
  connected(
      [](End& a) {
        fill(a.buffer.bytes(), 1);
        a.qp.post(Wr::write({a.buffer.sge()}, a.remote).unsignalled());
        a.qp.complete(Wr::send({}));
      },
      [](End& b) {
        b.qp.post_receive({});
        b.success();
        EXPECT_TRUE(holds(b.buffer.bytes(), 1));
      });
}

TEST(Ordering, AWriteDoesNotOvertakeASendThatWaits) {
  connected(
      [](End& a) {
        fill(a.buffer.bytes(), 1);
        a.qp.post(Wr::send({}).id(1));
        a.qp.post(Wr::write({a.buffer.sge(0, 8)}, a.remote).id(2));
        a.sync();
        EXPECT_EQ(a.success().wr_id, 1U);
        EXPECT_EQ(a.success().wr_id, 2U);
      },
      [](End& b) {
        b.sync();
        EXPECT_TRUE(stays_true([&] { return load_word(b.buffer.bytes()) == 0; }));
        b.qp.post_receive({});
        wait_until([&] { return load_word(b.buffer.bytes()) != 0; });
      });
}

TEST(Ordering, ReadsAndWritesDoNotOvertakeASendThatHasCompleted) {
  connected(
      [](End& a) {
        a.sync();
        for (uint64_t round = 1; round <= rounds; ++round) {
          store_word(a.buffer.bytes(), round);
          a.qp.complete(Wr::send({a.buffer.sge(0, 8)}));
          if (round % 2 == 0) {
            store_word(a.buffer.bytes(), ~round);
            a.qp.complete(Wr::write({a.buffer.sge(0, 8)}, a.remote));
          }
          a.qp.complete(Wr::read({a.buffer.sge(8, 8)}, a.remote));
          EXPECT_EQ(load_word(a.buffer.bytes(8)), load_word(a.buffer.bytes()));
        }
      },
      [](End& b) {
        for (size_t round = 0; round < rounds; ++round) b.qp.post_receive({b.buffer.sge(0, 8)});
        b.sync();
      });
}

TEST(Ordering, AFencedRequestSendsWhatAnEarlierReadFetched) {
  connected(
      [](End& a) {
        a.sync();
        a.qp.post(Wr::read({a.buffer.sge(0, message)}, a.remote).unsignalled());
        a.qp.complete(Wr::send({a.buffer.sge(message - 16, 16)}).with(IBV_SEND_FENCE));
      },
      [](End& b) {
        fill(b.buffer.bytes(0, message), 1);
        b.qp.post_receive({b.buffer.sge(message, 16)});
        b.sync();
        b.success();
        EXPECT_TRUE(holds(b.buffer.bytes(message, 16), 1, message - 16));
      });
}

TEST(Ordering, MixedRequestsCompleteInTheOrderPosted) {
  connected(
      [](End& a) {
        const std::array requests{Wr::read({a.buffer.sge(message, message)}, a.remote + message),
                                  Wr::write({a.buffer.sge(8, 8)}, a.remote + 8),
                                  Wr::send({a.buffer.sge(page, 5 * page)}),
                                  Wr::fetch_add(a.buffer.sge(0, 8), a.remote, 1), Wr::send({})};
        a.sync();
        // More Reads and atomics than may be in flight at once.
        for (uint64_t id = 0; id < 60; ++id) a.qp.post(Wr(requests.at(id % 5)).id(id));
        for (uint64_t id = 0; id < 60; ++id) EXPECT_EQ(a.success().wr_id, id);
      },
      [](End& b) {
        for (int n = 0; n < 24; ++n) b.qp.post_receive({b.buffer.sge(page, 5 * page)});
        b.sync();
      });
}

TEST(Ordering, BothEndsMayFloodEachOtherAtOnce) {
  const size_t size = on_farwire() ? 8 * mib : 256 * kib;
  const Side flood = [=](End& end) {
    fill(end.buffer.bytes(0, size), 1);
    end.qp.post_receive({end.buffer.sge(3 * size, size)});
    end.sync();
    end.qp.post(Wr::read({end.buffer.sge(size, size)}, end.remote));
    end.qp.post(Wr::write({end.buffer.sge(0, size)}, end.remote + 2 * size));
    end.qp.post(Wr::send({end.buffer.sge(0, size)}));
    for (int n = 0; n < 4; ++n) end.success();
    for (const size_t part : {1, 2, 3}) EXPECT_TRUE(holds(end.buffer.bytes(part * size, size), 1));
  };
  connected({.buffer = 4 * size}, flood, flood);
}

}  // namespace
}  // namespace behaviour
