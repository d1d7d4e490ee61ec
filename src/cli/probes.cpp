#include "cli/probes.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <filesystem>
#include <sstream>

#include "host/text_file.hpp"
#include "util/mapping.hpp"

namespace farwire::cli {
namespace {

int wait_for(pid_t child) {
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return status;
}

// Returns an errno. A word has the same address in both, since they are forks of one process.
int copy_both_ways(pid_t sibling) {
  static uint64_t word = 0;
  const iovec place{&word, sizeof word};
  const bool copied = process_vm_readv(sibling, &place, 1, &place, 1, 0) >= 0 &&
                      process_vm_writev(sibling, &place, 1, &place, 1, 0) >= 0;
  return copied ? 0 : errno;
}

Result<> copy_from_a_child(pid_t target) {
  const pid_t copier = fork();
  if (copier < 0) return fail_errno("cannot start a process");
  if (copier == 0) _exit(copy_both_ways(target));
  const int status = wait_for(copier);
  if (!WIFEXITED(status)) return fail(EPERM, "a process that tries is killed");
  errno = WEXITSTATUS(status);
  if (errno != 0) return fail_errno("a process cannot reach another's memory");
  return {};
}

}  // namespace

Result<> try_copy_between_siblings() {
  std::signal(SIGCHLD, SIG_DFL);  // If it came to us ignored, waitpid would have no status.
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return fail_errno("cannot create a pipe");
  const Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);

  const pid_t target = fork();
  if (target < 0) return fail_errno("cannot start a process");
  if (target == 0) {
    writer = {};
    char nothing = 0;
    _exit(static_cast<int>(read(reader.get(), &nothing, 1)));
  }
  Result<> copied = copy_from_a_child(target);
  writer = {};
  wait_for(target);
  return copied;
}

Result<> try_shared_memory() {
  if (auto memory = SharedMemory::create("farwire-doctor", page_size()); !memory) {
    return pass_on(memory);
  }
  auto local = Descriptor::from(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0),
                                "cannot create a Unix socket");
  if (!local) return pass_on(local);
  // Given only the family, the kernel picks an abstract name: unix(7).
  const sockaddr_un any{.sun_family = AF_UNIX};
  if (bind(local->get(), reinterpret_cast<const sockaddr*>(&any), sizeof any.sun_family) != 0) {
    return fail_errno("cannot bind an abstract Unix socket");
  }
  return {};
}

std::optional<uid_t> udp_port_owner(uint16_t port) {
  const std::string suffix = fmt::format(":{:04X}", port);
  for (const char* table : {"/proc/net/udp", "/proc/net/udp6"}) {
    std::istringstream lines(host::read_text_file(table).value_or(""));
    for (std::string line; std::getline(lines, line);) {
      std::istringstream fields(line);
      std::string local;
      std::string other;
      uid_t uid = 0;
      fields >> other >> local >> other >> other >> other >> other >> other >> uid;
      if (fields && local.ends_with(suffix)) return uid;
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> kernel_parameter(const std::string& name) {
  const std::string text = host::read_text_file("/proc/sys/" + name).value_or("");
  uint64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc{}) return {};
  return value;
}

std::vector<std::string> kernel_rdma_devices() {
  std::vector<std::string> names;
  std::error_code absent;
  // The discovery library goes by a path's spelling, so this one leads past it.
  for (const auto& device :
       std::filesystem::directory_iterator("/proc/self/root/sys/class/infiniband", absent)) {
    names.push_back(device.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace farwire::cli
