// Who counts as one user, where user namespaces show many as the overflow uid.
#include "host/local_socket.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <fstream>

#include "emulator.hpp"
#include "util/old_headers.hpp"

namespace farwire::host {
namespace {

enum Trait : unsigned {
  unmapped = 1,  // Its own uid is one of those that its namespace does not map.
  own_pids = 2,
  no_new_namespaces = 4,  // As under Docker's seccomp filter.
  old_kernel = 8,
  listener_ends = 16,  // The process that listened leaves the socket to its child.
};

void refuse_call(uint32_t call, size_t argument, uint16_t test, uint32_t value, uint32_t error) {
  const auto place = static_cast<uint32_t>(offsetof(seccomp_data, args) + 8 * argument);
  std::array<sock_filter, 6> code{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 3),
                                   BPF_STMT(BPF_LD | BPF_W | BPF_ABS, place),
                                   {static_cast<uint16_t>(BPF_JMP | test), 0, 1, value},
                                   BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | error),
                                   BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{code.size(), code.data()};
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) _exit(1);
}

bool become_nobody_in_a_namespace(uid_t user, unsigned traits) {
  if (setgid(user) != 0 || setuid(user) != 0 || prctl(PR_SET_DUMPABLE, 1) != 0 ||
      unshare(CLONE_NEWUSER | ((traits & own_pids) != 0 ? CLONE_NEWPID : 0)) != 0) {
    return false;
  }
  if ((traits & unmapped) != 0) return true;
  // A new namespace takes a mapped group too.
  const std::string map = "65534 " + std::to_string(user) + " 1";
  return std::ofstream("/proc/self/uid_map") << map << std::flush &&
         std::ofstream("/proc/self/setgroups") << "deny" << std::flush &&
         std::ofstream("/proc/self/gid_map") << map << std::flush;
}

void put(int line, int value) { EXPECT_EQ(write(line, &value, sizeof value), sizeof value); }
int get(int line) {
  int value = -1;
  return read(line, &value, sizeof value) == sizeof value ? value : -1;
}

// A process of that user, which ends once its line is closed.
class Tenant {
 public:
  Tenant(uid_t user, unsigned traits, const std::function<void(int line)>& role) {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
    line_ = Descriptor(ends[0]);
    const Descriptor far_end(ends[1]);
    pid_ = fork();
    if (pid_ != 0) return;
    line_ = {};
    if (!become_nobody_in_a_namespace(user, traits)) _exit(1);
    if ((traits & own_pids) != 0 && fork() != 0) _exit(wait(nullptr) < 0);
    if (traits & no_new_namespaces) refuse_call(SYS_clone, 0, BPF_JSET, CLONE_NEWUSER, EPERM);
    if (traits & old_kernel) refuse_call(SYS_getsockopt, 2, BPF_JEQ, SO_PEERPIDFD, ENOPROTOOPT);
    role(far_end.get());
    get(far_end.get());
    _exit(0);
  }
  ~Tenant() {
    shutdown(line(), SHUT_WR);
    get(line());
    await_end();
  }
  int line() const { return line_.get(); }
  void await_end() const { waitpid(pid_, nullptr, 0); }

 private:
  Descriptor line_;
  pid_t pid_;
};

// The errors of connect(), try_connect() and accept().
using Verdicts = std::array<int, 3>;
constexpr Verdicts admitted{0, 0, 0}, turned_away{EACCES, EACCES, EACCES};

Verdicts meet(uid_t listening_user, uid_t calling_user, unsigned traits) {
  static int count = 0;
  const std::string name =
      "farwire-test/" + std::to_string(getpid()) + "/" + std::to_string(++count);
  const auto error_of = [](const auto& result) { return result ? 0 : result.error().code; };
  const Tenant server(listening_user, traits, [&](int line) {
    const auto listener = listen_locally(name);
    if ((traits & listener_ends) != 0 && fork() != 0) _exit(0);
    put(line, error_of(listener));
    get(line);
    put(line, error_of(LocalSocket::accept(listener->get())));
  });
  EXPECT_EQ(get(server.line()), 0);
  if ((traits & listener_ends) != 0) server.await_end();
  const Tenant client(calling_user, traits, [&](int line) {
    put(line, error_of(LocalSocket::connect(name)));
    put(line, LocalSocket::try_connect(name) ? 0 : errno);
  });
  Verdicts verdicts{get(client.line()), get(client.line())};
  put(server.line(), 0);
  verdicts[2] = get(server.line());
  return verdicts;
}

class OverflowUid : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_UNDER_QEMU("has threads, and so cannot enter a user namespace");
    const Tenant probe(1001, 0, [](int line) { put(line, 0); });
    if (get(probe.line()) != 0) GTEST_SKIP() << "there is no second user with namespaces here";
  }
};

TEST_F(OverflowUid, TwoUsersAreNeverTakenForOne) {
  for (unsigned traits = 0; traits < 2 * listener_ends; ++traits) {
    if ((traits & own_pids) != 0 && (traits & listener_ends) != 0) continue;  // Its child ends too.
    EXPECT_EQ(meet(1001, 1002, traits), turned_away) << "traits " << traits;
    EXPECT_EQ(meet(65534, 1002, traits), turned_away) << "traits " << traits;
  }
}

TEST_F(OverflowUid, OneUsersProcessesStillMeet) {
  for (const unsigned traits : std::initializer_list<unsigned>{
           0, unmapped, own_pids, no_new_namespaces, old_kernel, listener_ends,
           old_kernel | no_new_namespaces, old_kernel | own_pids}) {
    for (const uid_t user : {1001, 65534}) {
      EXPECT_EQ(meet(user, user, traits), admitted) << "user " << user << ", traits " << traits;
    }
  }
}

TEST_F(OverflowUid, WithNoProofNobodyGetsIn) {
  EXPECT_EQ(meet(1001, 1001, own_pids | no_new_namespaces), turned_away);
}

}  // namespace
}  // namespace farwire::host
