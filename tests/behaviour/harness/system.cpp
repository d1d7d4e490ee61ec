#include "harness/system.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>

#include "harness/process.hpp"

namespace behaviour {
namespace {

constexpr const char* queue_limit = "/proc/sys/net/core/somaxconn";

constexpr uid_t nobody = 65534;

std::vector<std::string> lines(const std::string& path) {
  std::vector<std::string> all;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) all.push_back(line);
  return all;
}

std::vector<int> numbers(const std::string& directory) {
  std::vector<int> all;
  for (const auto& name : entries(directory)) all.push_back(std::stoi(name));
  std::sort(all.begin(), all.end());
  return all;
}

bool holds_in_a_child(const Condition& condition) {
  return Process([&](const Link&) { _exit(condition() ? 0 : 1); }, Host::same).passed();
}

void install_filter(std::array<uint32_t, 2> calls, uint32_t for_these, uint32_t for_others,
                    unsigned flags) {
  std::array<sock_filter, 5> code{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[0], 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[1], 1, 0),
      BPF_STMT(BPF_RET | BPF_K, for_others),
      BPF_STMT(BPF_RET | BPF_K, for_these),
  }};
  const sock_fprog program{code.size(), code.data()};
  check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  check(error_of(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program)));
}

// For a process that was forked from this one, or the other way round.
bool may_read(pid_t relative) {
  static char byte = 0;
  const iovec place{&byte, 1};
  return process_vm_readv(relative, &place, 1, &place, 1, 0) == 1;
}

}  // namespace

std::vector<std::string> entries(const std::string& directory) {
  std::vector<std::string> names;
  DIR* stream = check(opendir(directory.c_str()));
  while (const dirent* entry = readdir(stream)) {
    const std::string name = entry->d_name;
    if (name != "." && name != "..") names.push_back(name);
  }
  closedir(stream);
  std::sort(names.begin(), names.end());
  return names;
}

std::vector<int> open_descriptors() {
  auto all = numbers("/proc/self/fd");
  std::erase_if(all, [](int fd) { return fcntl(fd, F_GETFD) < 0; });  // The listing's own.
  return all;
}

std::vector<int> threads() { return numbers("/proc/self/task"); }

std::string status_field(pid_t task, const std::string& name) {
  for (const auto& line : lines("/proc/" + std::to_string(task) + "/status")) {
    if (line.starts_with(name + ":")) return line.substr(name.size() + 2);
  }
  fail("task " + std::to_string(task) + " has no " + name);
}

size_t resident_bytes() {
  const auto field = [](const char* name) { return std::stoul(status_field(getpid(), name)); };
  return (field("RssAnon") + field("RssShmem")) * kib;
}

size_t heap_bytes() { return mallinfo2().uordblks; }

size_t resident_pages(Bytes pages) {
  std::vector<unsigned char> flags((pages.size() + system_page - 1) / system_page);
  check(mincore(pages.data(), pages.size(), flags.data()));
  return std::count_if(flags.begin(), flags.end(), [](unsigned char f) { return (f & 1) != 0; });
}

size_t mapping_count() { return lines("/proc/self/maps").size(); }

bool is_shared(const void* address) {
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  for (const auto& line : lines("/proc/self/maps")) {  // BEGIN-END rwxs ...
    const uintptr_t end = std::stoul(line.substr(line.find('-') + 1), nullptr, 16);
    if (wanted < end) return line[line.find(' ') + 4] == 's';
  }
  return false;
}

Limit::Limit(int resource, rlim_t value) : resource_(resource) {
  check(getrlimit(resource, &before_));
  const rlimit lowered{std::min(value, before_.rlim_max), before_.rlim_max};
  check(setrlimit(resource, &lowered));
}

Limit::~Limit() { setrlimit(resource_, &before_); }

void forbid_cross_memory_calls(uint32_t action) {
  install_filter({SYS_process_vm_readv, SYS_process_vm_writev}, action, SECCOMP_RET_ALLOW,
                 SECCOMP_FILTER_FLAG_TSYNC);
}

void forbid_all_calls_but_exit() {
  install_filter({SYS_exit, SYS_exit_group}, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS, 0);
}

bool may_read_its_parent() {
  return holds_in_a_child([] { return may_read(getppid()); });
}

bool may_read_its_child() {
  return holds_in_a_child([] {
    const pid_t child = fork();
    if (child < 0) return false;
    while (child == 0) pause();
    const bool may = may_read(child);
    kill(child, SIGKILL);
    return may;
  });
}

void keep_to_one_core() {
  cpu_set_t one_core{};
  CPU_SET(sched_getcpu(), &one_core);
  check(sched_setaffinity(0, sizeof one_core, &one_core));
}

void drop_capabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  check(error_of(syscall(SYS_capset, &header, none.data())));
}

void become_nobody() {
  check(setuid(nobody));
  check(prctl(PR_SET_DUMPABLE, 1));  // As after exec; /proc/self is unreadable otherwise.
}

bool may_become_nobody() {
  return getuid() != nobody && holds_in_a_child([] { return setuid(nobody) == 0; });
}

bool may_unshare(int kind) {
  return holds_in_a_child([=] { return unshare(kind) == 0; });
}

void change_network(const std::string& arguments) {
  const std::string command = "PATH=$PATH:/usr/sbin:/sbin ip " + arguments;
  if (std::system(command.c_str()) != 0) fail("this has failed: " + command);
}

void enter_empty_network() {
  check(unshare(CLONE_NEWNET));
  const int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  ifreq loopback{.ifr_ifrn = {"lo"}};
  loopback.ifr_flags = IFF_UP;
  check(ioctl(control, SIOCSIFFLAGS, &loopback));
  close(control);
}

void enter_network_with_short_queues() {
  enter_empty_network();
  EXPECT_TRUE(std::ofstream(queue_limit) << 0 << std::flush);
}

bool may_shorten_socket_queues() {
  return holds_in_a_child(
      [] { return unshare(CLONE_NEWNET) == 0 && access(queue_limit, W_OK) == 0; });
}

void cover_directories(const std::vector<std::string>& directories, unsigned long mount_flags) {
  check(unshare(CLONE_NEWNS));
  check(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr));
  for (const auto& directory : directories) {
    check(mount("none", directory.c_str(), "tmpfs", mount_flags, nullptr));
  }
}

}  // namespace behaviour
