#include "harness/hosts.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "harness/check.hpp"
#include "harness/device.hpp"

namespace behaviour {
namespace {

int open_namespace(const std::string& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  check(error_of(fd));
  return fd;
}

}  // namespace

bool has_two_hosts() { return !variable("FAR_NAMESPACE", "").empty(); }

void move_to(Host host) {
  if (host == Host::same || !has_two_hosts()) return;
  static int other = open_namespace(variable("FAR_NAMESPACE", ""));
  const int left = open_namespace("/proc/self/ns/net");
  check(setns(other, CLONE_NEWNET));
  close(other);
  other = left;
}

}  // namespace behaviour
