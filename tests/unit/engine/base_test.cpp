#include <gtest/gtest.h>
#include <sys/mman.h>

#include <deque>
#include <memory>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "host/text_file.hpp"
#include "util/descriptor.hpp"
#include "util/findings.hpp"
#include "util/index_pool.hpp"
#include "util/log.hpp"
#include "util/mutex.hpp"
#include "util/ring.hpp"
#include "util/suppressions.hpp"
#include "util/text.hpp"

namespace farwire {
namespace {

using Bytes = std::vector<std::byte>;

// Each line of it starts with what would be a valid prefix there one lap later.
Bytes deceptive_message(uint32_t position, size_t size) {
  Bytes message(size, std::byte{0x5a});
  uint32_t line = position + RingStorage::line_count;
  for (size_t at = cache_line - RingStorage::prefix_size; at + 4 <= size; at += cache_line) {
    store(&message[at], RingStorage::prefix_for(++line, 8));
  }
  return message;
}

TEST(Ring, BehavesAsAQueueWhateverItsOldPayloadLooksLike) {
  const auto storage = std::make_unique<RingStorage>();
  RingProducer producer(*storage);
  RingConsumer consumer(*storage);
  std::deque<Bytes> model;
  std::mt19937 random(1);
  // Far enough for the 16-bit positions in the prefixes to wrap many times.
  for (int step = 0; step < 100'000; ++step) {
    const bool fills = step / 500 % 2 == 0;
    if (random() % 4 < (fills ? 3U : 1U)) {
      const size_t size = 1 + random() % (random() % 8 == 0 ? RingStorage::max_message_size : 200);
      std::byte* space = producer.reserve(size);
      if (space == nullptr) {
        ASSERT_FALSE(model.empty()) << "an empty ring refused " << size << " bytes";
        continue;
      }
      model.push_back(deceptive_message(producer.published(), size));
      std::memcpy(space, model.back().data(), size);
      producer.publish(size);
      continue;
    }
    const auto message = consumer.peek();
    ASSERT_EQ(message.empty(), model.empty()) << "at step " << step;
    if (message.empty()) continue;
    ASSERT_TRUE(Bytes(message.begin(), message.end()) == model.front()) << "at step " << step;
    model.pop_front();
    consumer.pop(message);
    consumer.release();
  }
}

TEST(Ring, ShowsNothingOfAReservationThatWasGivenUp) {
  const auto storage = std::make_unique<RingStorage>();
  RingProducer producer(*storage);
  RingConsumer consumer(*storage);
  std::byte* abandoned = producer.reserve(1000);
  store(abandoned + cache_line - RingStorage::prefix_size, RingStorage::prefix_for(1, 8));
  EXPECT_FALSE(consumer.has_message());
  producer.reserve(8);
  producer.publish(8);
  consumer.pop(consumer.peek());
  EXPECT_FALSE(consumer.has_message());
}

TEST(Mutex, ATimedLockWaitsForAnotherHolderButNotForItsOwnThread) {
  Mutex::allow_spinning_and_bias();
  // The second number of turns earns the bias.
  for (const int turns : {0, 1000}) {
    Mutex mutex;
    for (int turn = 0; turn < turns; ++turn) const Lock lock(mutex);
    mutex.lock();
    EXPECT_FALSE(mutex.lock_within(1h));
    std::thread([&] { EXPECT_FALSE(mutex.lock_within(1ms)); }).join();
    std::thread patient([&] {
      ASSERT_TRUE(mutex.lock_within(1h));
      mutex.unlock();
    });
    mutex.unlock();
    patient.join();
  }
}

TEST(Mutex, ExcludesWhileItsBiasComesAndGoes) {
  Mutex::allow_spinning_and_bias();
  for (int round = 0; round < 20; ++round) {
    Mutex mutex;
    uint64_t total = 0;
    std::atomic<bool> done = false;
    uint64_t by_favourite = 0;
    std::thread favourite([&] {
      for (; !done; ++by_favourite) {
        const Lock lock(mutex);
        ++total;
      }
    });
    constexpr int visits = 20;
    for (int visit = 0; visit < visits; ++visit) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      const Lock lock(mutex);
      const uint64_t seen = total;
      std::this_thread::yield();
      total = seen + 1;
    }
    done = true;
    favourite.join();
    ASSERT_EQ(total, by_favourite + visits);
  }
}

TEST(IndexPool, HandsOutEachNumberOnceUpToItsLimit) {
  IndexPool pool(300);
  std::set<uint32_t> taken;
  while (const auto index = pool.take()) ASSERT_TRUE(taken.insert(*index).second);
  EXPECT_EQ(taken.size(), 300U);
  pool.give_back(7);
  pool.give_back(3);
  EXPECT_EQ(pool.take(), 7U);
  EXPECT_EQ(pool.take(), 3U);
  EXPECT_EQ(pool.take(), std::nullopt);
}

TEST(IndexPool, RestsANumberButStaysDense) {
  IndexPool pool(1'000'000);
  uint32_t previous = UINT32_MAX;
  for (int round = 0; round < 10'000; ++round) {
    const uint32_t index = pool.take().value();
    ASSERT_NE(index, previous);
    ASSERT_LT(index, 256U);
    pool.give_back(previous = index);
  }
}

TEST(Printable, EscapesWhatCouldDriveATerminal) {
  EXPECT_EQ(printable("gr\xc3\xbcn"), "gr\xc3\xbcn");
  EXPECT_EQ(printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(printable("\xc2\x9b \xc0\x80 \xe2\x82"), "\\xc2\\x9b \\xc0\\x80 \\xe2\\x82");
}

TEST(Suppressions, NameAFunctionUpToItsParameters) {
  for (const std::string bare : {"app::(anonymous namespace)::open", "Job::operator()", "operator<",
                                 "Box<void (int)>::operator->", "Box<int>::operator<< <char>"}) {
    EXPECT_EQ(bare_function_name(bare + "(int (*)()) const"), bare);
  }
  EXPECT_EQ(bare_function_name("post.constprop.0"), "post");
}

TEST(Sizes, AreReadAsPeopleTypeThem) {
  EXPECT_EQ(size_from("4096"), 4096U);
  EXPECT_EQ(size_from("64k"), 65536U);
  EXPECT_EQ(size_from("1.5 MiB"), 3U << 19);
  EXPECT_EQ(size_from("2 GB"), uint64_t{2} << 30);
  for (const char* text : {"", "k", "-1", "1 TB", "nan", "1e30"}) EXPECT_FALSE(size_from(text));
}

TEST(Findings, NotesDoNotCrowdAnErrorOutOfTheJournal) {
  // The process keeps its journal for good.
  static const Descriptor file(memfd_create("journal", MFD_CLOEXEC));
  const std::string path = "/proc/self/fd/" + std::to_string(file.get());
  set_quiet(true);
  configure_findings(path, nullptr);
  for (int note = 0; note < 1001; ++note) record({"note", "a note", {}, false});
  record({"error", "an error"});
  const auto entries = parse_journal(host::read_text_file(path).value() + '\n').findings;
  configure_findings("", nullptr);
  set_quiet(false);
  EXPECT_EQ(entries.size(), 1001U);
  EXPECT_TRUE(entries.back().finding.is_error);
}

}  // namespace
}  // namespace farwire
