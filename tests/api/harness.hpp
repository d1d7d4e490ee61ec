// Runs the parts of a test in processes of their own. These variables change where:
//
//   API_TEST_ADDRESS  the address that servers and members have; by default 127.0.0.1
//   API_TEST_ROLE     `server` or `client`: this process is one end of each Pair test, and another,
//                     perhaps on another machine, is the other
//   API_TEST_HOSTS    "NAMESPACE_FILE=ADDRESS ...": members are dealt out to these namespaces
//   API_TEST_MEMBERS  how many members a group has; by default 4
//   API_TEST_CLIENTS  how many short-lived clients connect in turn; by default 40
//   API_TEST_SILENCE_MS  the patience of the tests that stop a member; by default 500
//   API_TEST_ROUTE    what route() must say, such as "builtin shm"
#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "farwire/farwire.hpp"

namespace api_test {

using namespace farwire;
using namespace std::chrono_literals;

inline constexpr auto patience = 60s;

std::string setting(const char* name, const std::string& otherwise = "");
// An address for this test. Each member has its own.
std::string address(int member = 0);
int member_count();
std::vector<uint8_t> pattern(unsigned seed, size_t size);
bool is_readable(int descriptor, std::chrono::milliseconds wait = 0ms);
// Throws if it does not come true in time.
void await(const std::function<bool()>& condition);
// What the call throws. It must throw that code.
std::string cause_of(Errc code, const std::function<void()>& call);

#define EXPECT_FAILS(code, statement, words) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, cause_of(Errc::code, [&] { statement; }))

class Process {
 public:
  explicit Process(const std::function<void()>& body, int member = 0);
  Process(Process&& other) noexcept : pid_(std::exchange(other.pid_, 0)) {}
  // Joins.
  ~Process();

  void join();
  void kill();
  void stop() const;
  void resume() const;

 private:
  pid_t pid_;
};

[[noreturn]] void await_death();

// Numbers that all processes of a test share, apart from the library. Make it before them.
class Board {
 public:
  Board();
  ~Board();
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;

  std::atomic<uint64_t>& operator[](size_t index) const { return numbers_[index]; }
  // Returns when `count` processes have called it with this index.
  void meet(size_t index, int count) const;

 private:
  std::atomic<uint64_t>* numbers_;
};

using End = std::function<void(Connection&)>;
// Runs the two ends of a connection. Each waits for the other to finish, unless it has closed.
void pair(const End& server, const End& client);
Connection connect_patiently(Options options = {});
std::vector<Process> start_members(int count, const std::function<void(int)>& body);
void with_group(int size, const std::function<void(Group&)>& body);

}  // namespace api_test
