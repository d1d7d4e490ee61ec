// Processes come and go, and each keeps getting its own packets.
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <thread>

#include "support.hpp"
#include "transport/roce/udp/borrow.hpp"

namespace farwire::roce::test {
namespace {

using testing::HasSubstr;

class Sharing : public Isolated {
 protected:
  Member& start(unsigned slot, const std::function<void()>& prepare = {}) {
    members.erase(slot);
    return members.try_emplace(slot, slot, prepare).first->second;
  }

  void expect_all_reached(unsigned except = 0) {
    const Stranger stranger;
    ++psn_;
    for (auto& [slot, member] : members) {
      if (slot == except) continue;
      ASSERT_TRUE(joins(member)) << "slot " << slot;
      stranger.send(Send{qp_in(slot), psn_});
      ASSERT_TRUE(gets(member, {qp_in(slot), psn_})) << "slot " << slot;
    }
  }

  std::map<unsigned, Member> members;

 private:
  uint32_t psn_ = 0;
};

Descriptor bind_plainly(bool reuse_port) {
  Descriptor plain(socket(AF_INET, SOCK_DGRAM, 0));
  const int value = reuse_port ? 1 : 0;
  setsockopt(plain.get(), SOL_SOCKET, SO_REUSEPORT, &value, sizeof value);
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  if (bind(plain.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return {};
  return plain;
}

void forbid_borrowing() { fail_system_call(SYS_pidfd_getfd, EPERM); }

std::function<void()> limit_descriptors(rlim_t count) {
  return [count] {
    const rlimit limit{count, count};
    setrlimit(RLIMIT_NOFILE, &limit);
  };
}

TEST_F(Sharing, SlotsAreTheLowestFree) {
  auto first = host::Slot::claim();
  const auto second = host::Slot::claim();
  EXPECT_EQ(first.value().number, host::SlotNumber{1});
  EXPECT_EQ(second.value().number, host::SlotNumber{2});
  *first = {};
  EXPECT_EQ(host::Slot::claim().value().number, host::SlotNumber{1});
}

TEST_F(Sharing, SimultaneousJoinersEachGetTheirOwnPackets) {
  for (int round = 0; round < 5; ++round) {
    members.clear();
    for (unsigned slot = 96; slot > 0; slot -= 6) start(slot);
    ASSERT_NO_FATAL_FAILURE(expect_all_reached());
  }
}

TEST_F(Sharing, EachOfSixteenMayBeKilledAndRestarted) {
  for (unsigned slot = 1; slot <= 16; ++slot) ASSERT_TRUE(joins(start(slot)));
  for (unsigned slot = 1; slot <= 16; ++slot) {
    members.erase(slot);
    ASSERT_NO_FATAL_FAILURE(expect_all_reached());
    start(slot);
    ASSERT_NO_FATAL_FAILURE(expect_all_reached());
  }
}

TEST_F(Sharing, EachOfSixteenMayBeStoppedWhileOthersJoinAndReceive) {
  for (unsigned slot = 1; slot <= 16; ++slot) ASSERT_TRUE(joins(start(slot)));
  for (unsigned slot = 1; slot <= 16; ++slot) {
    members.at(slot).stop();
    start(17, forbid_borrowing);
    ASSERT_NO_FATAL_FAILURE(expect_all_reached(slot));
    members.at(slot).resume();
  }
}

// The delays only vary the step at which a joiner is caught. Any step must do.
TEST_F(Sharing, JoinersThatAreKilledOrStoppedHalfwayHarmNobody) {
  ASSERT_TRUE(joins(start(1)));
  for (unsigned round = 1; round <= 20; ++round) {
    Member victim(round * 16 + 5);
    std::this_thread::sleep_for(round * 150us);
    if (round % 2 == 0) {
      victim.kill();
    } else {
      victim.stop();
    }
    start(round * 16 + 9);
    ASSERT_NO_FATAL_FAILURE(expect_all_reached());
  }
}

TEST_F(Sharing, AJoinerOutlivesTheLastMemberOrFoundsAnew) {
  for (unsigned round = 0; round < 30; ++round) {
    ASSERT_TRUE(joins(start(1)));
    start(2);
    std::this_thread::sleep_for(round * 50us);
    members.erase(1);
    ASSERT_NO_FATAL_FAILURE(expect_all_reached());
    members.clear();
  }
}

TEST_F(Sharing, ANewcomerHelpsItselfWhenAllAreStopped) {
  const auto probe = host::listen_locally("probe");
  std::ifstream yama("/proc/sys/kernel/yama/ptrace_scope");
  if (!borrow_socket(getpid(), "probe", true) || (yama && yama.get() == '3')) {
    GTEST_SKIP() << "pidfd_getfd is not allowed here";
  }
  ASSERT_TRUE(joins(start(1)));
  members.at(1).stop();
  ASSERT_TRUE(joins(start(2)));
  members.erase(1);
  start(3, forbid_borrowing);
  expect_all_reached();
}

TEST_F(Sharing, ANewcomerThatCannotSaysThatAllAreStopped) {
  ASSERT_TRUE(joins(start(1)));
  members.at(1).stop();
  const auto outcome = start(2, forbid_borrowing).joined();
  ASSERT_FALSE(outcome);
  EXPECT_EQ(outcome.error().code, ETIMEDOUT);
  EXPECT_THAT(outcome.error().cause, HasSubstr("are stopped"));
}

TEST_F(Sharing, AnHeirDoesNotGetTheDeadMembersPackets) {
  ASSERT_TRUE(joins(start(1)));
  ASSERT_TRUE(joins(start(2)));
  members.erase(2);
  const Stranger stranger;
  for (uint32_t psn = 100; psn < 150; ++psn) stranger.send(Send{qp_in(2), psn});
  ASSERT_NO_FATAL_FAILURE(expect_all_reached());
  start(2);
  expect_all_reached();
}

TEST_F(Sharing, ThePortIsFreeOnceTheLastMemberHasGone) {
  ASSERT_TRUE(joins(start(1)));
  ASSERT_TRUE(joins(start(40)));
  members.erase(1);
  EXPECT_FALSE(bind_plainly(false));
  members.clear();
  EXPECT_TRUE(bind_plainly(false));
}

TEST_F(Sharing, AForkedChildDisturbsNothing) {
  start(1).fork_child();
  start(2, forbid_borrowing);
  expect_all_reached();
}

TEST_F(Sharing, TheLastSlotCostsNoMoreDescriptorsThanTheFirst) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < 2048) GTEST_SKIP() << "ulimit -n allows too few descriptors in flight";
  ASSERT_TRUE(joins(start(1)));
  const size_t first = members.at(1).descriptor_count();
  ASSERT_TRUE(joins(start(host::last_slot, limit_descriptors(2048))));
  EXPECT_EQ(members.at(host::last_slot).descriptor_count(), first);
  expect_all_reached();
}

TEST_F(Sharing, TooManyDescriptorsInFlightFailOnlyTheNewcomer) {
  if (!can_change_user()) GTEST_SKIP() << "there is no second user here";
  ASSERT_TRUE(joins(start(1, change_user)));
  const auto outcome = Member(200, [] {
                         change_user();
                         limit_descriptors(100)();
                       }).joined();
  ASSERT_FALSE(outcome);
  EXPECT_THAT(outcome.error().cause, HasSubstr("in flight"));
  start(201, change_user);
  expect_all_reached();
}

TEST_F(Sharing, APortThatAnotherProgramHasIsRefused) {
  for (const bool reuse_port : {false, true}) {
    const Descriptor other = bind_plainly(reuse_port);
    ASSERT_TRUE(other);
    const auto outcome = Member(1).joined();
    ASSERT_FALSE(outcome);
    EXPECT_EQ(outcome.error().code, EADDRINUSE);
    EXPECT_THAT(outcome.error().cause, HasSubstr("another program"));
    EXPECT_THAT(outcome.error().cause, HasSubstr("--udp-port"));
  }
}

TEST_F(Sharing, APortThatAnotherUserHasIsRefused) {
  if (!can_change_user()) GTEST_SKIP() << "there is no second user here";
  ASSERT_TRUE(joins(start(1)));
  const auto outcome = Member(2, change_user).joined();
  ASSERT_FALSE(outcome);
  EXPECT_EQ(outcome.error().code, EADDRINUSE);
  EXPECT_THAT(outcome.error().cause, HasSubstr("another user"));
}

TEST_F(Sharing, UsersWhoAllAppearAsNobodyAreToldApartAfterTheFounderHasGone) {
  if (!can_change_user()) GTEST_SKIP() << "there is no second user here";
  // With no map, each appears as the overflow uid and can make no further namespace.
  const auto unmapped = [](uid_t user) {
    return [user] {
      if (setuid(user) != 0 || unshare(CLONE_NEWUSER) != 0) _exit(1);
    };
  };
  const pid_t probe = fork();
  if (probe == 0) {
    unmapped(1001)();
    _exit(0);
  }
  int status = 0;
  waitpid(probe, &status, 0);
  if (status != 0) GTEST_SKIP() << "users cannot make namespaces here";

  ASSERT_TRUE(joins(start(1, unmapped(1001))));
  for (unsigned slot = 2; slot < 5; ++slot) {
    ASSERT_TRUE(joins(start(slot, unmapped(1001))));
    members.erase(slot - 1);
  }
  const auto outcome = Member(9, unmapped(1002)).joined();
  ASSERT_FALSE(outcome);
  EXPECT_THAT(outcome.error().cause, HasSubstr("another user"));
  expect_all_reached();
}

TEST_F(Sharing, AHostWithoutIpv6Works) {
  const auto without_ipv6 = [] { fail_system_call(SYS_socket, EAFNOSUPPORT, AF_INET6); };
  Member& sender = start(1, without_ipv6);
  ASSERT_TRUE(joins(sender));
  ASSERT_TRUE(joins(start(20, without_ipv6)));
  const Route path{ip("127.0.0.2"), ip("127.0.0.3"), 0, 0x62, 9};
  sender.send({{.qp = qp_in(20), .path = path}, {.qp = 9, .path = route("::1", "::1")}});
  EXPECT_EQ(members.at(20).next_event().route, path);
  EXPECT_EQ(sender.next_event().error.code, EAFNOSUPPORT);
}

}  // namespace
}  // namespace farwire::roce::test
