#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "harness.hpp"

namespace api_test {
namespace {

TEST(Groups, CollectiveCallsAgree) {
  // Not a power of two.
  with_group(member_count() - 1, [](Group& group) {
    const int size = group.size();
    for (int root = 0; root < size; ++root) {
      EXPECT_EQ(group.broadcast(group.rank() * 7, root), root * 7);
    }
    auto large = pattern(group.rank(), 300'001);
    group.broadcast(std::span(large), size - 1);
    EXPECT_TRUE(large == pattern(size - 1, large.size()));

    const size_t each = 400'000 / size;
    const auto mine = pattern(group.rank(), each);
    const auto all = group.all_gather(std::span(mine));
    ASSERT_EQ(all.size(), each * size);
    for (int rank = 0; rank < size; ++rank) {
      EXPECT_EQ(std::memcmp(&all[rank * each], pattern(rank, each).data(), each), 0) << rank;
    }
    EXPECT_EQ(group.all_gather(group.rank()).back(), size - 1);
  });
}

TEST(Groups, EveryPutBeforeABarrierIsVisibleAfterIt) {
  with_group(member_count(), [](Group& group) {
    const auto size = static_cast<uint64_t>(group.size());
    auto words = group.allocate<uint64_t>(size + 1);
    for (uint64_t round = 1; round <= 3; ++round) {
      for (int rank = 0; rank < group.size(); ++rank) {
        group.peer(rank).put(words.at(rank) + group.rank(), round);
      }
      group.peer(0).fetch_add(words.at(0) + group.size(), 1);
      group.barrier();
      EXPECT_EQ(std::count(words.begin(), words.end() - 1, round), group.size());
      EXPECT_EQ(words[size], group.rank() == 0 ? round * size : 0);
      group.barrier();
    }
    EXPECT_FAILS(invalid_argument, group.peer(group.size()), "has no rank");
    EXPECT_FAILS(invalid_argument, words.at(-1), "has no rank -1");
  });
}

TEST(Groups, MembersCallEachOtherAndThemselves) {
  with_group(member_count(), [](Group& group) {
    group.on(1, [&](ActiveMessage& call) { call.reply(call.source() * 100 + group.rank()); });
    const int next = (group.rank() + 1) % group.size();
    for (const int rank : {next, group.rank()}) {
      EXPECT_EQ(group.peer(rank).call(1).as<int>(), group.rank() * 100 + rank);
    }
    group.peer(group.rank()).send("to myself");
    EXPECT_EQ(group.peer(group.rank()).receive(patience).text(), "to myself");
    group.barrier();
  });
}

TEST(Groups, ABarrierReportsAKilledMemberToEveryone) {
  const Board board;
  const int size = member_count(), victim = size - 1;
  auto members = start_members(size, [&](int rank) {
    const std::string loss_file = testing::TempDir() + "farwire-loss-" + std::to_string(getpid());
    setenv("FARWIRE_RANK_LOSS_FILE", loss_file.c_str(), 1);
    Group group(rank, size, address(), {.timeout = patience, .peer_timeout = 3s});
    group.barrier();
    board.meet(0, size);
    if (rank == victim) await_death();
    EXPECT_FAILS(peer_lost, group.barrier(), "rank " + std::to_string(victim));
    EXPECT_FAILS(peer_lost, (void)group.broadcast(1, 0), "rank " + std::to_string(victim));
    EXPECT_TRUE(std::filesystem::remove(loss_file));
    if (rank < 2) {
      group.peer(1 - rank).send("still here");
      EXPECT_EQ(group.peer(1 - rank).receive(patience).text(), "still here");
    }
    board.meet(1, size - 1);
  });
  await([&] { return board[0] == static_cast<uint64_t>(size); });
  members[victim].kill();
}

TEST(Groups, MembersThatDisagreeAreTold) {
  with_group(2, [](Group& group) {
    EXPECT_FAILS(invalid_argument, group.allocate<int>(1 + group.rank()), "rank 1 allocates 8");
    EXPECT_FAILS(invalid_argument, group.rank() == 0 ? group.barrier() : (void)group.all_gather(1),
                 "another call");
  });
}

TEST(Groups, SoAreThoseWhoWaitForSomeoneElse) {
  with_group(4, [](Group& group) {
    EXPECT_FAILS(invalid_argument, group.rank() != 0 ? group.barrier() : (void)group.all_gather(1),
                 "another call");
  });
}

TEST(Groups, FlushReportsALossOnceAndThenServesTheRest) {
  const Board board;
  auto members = start_members(3, [&](int rank) {
    Group group(rank, 3, address(), {.timeout = patience, .peer_timeout = 3s});
    const auto numbers = group.allocate<int>(1);
    group.barrier();
    if (rank == 0) group.peer(2).put(numbers.at(2), 1);
    board.meet(0, 3);
    if (rank == 2) await_death();
    if (rank == 0) {
      EXPECT_FAILS(peer_lost, group.peer(2).receive(patience), "has died");
      EXPECT_FAILS(peer_lost, group.flush(), "has died");
      group.peer(1).put(numbers.at(1), 1);
      group.flush();
    }
    board.meet(1, 2);
    EXPECT_EQ(numbers[0], rank);
  });
  await([&] { return board[0] == 3; });
  members[2].kill();
}

TEST(Groups, TheEnvironmentGivesRankAndSize) {
  start_members(2, [](int rank) {
    const std::string master = address();
    setenv("SLURM_NTASKS", "1", 1);
    EXPECT_EQ(Group().all_reduce(3), 3);
    for (const char* name : {"SLURM_NTASKS", "PMI_SIZE"}) {
      setenv(name, "2", 1);
      EXPECT_FAILS(invalid_argument, Group(), std::string(name) + " is '2'");
    }
    setenv("RANK", rank == 0 ? "0" : " 1 ", 1);
    EXPECT_FAILS(invalid_argument, Group(), "needs WORLD_SIZE");
    setenv("WORLD_SIZE", "two", 1);
    EXPECT_FAILS(invalid_argument, Group(), "WORLD_SIZE: 'two'");
    setenv("WORLD_SIZE", "2", 1);
    setenv("MASTER_ADDR", master.substr(0, master.find(':')).c_str(), 1);
    setenv("MASTER_PORT", master.substr(master.find(':') + 1).c_str(), 1);
    EXPECT_EQ(Group().all_gather(rank), (std::vector{0, 1}));
  });
  const Process lonely([] {
    EXPECT_FAILS(timed_out, Group(0, 3, address(4), {.timeout = 50ms}), "2 of 3 ranks");
    EXPECT_FAILS(invalid_argument, Group(3, 3, address(4)), "no rank 3");
    EXPECT_EQ(Group(0, 1, address(4)).all_gather(5), std::vector{5});
  });
}

}  // namespace
}  // namespace api_test
