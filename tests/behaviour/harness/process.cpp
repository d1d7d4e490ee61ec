#include "harness/process.hpp"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "harness/system.hpp"

#include "harness/device.hpp"

namespace behaviour {
namespace {

void until_abandoned(const std::function<void()>& body) {
  try {
    body();
  } catch (const Abandoned&) {
    return;
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

int exit_status() { return testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS; }

}  // namespace

void Link::put(const void* data, size_t size) const {
  if (send(fd_, data, size, MSG_NOSIGNAL) != static_cast<ssize_t>(size)) {
    fail("the other process has gone");
  }
}

void Link::get(void* data, size_t size, Here here) const {
  if (!is_readable(fd_, 2 * patience + stop_time({}))) fail("the other process says nothing", here);
  if (recv(fd_, data, size, MSG_WAITALL) != static_cast<ssize_t>(size)) {
    fail("the other process has gone", here);
  }
}

Process::Process(const Role& role, Host host) {
  std::array<int, 2> ends{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()));
  check(std::fflush(nullptr));
  pid_ = fork();
  check(error_of(pid_));
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[0]);
    until_abandoned([&] {
      move_to(host);
      role(Link(ends[1]));
    });
    std::exit(exit_status());
  }
  close(ends[1]);
  link_ = Link(ends[0]);
}

Process::~Process() {
  kill();
  close(link_.fd());
}

bool Process::passed(Here here) {
  int status = 0;
  // Its own waits have limits. This one is for a call that hangs, and must allow for all its work.
  wait_until([&] { return waitpid(pid_, &status, WNOHANG) == pid_; }, here,
             12 * patience + stop_time({}));
  pid_ = -1;
  if (WIFSIGNALED(status))
    fail("a process died of signal " + std::to_string(WTERMSIG(status)), here);
  return WEXITSTATUS(status) == EXIT_SUCCESS;
}

void Process::join(Here here) {
  if (!passed(here)) fail("a process of the test failed", here);
}

void Process::kill() {
  if (pid_ < 0) return;
  ::kill(pid_, SIGKILL);
  int status = 0;
  waitpid(pid_, &status, 0);
  pid_ = -1;
  EXPECT_TRUE(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
      << "a process had failed before it was killed; wait status " << status;
}

void Process::stop() const {
  check(::kill(pid_, SIGSTOP));
  siginfo_t stopped{};
  check(waitid(P_PID, pid_, &stopped, WSTOPPED));
}

void Process::resume() const { check(::kill(pid_, SIGCONT)); }

void leave() {
  check(std::fflush(nullptr));
  _exit(exit_status());
}

void await_death() {
  if (!testing::Test::HasFailure()) std::this_thread::sleep_for(3 * patience);
  fail("the process was not killed");
}

void run(const std::function<void()>& body, Here here) {
  until_abandoned([&] { Process([&](const Link&) { body(); }, Host::same).join(here); });
}

void run(const Role& first, const Role& second, Host host_of_second, Here here) {
  run(
      [&] {
        Process other(second, host_of_second);
        first(other.link());
        other.join(here);
      },
      here);
}

Thread::Thread(const std::function<void()>& body)
    : thread_([this, body] {
        id_ = gettid();
        until_abandoned(body);
        finished_ = true;
      }) {}

void Thread::wait_until_asleep() const {
  const auto asleep = [this] { return id_ != 0 && status_field(id_, "State").starts_with('S'); };
  // A thread also sleeps briefly for a lock on the way to its wait.
  wait_until([&] { return stays_true(asleep, 10ms); });
}

}  // namespace behaviour
