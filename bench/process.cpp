#include "process.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

namespace bench {
namespace {

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

double kibibytes_in(const char* path, const std::string& label) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    double value = 0;
    if (word == label && file >> value) return value;
  }
  throw std::runtime_error(label + " is missing from " + path);
}

}  // namespace

void require(bool succeeded, const char* action) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), action);
}

void Channel::send_bytes(const void* data, size_t size) const {
  require(::send(fd_, data, size, MSG_NOSIGNAL) == static_cast<ssize_t>(size), "send");
}

void Channel::receive_bytes(void* data, size_t size) const {
  if (recv(fd_, data, size, MSG_WAITALL) != static_cast<ssize_t>(size)) {
    throw std::runtime_error("the other process has gone");
  }
}

Child::Child(const std::function<void(Channel)>& body) {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "socketpair");
  pid_ = fork();
  require(pid_ >= 0, "fork");
  if (pid_ != 0) {
    close(ends[1]);
    fd_ = ends[0];
    return;
  }
  close(ends[0]);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body(Channel(ends[1]));
    pause();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  _exit(1);
}

Child::~Child() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(fd_);
}

void take_core(Side side) {
  cpu_set_t cores;
  require(sched_getaffinity(0, sizeof cores, &cores) == 0, "sched_getaffinity");
  int to_skip = side == Side::client ? 0 : 1;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &cores) || to_skip-- != 0) continue;
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    require(sched_setaffinity(0, sizeof cores, &cores) == 0, "sched_setaffinity");
    return;
  }
  throw std::runtime_error("this needs two cores");
}

void enter_network(Side side) {
  const char* far = std::getenv("FAR_NAMESPACE");
  if (far == nullptr) return;
  static const std::array networks{open("/proc/self/ns/net", O_RDONLY), open(far, O_RDONLY)};
  require(setns(networks[side == Side::server ? 1 : 0], CLONE_NEWNET) == 0, "setns");
}

uint32_t address_of(Side side) {
  if (std::getenv("FAR_NAMESPACE") == nullptr) return htonl(INADDR_LOOPBACK);
  return inet_addr(side == Side::server ? "192.0.2.2" : "192.0.2.1");
}

double wall_seconds() { return seconds_on(CLOCK_MONOTONIC); }
double cpu_seconds() { return seconds_on(CLOCK_PROCESS_CPUTIME_ID); }

double memory_bytes() {
  return 1024 * (kibibytes_in("/proc/self/smaps_rollup", "Rss:") +
                 kibibytes_in("/proc/self/status", "VmPTE:"));
}

size_t open_descriptors() {
  const std::filesystem::directory_iterator listing("/proc/self/fd");
  return std::distance(begin(listing), end(listing)) - 1;  // Less the listing's own.
}

void allow_many_descriptors() {
  rlimit files{};
  require(getrlimit(RLIMIT_NOFILE, &files) == 0, "getrlimit");
  files.rlim_cur = files.rlim_max;
  require(setrlimit(RLIMIT_NOFILE, &files) == 0, "setrlimit");
}

}  // namespace bench
