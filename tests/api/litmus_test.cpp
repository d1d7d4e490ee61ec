// One test for each promise of docs/consistency.md.
#include <algorithm>
#include <numeric>
#include <thread>

#include "harness.hpp"

namespace api_test {
namespace {

// Each member has an area of its own, and one more is shared.
constexpr size_t area = 32 * 1024;
constexpr size_t record_words = 300;
using Record = std::array<uint64_t, record_words>;

// Long enough that a busy machine expels nobody, except in the tests that stop a member.
ReflectiveConfig config_for(int id, Timeout silence = 5s, int count = member_count()) {
  ReflectiveConfig config{.id = id,
                          .size = (count + 1) * area,
                          .patience = silence,
                          .backlog = 128 * 1024,
                          .options = {.timeout = patience, .spin = 50us}};
  for (int member = 0; member < count; ++member) config.members.push_back(address(member));
  return config;
}

void await_members(const ReflectiveMemory& memory, int count) {
  await([&] { return std::ssize(memory.members()) == count; });
}

uint64_t load(const ReflectiveMemory& memory, size_t offset) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(memory.data() + offset)).load();
}

uint64_t checksum(const ReflectiveMemory& memory) {
  return std::hash<std::string_view>()({reinterpret_cast<char*>(memory.data()), memory.size()});
}

Record record_of(uint64_t number) {
  Record record;
  record.fill(number);
  return record;
}

// Returns the record's number.
uint64_t read_whole(const ReflectiveMemory& memory, size_t offset) {
  const auto record = memory.read<Record>(offset);
  EXPECT_TRUE(record == record_of(record[0])) << record.front() << " ... " << record.back();
  return record[0];
}

// Uses three numbers of the board, from `index` on.
void expect_equal_copies(ReflectiveMemory& memory, const Board& board, size_t index, int count) {
  memory.flush();
  board.meet(index, count);
  uint64_t first = 0;
  const uint64_t mine = checksum(memory);
  if (!board[index + 1].compare_exchange_strong(first, mine)) EXPECT_EQ(mine, first) << memory.id();
  board.meet(index + 2, count);
}

// Runs all members, once each sees all the others, and compares their copies at the end.
void with_everyone(const std::function<void(ReflectiveMemory&, const Board&)>& body) {
  const Board board;
  start_members(member_count(), [&](int id) {
    ReflectiveMemory memory(config_for(id));
    await_members(memory, member_count());
    board.meet(100, member_count());
    body(memory, board);
    expect_equal_copies(memory, board, 101, member_count());
    EXPECT_EQ(memory.rejoins(), 0U);
  });
}

// Writes a word at a new place, then a record, again and again.
void write_until(ReflectiveMemory& memory, const std::function<bool()>& is_over, Timeout pause) {
  const size_t own = memory.id() * area;
  for (uint64_t number = read_whole(memory, own) + 1; !is_over(); ++number) {
    memory.write(own + sizeof(Record) + number % 3000 * 8, number);
    memory.write(own, record_of(number));
    std::this_thread::sleep_for(pause);
  }
}

// What write_until() left has no gap.
void expect_first_part(const ReflectiveMemory& memory, int writer) {
  const uint64_t last = read_whole(memory, writer * area);
  for (uint64_t number = last; number > 0 && number + 1000 > last; --number) {
    ASSERT_GE(load(memory, writer * area + sizeof(Record) + number % 3000 * 8), number);
  }
}

TEST(Litmus, PlainLoadsSeeEachWritersWritesAndPublicationsInOrder) {
  constexpr uint64_t rounds = 100;
  with_everyone([](ReflectiveMemory& memory, const Board&) {
    std::vector<uint64_t> seen(member_count());
    const auto look = [&] {
      for (size_t writer = 0; writer < seen.size(); ++writer) {
        const uint64_t flag = load(memory, writer * area);
        EXPECT_GE(flag, std::exchange(seen[writer], flag));
        EXPECT_GE(load(memory, writer * area + 8192), flag);
        EXPECT_GE(load(memory, writer * area + 16384), flag);
      }
      return std::ranges::min(seen) == rounds;
    };
    const size_t own = memory.id() * area;
    auto& stored = *reinterpret_cast<uint64_t*>(memory.data() + own + 16384);
    for (uint64_t round = 1; round <= rounds; ++round) {
      memory.write(own + 8192, round);
      stored = round;
      memory.publish(stored);
      memory.write(own, round);
      look();
      EXPECT_EQ(seen[memory.id()], round);
    }
    await(look);
  });
}

TEST(Litmus, AReadIsNeverTornAndNeverGoesBack) {
  constexpr uint64_t rounds = 300;
  with_everyone([](ReflectiveMemory& memory, const Board&) {
    if (memory.id() == 0) {
      for (uint64_t round = 1; round <= rounds; ++round) memory.write(8, record_of(round));
    }
    for (uint64_t seen = 0; seen != rounds && !testing::Test::HasFailure();) {
      for (int turn = 0; turn < 20; ++turn) {
        const uint64_t number = read_whole(memory, 8);
        EXPECT_GE(number, std::exchange(seen, number));
      }
      std::this_thread::sleep_for(100us);
    }
  });
}

TEST(Litmus, AReadIsNotHeldUpByWritersWhoseBytesInterleave) {
  constexpr size_t size = 32 << 20;
  const Board board;
  start_members(3, [&](int id) {
    ReflectiveConfig config = config_for(id, 5s, 3);
    config.size = size;
    ReflectiveMemory memory(config);
    await_members(memory, 3);
    for (uint64_t round = 1; id != 0 && board[0] == 0; ++round) {
      for (const size_t array : {0, 4096}) memory.write(array + 8 * id, round);
      std::this_thread::sleep_for(200us);
    }
    if (id != 0) return;
    await([&] { return load(memory, 8) != 0 && load(memory, 16) != 0; });
    std::vector<uint64_t> copy(size / 8);
    for (int count = 0; count < 5; ++count) memory.read(0, std::as_writable_bytes(std::span(copy)));
    EXPECT_LE(copy[1] - copy[513], 1U);
    board[0] = 1;
  });
}

TEST(Litmus, ANotificationComesAfterTheWritesBeforeIt) {
  with_everyone([](ReflectiveMemory& memory, const Board&) {
    const int count = member_count(), id = memory.id();
    const int descriptor = memory.descriptor();
    memory.write(id * area, pattern(id, area));
    memory.notify(0x8000'0000 + id);
    memory.notify((id + 1) % count, 7);
    std::vector<int> heard(count);
    for (int index = 0; index < count; ++index) {
      ASSERT_TRUE(is_readable(descriptor, patience));
      const auto [source, value, dropped] = memory.wait_notification(patience);
      EXPECT_EQ(value, heard[source]++ == 0 ? 0x8000'0000 + source : 7);
      EXPECT_EQ(std::memcmp(memory.data() + source * area, pattern(source, area).data(), area), 0);
    }
    EXPECT_EQ(heard[(id + count - 1) % count], 2);
    EXPECT_FALSE(memory.try_notification());
    EXPECT_FALSE(is_readable(descriptor));
  });
}

TEST(Litmus, UnreadNotificationsAreDroppedOldestFirstAndCounted) {
  const Board board;
  start_members(2, [&](int id) {
    ReflectiveMemory memory(config_for(id, 5s, 2));
    await_members(memory, 2);
    for (uint32_t value = 0; id == 0 && value < 4100; ++value) memory.notify(value);
    memory.flush();
    board.meet(0, 2);
    if (id == 0) return;
    await_members(memory, 1);
    const Notification first = memory.wait_notification(patience);
    EXPECT_EQ(first.value, 4U);
    EXPECT_EQ(first.dropped, 4U);
  });
}

TEST(Litmus, AfterAFlushEveryCopyHasTheWriteAndAnotherMemberMayWriteThere) {
  with_everyone([](ReflectiveMemory& memory, const Board& board) {
    for (uint64_t turn = 0; turn < static_cast<uint64_t>(member_count()); ++turn) {
      if (turn == static_cast<uint64_t>(memory.id())) {
        memory.write(0, record_of(turn + 1));
        memory.flush();
        board[0] = turn + 1;
      }
      await([&] { return board[0] > turn; });
      EXPECT_GT(load(memory, sizeof(Record) - 8), turn);
    }
  });
}

TEST(Litmus, OverlappingWritersUnderTheLockLeaveAllCopiesEqual) {
  const uint64_t rounds = 64 / member_count();
  with_everyone([&](ReflectiveMemory& memory, const Board& board) {
    for (uint64_t round = 0; round < rounds; ++round) {
      const ReflectiveLock lock = memory.lock();
      EXPECT_FALSE(lock.lost_holder());
      EXPECT_EQ(++board[0], 1U);
      memory.write(0, load(memory, 0) + 1);
      memory.write(8 + memory.id(), pattern(memory.id() + round, 5000));
      --board[0];
    }
    board.meet(1, member_count());
    EXPECT_EQ(load(memory, 0), rounds * member_count());
    board.meet(2, member_count());
    ReflectiveLock lock = memory.id() == 0 ? memory.lock() : ReflectiveLock();
    board.meet(3, member_count());
    EXPECT_FAILS(timed_out, (void)memory.lock(5ms), "lock");
    board.meet(4, member_count());
    lock = {};
    memory.lock().unlock();
  });
}

TEST(Litmus, MembersStartInAnyOrderAndRejoinWhileOthersWrite) {
  const Board board;
  const int count = member_count();
  start_members(count, [&](int id) {
    // The last starts first, and is also the first to leave.
    const int founder = count - 1;
    await([&] { return id == founder || board[0] != 0; });
    std::optional<ReflectiveMemory> memory(std::in_place, config_for(id));
    if (id == founder) memory->write(count * area, pattern(9, area));
    const auto check = [&] {
      EXPECT_EQ(std::memcmp(memory->data() + count * area, pattern(9, area).data(), area), 0);
      for (int writer = 0; writer < count; ++writer) expect_first_part(*memory, writer);
    };
    check();
    ++board[0];
    const Timeout pause = count * count * 100us;
    for (const int leaver : {founder, 0}) {
      const uint64_t turn = leaver == founder ? 0 : 1;
      const auto has_come = [&] { return board[0] >= count + turn + (id == leaver ? 0 : 1); };
      write_until(*memory, has_come, pause);
      if (id != leaver) continue;
      const uint64_t last = read_whole(*memory, id * area);
      memory.reset();
      memory.emplace(config_for(id));
      EXPECT_EQ(read_whole(*memory, id * area), last);
      check();
      ++board[0];
    }
    expect_equal_copies(*memory, board, 1, count);
  });
}

TEST(Litmus, AStoppedMemberBlocksNoWriterAndCatchesUp) {
  const Board board;
  const int count = member_count();
  const Timeout silence = std::stoi(setting("API_TEST_SILENCE_MS", "1000")) * 1ms;
  auto members = start_members(count, [&](int id) {
    ReflectiveMemory memory(config_for(id, silence));
    await_members(memory, count);
    ReflectiveLock lock = id == 0 ? memory.lock() : ReflectiveLock();
    board.meet(0, count + 1);
    await([&] { return board[1] != 0; });
    if (id == 0) {
      // It may not know yet that it was left behind.
      while (memory.wait_event(patience).kind != ReflectiveEvent::Kind::lock_lost) continue;
      await([&] { return memory.rejoins() != 0; });
      EXPECT_FAILS(peer_lost, memory.write(0, 1), "while it held the lock");
      EXPECT_FAILS(peer_lost, lock.unlock(), "while it held the lock");
      EXPECT_EQ(read_whole(memory, area), 200U);
      memory.write(0, record_of(5));
      await_members(memory, count);  // A flush speaks only for those that it has met again.
    } else if (id == 1) {
      // Several times the backlog.
      for (uint64_t number = 1; number <= 200; ++number) memory.write(area, record_of(number));
      EXPECT_EQ(memory.lock().lost_holder(), 0);
      board[2] = 1;
    }
    expect_equal_copies(memory, board, 3, count);
    EXPECT_EQ(read_whole(memory, 0), 5U);
  });
  board.meet(0, count + 1);
  members[0].stop();
  board[1] = 1;
  await([&] { return board[2] != 0; });
  members[0].resume();
}

TEST(Litmus, AWriterThatWasStoppedLosesNoWrite) {
  const Board board;
  const int count = 3;
  const Timeout silence = std::stoi(setting("API_TEST_SILENCE_MS", "1000")) * 1ms;
  auto members = start_members(count, [&](int id) {
    ReflectiveMemory memory(config_for(id, silence, count));
    await_members(memory, count);
    board.meet(0, count + 1);
    if (id == 0) {
      write_until(
          memory, [&] { return memory.rejoins() != 0; }, 100us);
      board[2] = read_whole(memory, 0);
    } else {
      await_members(memory, count - 1);
      ++board[1];
      uint64_t seen = 0;
      await([&] {
        const uint64_t number = read_whole(memory, 0);
        EXPECT_GE(number, std::exchange(seen, number));
        return seen != 0 && seen == board[2];
      });
    }
    expect_equal_copies(memory, board, 3, count);
    expect_first_part(memory, 0);
  });
  board.meet(0, count + 1);
  members[0].stop();
  await([&] { return board[1] == count - 1; });
  members[0].resume();
}

TEST(Litmus, SurvivorsAgreeOnAKilledWriterAndTheLockReportsIt) {
  const Board board;
  const int count = member_count();
  auto members = start_members(count, [&](int id) {
    ReflectiveMemory memory(config_for(id, 3s));
    await_members(memory, count);
    board.meet(0, count);
    if (id == 0) {
      const ReflectiveLock lock = memory.lock();
      // As fast as it can, so that it dies in the middle of a write, with its peers far apart.
      write_until(
          memory, [&] { return ++board[1] > 1'000'000; }, 0ns);
      await_death();
    }
    await_members(memory, count - 1);
    EXPECT_GT(read_whole(memory, 0), 0U);
    expect_first_part(memory, 0);
    expect_equal_copies(memory, board, 2, count - 1);
    if (const ReflectiveLock lock = memory.lock(); lock.lost_holder()) {
      EXPECT_EQ(lock.lost_holder(), 0);
      ++board[5];
      memory.write(0, record_of(0));
    }
    expect_equal_copies(memory, board, 6, count - 1);
    EXPECT_EQ(board[5], 1U);
    EXPECT_EQ(read_whole(memory, 0), 0U);
  });
  await([&] { return board[1] > 150; });
  members[0].kill();
}

TEST(Litmus, SidesThatStartedApartKeepEachOthersWrites) {
  const Board board;
  auto members = start_members(2, [&](int id) {
    await([&] { return id == 1 || board[0] == 2; });
    ReflectiveMemory memory(config_for(id, 1s, 2));
    EXPECT_EQ(load(memory, area), 0U);
    memory.write(id * area, uint64_t{7} + id);
    ++board[0];
    await_members(memory, 2);
    expect_equal_copies(memory, board, 1, 2);
    EXPECT_EQ(load(memory, 0) * 10 + load(memory, area), 78U);
  });
  await([&] { return board[0] == 1; });
  members[1].stop();
  ++board[0];
  await([&] { return board[0] == 3; });
  members[1].resume();
}

TEST(Litmus, ComingsAndGoingsAreEventsAndOnlyAMajorityGetsTheLock) {
  using Kind = ReflectiveEvent::Kind;
  const Process process([] {
    for (const Quorum quorum : {Quorum::majority, Quorum::each_side}) {
      const auto config = [&](int id) {
        ReflectiveConfig both = config_for(0, 5s, 2);
        both.members[1] = address(4);
        both.id = id;
        both.quorum = quorum;
        return both;
      };
      ReflectiveMemory memory(config(0));
      const auto expect_event = [&](Kind kind) {
        ASSERT_TRUE(is_readable(memory.event_descriptor(), patience));
        const ReflectiveEvent event = memory.wait_event(0s);
        EXPECT_EQ(std::pair(event.kind, event.member), std::pair(kind, 1));
        EXPECT_FALSE(memory.try_event() || is_readable(memory.event_descriptor()));
      };
      EXPECT_FAILS(timed_out, memory.wait_for_members(2, 1ms), "1 of 2 members");
      {
        const ReflectiveMemory other(config(1));
        expect_event(Kind::joined);
        EXPECT_EQ(memory.wait_for_members(2), (std::vector{0, 1}));
        memory.lock().unlock();
      }
      expect_event(Kind::left);
      if (quorum == Quorum::each_side) return memory.lock().unlock();
      EXPECT_FAILS(timed_out, (void)memory.lock(5ms), "does not reach a majority");
    }
  });
}

TEST(Litmus, EveryCallKeepsItsTimeoutWhileAMemberIsStopped) {
  const Board board;
  auto members = start_members(2, [&](int id) {
    ReflectiveMemory memory(config_for(id, 60s, 2));
    memory.wait_for_members(2, patience);
    ReflectiveLock lock = id == 0 ? memory.lock() : ReflectiveLock();
    board.meet(0, 3);
    await([&] { return board[1] != 0; });
    if (id == 0) {
      const auto write_on = [&] {
        for (uint64_t number = 1; number < 1000; ++number) memory.write(0, record_of(number), 5ms);
      };
      EXPECT_FAILS(timed_out, write_on(), "a whole backlog ahead");
      EXPECT_FAILS(timed_out, memory.notify(1, 5ms), "a whole backlog ahead");
      EXPECT_FAILS(timed_out, memory.flush(5ms), "some copy");
      EXPECT_FAILS(timed_out, lock.unlock(5ms), "has let the lock go");
      EXPECT_FAILS(timed_out, (void)memory.lock(5ms), "in time");
      board[2] = read_whole(memory, 0);
    }
    expect_equal_copies(memory, board, 3, 2);
    EXPECT_EQ(read_whole(memory, 0), board[2]);
  });
  await([&] { return board[0] == 2; });
  members[1].stop();
  ++board[0];
  board[1] = 1;
  await([&] { return board[2] != 0; });
  members[1].resume();
}

TEST(Reflective, BadInputIsNamed) {
  const Process process([] {
    const ReflectiveConfig good{.members = {address(0), address(4)}, .size = 100};
    const auto with = [&](const std::function<void(ReflectiveConfig&)>& change) {
      ReflectiveConfig config = good;
      change(config);
      const ReflectiveMemory memory(config);
    };
    EXPECT_FAILS(invalid_argument, with([](auto& it) { it.id = 2; }), "no 2");
    EXPECT_FAILS(invalid_argument, with([](auto& it) { it.size = 0; }), "size");
    EXPECT_FAILS(invalid_argument, with([](auto& it) { it.backlog = 1000; }), "power of two");
    EXPECT_FAILS(invalid_argument, with([](auto& it) { it.members.resize(65); }), "1 to 64");
    EXPECT_FAILS(invalid_argument, with([](auto& it) { it.members[1] = address(0); }),
                 "two members");

    ReflectiveMemory memory(good);
    EXPECT_FAILS(out_of_range, memory.write(97, 1), "4 bytes at offset 97");
    EXPECT_FAILS(out_of_range, memory.read<int>(SIZE_MAX), "has 100 bytes");
    EXPECT_FAILS(out_of_range, memory.publish(good.size), "cannot publish");
    EXPECT_FAILS(invalid_argument, memory.notify(0, 1), "no other member");
    EXPECT_FAILS(system, with([](auto&) {}), "in use");
    EXPECT_FAILS(protocol, with([](auto& it) { it.id = 1, it.size = 200; }), "a size of 100");
    EXPECT_FAILS(protocol, with([](auto& it) { it.id = 1, it.members.push_back(address(8)); }),
                 "another set of members");
    EXPECT_FAILS(protocol, with([](auto& it) { it.id = 1, it.quorum = Quorum::each_side; }),
                 "Quorum::majority");
    EXPECT_EQ(memory.members(), std::vector{0});
  });
}

}  // namespace
}  // namespace api_test
