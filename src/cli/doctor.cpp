#include "cli/doctor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "cli/environment.hpp"
#include "cli/probes.hpp"
#include "host/cross_memory.hpp"
#include "host/port_identity.hpp"
#include "host/udp_obstacles.hpp"

namespace farwire::cli {
namespace {

using fmt::format;

constexpr uint64_t ample_socket_buffer = 4 << 20;
constexpr rlim_t ample_descriptors = 1024;

Finding installation() {
  const auto folder = find_libraries();
  if (folder) return {Verdict::ok, format("farwire {}, in {}", FARWIRE_VERSION, *folder)};
  return {Verdict::broken, folder.error().cause, "Install it again, or move the tree as a whole."};
}

using Ports = Result<std::vector<host::PortIdentity>>;

Finding device(const Settings& settings, const host::PortIdentity& port) {
  const std::string fact =
      format("{} on {}, LID {}, GID {}; {}, MTU {}; wire {}, tier {}", port.device_name,
             port.interface_name, port.shown_lid(), port.gids[1].ip.text(),
             port.is_ethernet ? "Ethernet" : "InfiniBand", port.mtu, name_of(settings.wire),
             name_of(settings.shm_tier));
  if (port.is_up) return {Verdict::ok, fact};
  return {Verdict::limited, fact,
          format("Its port is down for as long as {} is.", port.interface_name)};
}

Finding interfaces(const Result<host::Network>& network) {
  if (!network) return {Verdict::broken, "unknown"};
  std::vector<std::string> entries;
  bool loopback_down = false;
  for (const host::Interface& interface : network->interfaces) {
    std::vector<std::string> facts;
    if (!interface.up) facts.emplace_back("down");
    if (interface.has_default_route) facts.emplace_back("default route");
    for (const auto& [ip, prefix_length] : interface.addresses) {
      facts.push_back(format("{}/{}", ip.text(), prefix_length));
    }
    if (facts.empty()) facts.emplace_back("no address");
    entries.push_back(format("{} ({})", interface.name, fmt::join(facts, ", ")));
    loopback_down |= interface.loopback && !interface.up;
  }
  const std::string fact = format("{}", fmt::join(entries, "; "));
  if (!loopback_down) return {Verdict::ok, fact};
  return {Verdict::limited, fact,
          "Programs that meet over TCP, such as perftest, need loopback: ip link set lo up"};
}

Finding shared_memory() {
  const auto tried = try_shared_memory();
  if (tried) return {Verdict::ok, "works, with no need of /dev/shm; so does the ring tier"};
  return {Verdict::broken, tried.error().cause,
          "Let the program use memfd_create and Unix sockets."};
}

Finding map_tier() {
  if (access("/proc/self/maps", R_OK) != 0) {
    return {Verdict::limited, "unavailable: /proc is not mounted",
            "Mount it; `farwire stat` needs it too."};
  }
  return {Verdict::ok, "available for sealed memfds and System V segments"};
}

std::string advice_on_tracing() {
  const uint64_t scope = kernel_parameter("kernel/yama/ptrace_scope").value_or(0);
  if (scope == 0) return "A security policy forbids it; in a container, add CAP_SYS_PTRACE.";
  if (scope >= 3) return "Yama forbids it until the next boot (kernel.yama.ptrace_scope is 3).";
  return "Yama forbids it. `sysctl kernel.yama.ptrace_scope=0` allows it, and lets any process "
         "trace the others of its user.";
}

Finding copy_tier() {
  const auto unavailable = [](const SystemError& error, std::string advice) {
    return Finding{Verdict::limited,
                   format("unavailable ({}); the slower ring tier takes its place", error.cause),
                   std::move(advice)};
  };
  if (const auto calls = host::check_cross_memory_calls(); !calls) {
    return unavailable(calls.error(),
                       "Allow process_vm_readv and process_vm_writev in the seccomp profile.");
  }
  if (const auto tried = try_copy_between_siblings(); !tried) {
    return unavailable(tried.error(), advice_on_tracing());
  }
  return {Verdict::ok, "available: processes of one user can copy to and from each other"};
}

// The processes of one user share the port, so ours may be no obstacle.
Finding udp_port(const Settings& settings, const Ports& ports) {
  if (settings.wire == Wire::shm || settings.wire == Wire::iwarp) {
    return {Verdict::ok, format("not used by the {} wire", name_of(settings.wire))};
  }
  if (const uint64_t first = kernel_parameter("net/ipv4/ip_unprivileged_port_start").value_or(0);
      settings.udp_port < first && geteuid() != 0) {
    return {Verdict::limited, "privileged, so RoCEv2 needs CAP_NET_BIND_SERVICE",
            format("Choose a --udp-port of {} or more.", first)};
  }
  const Verdict if_unusable = settings.wire == Wire::roce ? Verdict::broken : Verdict::limited;
  for (const host::PortIdentity& port : ports.value_or(Ports::value_type())) {
    const std::string obstacle = host::adapter_in_the_way(port.interface_name, settings.udp_port);
    if (!obstacle.empty()) return {if_unusable, obstacle};
  }
  if (const std::string fault = host::steering_fault(); !fault.empty()) return {if_unusable, fault};
  const auto owner = udp_port_owner(settings.udp_port);
  if (!owner) return {Verdict::ok, "free for RoCEv2"};
  const std::string advice =
      "`ss -ulpn` names the program; if it names none, the rdma_rxe module has the port. Or give "
      "every host of the job another --udp-port.";
  if (*owner == geteuid()) {
    return {
        Verdict::limited,
        format("taken by uid {}, which is you; RoCEv2 works only if the holder is farwire", *owner),
        advice};
  }
  return {if_unusable, format("taken by uid {}, so RoCEv2 cannot work", *owner), advice};
}

Finding socket_buffers() {
  const auto receive = kernel_parameter("net/core/rmem_max");
  const auto send = kernel_parameter("net/core/wmem_max");
  if (!receive || !send) return {Verdict::ok, "this namespace does not show their limits"};
  const std::string fact =
      format("up to {} KiB to receive and {} KiB to send", *receive >> 10, *send >> 10);
  if (std::min(*receive, *send) >= ample_socket_buffer) return {Verdict::ok, fact};
  return {Verdict::limited, fact,
          format("RoCEv2 sizes its windows to fit. To raise them: sysctl net.core.rmem_max={0} "
                 "net.core.wmem_max={0}",
                 ample_socket_buffer)};
}

rlim_t limit_on(int resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

Finding descriptor_limit() {
  const rlim_t limit = limit_on(RLIMIT_NOFILE);
  const std::string fact = format("{}; each peer process takes a few, and a QP none", limit);
  if (limit >= ample_descriptors) return {Verdict::ok, fact};
  return {Verdict::limited, fact, format("Raise it: ulimit -n {}", ample_descriptors)};
}

Finding locked_memory_limit() {
  const rlim_t limit = limit_on(RLIMIT_MEMLOCK);
  const std::string amount = limit == RLIM_INFINITY ? "unlimited" : format("{} KiB", limit >> 10);
  return {Verdict::ok, format("{}; farwire locks none", amount)};
}

Finding size_limit(int resource, char ulimit_option) {
  const rlim_t limit = limit_on(resource);
  if (limit == RLIM_INFINITY) return {Verdict::ok, "unlimited"};
  return {Verdict::limited,
          format("{} KiB, and farwire's sparse shared memory counts in full", limit >> 10),
          format("If the device does not open, lift it: ulimit -{} unlimited", ulimit_option)};
}

Finding real_devices() {
  const auto names = kernel_rdma_devices();
  if (names.empty()) return {Verdict::ok, "none, and farwire needs none"};
  return {Verdict::ok, format("{}", fmt::join(names, ", ")),
          "Programs under the launcher do not see them; to use them, run without it."};
}

const char* conclusion_for(Wire wire) {
  switch (wire) {
    case Wire::shm: return "farwire works here, between the processes of one user on this host.";
    case Wire::iwarp:
      return "farwire works here. Programs that use rdma_cm reach whatever TCP reaches.";
    default:
      return "farwire works here. Other hosts are reached by RoCEv2; to test the path to one, run\n"
             "`farwire doctor --listen` there and `farwire doctor --peer HOST` here.";
  }
}

}  // namespace

Report diagnose(const Settings& settings) {
  const auto network = host::Network::read();
  const Ports ports = network.and_then(
      [&](const host::Network& it) { return host::PortIdentity::derive(settings, it); });
  Report report;
  report.add("installation", installation());
  if (ports) {
    for (const host::PortIdentity& port : *ports) report.add("device", device(settings, port));
  } else {
    report.add("device", {Verdict::broken, ports.error().cause,
                          network ? "Choose another with --interface."
                                  : "Let the program use netlink sockets."});
  }
  const auto findings = std::to_array<std::pair<std::string, Finding>>({
      {"interfaces", interfaces(network)},
      {"shared memory", shared_memory()},
      {"map tier", map_tier()},
      {"copy tier", copy_tier()},
      {format("UDP port {}", settings.udp_port), udp_port(settings, ports)},
      {"socket buffers", socket_buffers()},
      {"open files", descriptor_limit()},
      {"locked memory", locked_memory_limit()},
      {"file size", size_limit(RLIMIT_FSIZE, 'f')},
      {"address space", size_limit(RLIMIT_AS, 'v')},
      {"real RDMA devices", real_devices()},
  });
  for (const auto& [subject, finding] : findings) report.add(subject, finding);
  report.conclude(conclusion_for(settings.wire),
                  "farwire cannot work here until what is broken is mended.");
  return report;
}

}  // namespace farwire::cli
