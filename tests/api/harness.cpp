#include "harness.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <sstream>
#include <thread>

namespace api_test {
namespace {

constexpr size_t board_bytes = 4096;

struct Host {
  std::string space;
  std::string address;
};

Host host_of(int member) {
  std::vector<Host> hosts;
  std::istringstream list(setting("API_TEST_HOSTS"));
  for (Host host; std::getline(list >> std::ws, host.space, '=') && list >> host.address;) {
    hosts.push_back(host);
  }
  if (hosts.empty()) return {"", setting("API_TEST_ADDRESS", "127.0.0.1")};
  return hosts[member % hosts.size()];
}

void play(const End& end, Connection connection) {
  constexpr uint32_t finished = 0xf1415bed;
  end(connection);
  try {
    connection.notify(finished);
    EXPECT_EQ(connection.wait_notification(patience), finished);
  } catch (const Error& error) {
    if (error.code() != Errc::closed) throw;
  }
}

}  // namespace

std::string setting(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

// A port is not used again, since iWARP's may linger.
std::string address(int member) {
  const auto& tests = *testing::UnitTest::GetInstance();
  const auto name = std::string(tests.current_test_info()->name());
  const size_t port = 10000 + std::hash<std::string>()(name) % 1000 * 20 + member;
  return host_of(member).address + ":" + std::to_string(port);
}

int member_count() { return std::stoi(setting("API_TEST_MEMBERS", "4")); }

std::vector<uint8_t> pattern(unsigned seed, size_t size) {
  constexpr size_t period = 4099;
  std::vector<uint8_t> bytes(size);
  for (size_t index = 0; index < std::min(size, period); ++index) {
    seed = seed * 1664525 + 1013904223;
    bytes[index] = static_cast<uint8_t>(seed >> 24);
  }
  for (size_t done = period; done < size; done += period) {
    std::memcpy(&bytes[done], bytes.data(), std::min(period, size - done));
  }
  return bytes;
}

bool is_readable(int descriptor, std::chrono::milliseconds wait) {
  pollfd entry{descriptor, POLLIN, 0};
  return poll(&entry, 1, static_cast<int>(wait.count())) == 1;
}

void await(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (auto pause = 50us; !condition(); pause = std::min<decltype(pause)>(pause * 2, 5ms)) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    std::this_thread::sleep_for(pause);
  }
}

std::string cause_of(Errc code, const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    EXPECT_EQ(int(error.code()), int(code)) << error.what();
    return error.what();
  }
  return "(nothing was thrown)";
}

Process::Process(const std::function<void()>& body, int member) {
  std::fflush(nullptr);
  if ((pid_ = fork()) != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(2 * patience.count());
  if (const std::string space = host_of(member).space; !space.empty()) {
    EXPECT_EQ(setns(open(space.c_str(), O_RDONLY), CLONE_NEWNET), 0) << space;
  }
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "member " << member << ": " << error.what();
  }
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

Process::~Process() {
  if (testing::Test::HasFailure() || std::uncaught_exceptions() != 0) kill();
  join();
}

void Process::join() {
  if (pid_ == 0) return;
  int status = -1;
  waitpid(std::exchange(pid_, 0), &status, 0);
  EXPECT_EQ(status, 0);
}

void Process::kill() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status) || status == 0);
}

void Process::stop() const {
  ::kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void Process::resume() const { ::kill(pid_, SIGCONT); }

void await_death() {
  std::fflush(nullptr);
  if (testing::Test::HasFailure()) _exit(1);
  for (;;) pause();
}

Board::Board()
    : numbers_(static_cast<std::atomic<uint64_t>*>(
          mmap(nullptr, board_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}

Board::~Board() { munmap(numbers_, board_bytes); }

void Board::meet(size_t index, int count) const {
  ++numbers_[index];
  await([&] { return numbers_[index] >= static_cast<uint64_t>(count); });
}

Connection connect_patiently(Options options) {
  options.timeout = patience;
  options.wait_for_listener = true;
  return connect(address(), options, "from the client");
}

void pair(const End& server, const End& client) {
  const auto serve = [&] {
    play(server, listen(address(), {}, "from the server").accept(patience));
  };
  const auto call = [&] { play(client, connect_patiently()); };
  const std::string role = setting("API_TEST_ROLE");
  if (!role.empty()) return role == "server" ? serve() : call();
  const Process first(serve, 0), second(call, 1);
}

std::vector<Process> start_members(int count, const std::function<void(int)>& body) {
  std::vector<Process> members;
  for (int member = 0; member < count; ++member)
    members.emplace_back([&] { body(member); }, member);
  return members;
}

void with_group(int size, const std::function<void(Group&)>& body) {
  start_members(size, [&](int rank) {
    Group group(rank, size, address(), {.timeout = patience});
    body(group);
  });
}

}  // namespace api_test
