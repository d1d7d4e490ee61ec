// What a parallel program needs beyond puts and gets.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "harness.hpp"

namespace api_test {
namespace {

// Sums of these depend on the order of the additions.
double awkward(int rank, size_t index) { return std::pow(-7.3, rank * 5) / (3.0 + index % 1000); }

TEST(Parallel, CollectiveReductionsGiveEveryoneTheSameBitsAtAnySize) {
  with_group(member_count() + 1, [](Group& group) {
    const int size = group.size(), rank = group.rank();
    EXPECT_EQ(group.all_reduce(rank + 1), size * (size + 1) / 2);
    EXPECT_EQ(group.all_reduce(int8_t(-rank), Op::min), 1 - size);
    EXPECT_EQ(group.all_reduce(1U << rank, Op::bit_or), (1U << size) - 1);
    EXPECT_EQ(group.all_reduce(2.0F, Op::product), 1 << size);
    EXPECT_EQ(Bytes(group.all_reduce(true))[0], std::byte{1});
    EXPECT_FALSE(group.all_reduce(rank != 1, Op::bit_and));
    EXPECT_TRUE(std::signbit(group.all_reduce(rank == 1 ? -0.0 : 0.0, Op::min)));
    EXPECT_TRUE(std::isnan(group.all_reduce(rank == 1 ? NAN : 1.0, Op::max)));
    EXPECT_EQ(group.reduce(rank, Op::max, 1), rank == 1 ? size - 1 : rank);
    EXPECT_FAILS(invalid_argument, (void)group.all_reduce(1.0, Op::bit_xor), "floating point");

    std::vector<double> few(1000), many(300'001);
    for (size_t index = 0; index < many.size(); ++index) many[index] = awkward(rank, index);
    std::copy_n(many.begin(), few.size(), few.begin());
    group.all_reduce(few);
    group.all_reduce(many);
    for (size_t index = 0; index < many.size(); ++index) ASSERT_EQ(many[index], few[index % 1000]);
    double sum = 0;
    for (int other = 0; other < size; ++other) sum += awkward(other, 7);
    EXPECT_NEAR(few[7] / sum, 1, 1e-12);
    EXPECT_EQ(group.all_gather(few[7]), std::vector(size, few[7]));
    EXPECT_EQ(group.reduce(awkward(rank, 7), Op::sum, size - 1) == few[7], rank == size - 1);
  });
}

TEST(Parallel, CollectiveBlocksReachTheirMembers) {
  with_group(3, [](Group& group) {
    const int rank = group.rank();
    EXPECT_EQ(group.all_gather(rank == 1), (std::vector{false, true, false}));
    EXPECT_EQ(group.gather(rank * 2, 2), (rank == 2 ? std::vector{0, 2, 4} : std::vector<int>()));
    EXPECT_FAILS(invalid_argument, group.all_to_all(std::vector<int>(4)), "no equal blocks");
    EXPECT_FAILS(invalid_argument, group.scatter(std::vector<int>(4 * rank), 1), "no equal blocks");
    for (const size_t each : {0, 5, 1'100'000}) {
      std::vector<uint8_t> blocks, expected;
      for (int other = 0; other < 3; ++other) {
        std::ranges::copy(pattern(rank * 3 + other, each), std::back_inserter(blocks));
        std::ranges::copy(pattern(other * 3 + rank, each), std::back_inserter(expected));
      }
      EXPECT_TRUE(group.all_to_all(blocks) == expected);
      const auto mine = group.scatter(rank == 1 ? blocks : std::vector<uint8_t>(), 1);
      EXPECT_TRUE(mine == pattern(3 + rank, each));
      EXPECT_TRUE(group.gather(mine, 1) == (rank == 1 ? blocks : std::vector<uint8_t>()));
    }
  });
}

TEST(Parallel, ASplitGroupHasItsOwnRanksAndReachesTheSameRegions) {
  with_group(3, [](Group& group) {
    const auto words = group.allocate<int>(1);
    Group half = group.split(group.rank() % 2, -group.rank());
    const std::vector ranks = half.all_gather(group.rank());
    EXPECT_EQ(ranks, (group.rank() == 1 ? std::vector{1} : std::vector{2, 0}));
    half.peer(0).accumulate(words.at(ranks[0]), 10 + group.rank());
    half.barrier();
    EXPECT_EQ(words[0], (std::array{0, 11, 22}[group.rank()]));
    group.barrier();
  });
}

TEST(Parallel, ABarrierWaitsForTheHandlersOfEarlierPosts) {
  with_group(member_count(), [](Group& group) {
    int count = 0;
    group.on(1, [&](ActiveMessage&) { ++count; });
    for (int round = 1; round <= 10; ++round) {
      for (int to = 0; to < group.size(); ++to) group.peer(to).post(1);
      group.barrier();
      EXPECT_GE(count, round * group.size());
    }
  });
}

TEST(Parallel, ACallWaitsForAHandlerThatIsSetAfterACollectiveCall) {
  const Board board;
  with_group(3, [&](Group& group) {
    for (const HandlerId id : {1, 2}) {
      if (id == 2) group.serve_in_background();
      // Rank 0 cannot leave before rank 2 has come, which is after rank 1 has left and called.
      await([&] { return group.rank() != 2 || board[0] == id; });
      group.gather(0, 0);
      if (group.rank() == 0) {
        std::this_thread::sleep_for(20ms);
        group.on(id, [](ActiveMessage& call) { call.reply(7); });
      } else if (group.rank() == 1) {
        Call call = group.peer(0).start_call(id);
        std::this_thread::sleep_for(20ms);
        board[0] = id;
        EXPECT_EQ(call.wait().as<int>(), 7);
        if (id == 1) EXPECT_FAILS(handler_failed, group.peer(0).call(9), "no handler 9");
      }
      group.barrier();
    }
  });
}

TEST(Parallel, AccumulationsFromManyReachATargetThatMakesNoCall) {
  const Board board;
  with_group(3, [&](Group& group) {
    constexpr size_t count = 20'001;
    auto sums = group.allocate<double>(count);
    auto least = group.allocate<int16_t>(100);
    if (group.rank() == 0) {
      await([&] { return board[0] == 2; });
      for (size_t index = 0; index < count; ++index) ASSERT_EQ(sums[index], 20.0 * index);
      for (int index = 0; index < 100; ++index) EXPECT_EQ(least[index], index % 10 < 2 ? -2 : 0);
    } else {
      std::vector<double> terms(count);
      std::iota(terms.begin(), terms.end(), 0);
      Connection& target = group.peer(0);
      for (int round = 0; round < 10; ++round) target.accumulate(sums.at(0), terms);
      EXPECT_GE(target.get(sums.at(0) + (count - 1)), 10.0 * (count - 1));
      target.accumulate(least.at(0), std::vector<int16_t>(20, -group.rank()),
                        Shape(2, {{10, 2, 10}}), Op::min);
      EXPECT_FAILS(out_of_range, target.accumulate(sums.at(0) + 1, terms), "cannot write");
      target.flush();
      ++board[0];
    }
    group.barrier();
  });
}

TEST(Parallel, EveryAtomicIsAtomicAgainstTheOthers) {
  with_group(3, [](Group& group) {
    auto words = group.allocate<uint64_t>(5);
    const RemotePtr<uint64_t> word = words.at(0);
    Connection& owner = group.peer(0);
    uint64_t taken = 0;
    for (int round = 0; round < 30; ++round) {
      owner.fetch_add(word, 1);
      taken += owner.swap(word, 0);
      owner.fetch_add((word + 1).as<double>(), 0.5);
      owner.fetch_xor(word + 2, uint64_t{1} << (round + group.rank()));
    }
    owner.fetch_min((word + 3).as<int64_t>(), -group.rank());
    EXPECT_EQ(group.all_reduce(taken), 90U);
    if (group.rank() == 0) {
      EXPECT_EQ(owner.fetch_max((word + 1).as<double>(), 50), 45);
      EXPECT_EQ(std::bit_cast<double>(words[1]), 50);
      EXPECT_EQ(owner.fetch_and(word + 2, 0xf), 0xbfff'fffdU);
      EXPECT_EQ(owner.fetch_or(word + 2, 0x12), 0xdU);
      EXPECT_EQ(words[2], 0x1fU);
      EXPECT_EQ(owner.compare_swap((word + 3).as<int64_t>(), -2, -5), -2);
      EXPECT_EQ(static_cast<int64_t>(words[3]), -5);
    }
    group.barrier();
  });
}

TEST(Parallel, NoWaitOutlastsItsTimeoutOrTheOtherMembers) {
  const Board board;
  auto members = start_members(2, [&](int rank) {
    Group group(rank, 2, address(), {.timeout = patience, .peer_timeout = 3s});
    const auto word = group.allocate<int>(1);
    ++board[0];
    if (rank == 1) await_death();
    await([&] { return board[1] != 0; });
    std::vector<char> data(50'000);
    const auto broadcast_on = [&] {
      for (int count = 0; count < 100; ++count) group.broadcast(data, 0, 5ms);
    };
    EXPECT_FAILS(timed_out, broadcast_on(), "has not taken");
    ++board[1];
    EXPECT_FAILS(peer_lost, group.wait_until(word[0], Compare::equal, 1), "rank 1 is lost");
    EXPECT_FAILS(closed, group.wait_until(word[0], Compare::equal, 1), "all others have left");
  });
  await([&] { return board[0] == 2; });
  members[1].stop();
  ++board[1];
  await([&] { return board[1] == 2; });
  members[1].kill();
}

TEST(Pair, WaitUntilSeesAPutAndKeepsItsTimeout) {
  pair(
      [](Connection& peer) {
        const Region<int> flag(1);
        EXPECT_FAILS(timed_out, peer.wait_until(flag[0], Compare::not_equal, 0, 3ms), "in time");
        peer.send(peer.share(flag));
        EXPECT_EQ(peer.wait_until(flag[0], Compare::at_least, 5, patience), 9);
        peer.notify(0);
        peer.receive(patience);
      },
      [](Connection& peer) {
        const auto flag = peer.receive(patience).as<RemotePtr<int>>();
        peer.put(flag, 4);
        std::this_thread::sleep_for(10ms);
        peer.put(flag, 9);
        peer.wait_notification(patience);
        peer.send("done");
      });
}

TEST(Pair, ShapesAndListsMoveWhatALoopWould) {
  constexpr size_t count = 200'000;
  pair(
      [](Connection& peer) {
        const Region<uint32_t> memory(count);
        peer.send(peer.share(memory));
        peer.receive(patience);
      },
      [](Connection& peer) {
        const auto far = peer.receive(patience).as<RemotePtr<uint32_t>>();
        std::vector<uint32_t> model(count), local(count), found(count);
        const std::vector<Shape> shapes{{1, {{400, 400, 1}, {400, 1, 400}}},
                                        {1, {{300, 1, 300}, {300, 300, 1}}},
                                        {3, {{50, 7, 3}, {4, 0, 1000}, {2, 500, 150}}},
                                        {2, {{9000, 2, 5}}},
                                        {1, {{10, 1, 0}, {10, 10, 1}}},
                                        {1, {{8, 3, 1}, {8, 0, 4}}},
                                        {20'000, {{5, 30'000, 20'001}}},
                                        {1, {{1, 9, 9}, {600, 5, 1}}}};
        for (const Shape& shape : shapes) {
          const auto each_element = [&](auto visit) {
            const auto& [a, b, c] = std::tie(shape.strides[0], shape.strides[1], shape.strides[2]);
            for (size_t k = 0; k < c.count * b.count * a.count * shape.run; ++k) {
              const size_t run = k / shape.run, i = run % a.count, j = run / a.count % b.count;
              const size_t l = run / a.count / b.count;
              visit(k % shape.run + i * a.local + j * b.local + l * c.local,
                    k % shape.run + i * a.remote + j * b.remote + l * c.remote);
            }
          };
          std::iota(local.begin(), local.end(), local.back() + 1);
          peer.put(far, local, shape);
          each_element([&](size_t here, size_t there) { model[there] = local[here]; });
          peer.get(far, found);
          ASSERT_TRUE(found == model) << &shape - shapes.data();
          found = local;
          peer.get(far + 1, found, shape);
          each_element([&](size_t here, size_t there) { local[here] = model[there + 1]; });
          ASSERT_TRUE(found == local) << &shape - shapes.data();
        }
        for (const size_t gap : {0, 3}) {
          std::vector<PutPart> puts;
          std::vector<GetPart> gets;
          found.assign(count, 0);
          for (size_t index = 0, there = 0; index < 5000; there += index++ % 4 + gap) {
            puts.emplace_back(far + there, std::span(local).subspan(index * 4, index % 4));
            gets.emplace_back(far + there, std::span(found).subspan(index * 4, index % 4));
          }
          peer.put(puts);
          peer.get(gets);
          for (size_t at = 0; at < 20'000; ++at)
            ASSERT_EQ(found[at], at % 4 < at / 4 % 4 ? local[at] : 0);
        }
        peer.send("done");
      });
}

}  // namespace
}  // namespace api_test
