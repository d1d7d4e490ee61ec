#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "fabric/plan.hpp"
#include "host/ip_address.hpp"
#include "host/slot.hpp"
#include "settings/settings.hpp"

namespace farwire::fabric {

// Tells network namespaces apart.
enum class HostId : uint64_t {};
HostId this_host();

// One device of a process.
struct Member {
  End end;
  unsigned device_index = 0;
  HostId host{};
  host::SlotNumber slot{};
  std::vector<host::IpAddress> addresses;  // Its own, and then its host's others.
  std::string entry{};                     // The name of its files.
  bool has_ended = false;
  std::filesystem::file_time_type published{};
};

// What the processes of a fabric share, in files:
//
//   changes      grows by a byte with each change, so its size tells whether to read again
//   plan         the faults. Only `farwire fault` writes it, under a lock that no member takes
//   nodes/       a folder for each node that has ever joined, with a name for each device
//   members/     a file for each member, locked while that lives, and a socket that wakes it
//   ports/       a link from each TCP port of iWARP to its node
class Folder {
 public:
  // Makes it if need be, and enters the node that the settings name.
  static Result<Folder> join(const Settings& settings);
  static Result<Folder> open(const std::string& path);

  uint64_t change_count() const;
  Result<Plan> plan() const;
  Nodes nodes() const;
  // Those that run, and then the newest of those that have ended, whose packets may still arrive.
  // It removes the files of the rest.
  std::vector<Member> members() const;

  // Returns when each running member has taken the change in. A stopped one does as it resumes.
  Result<> change_plan(const std::function<Result<>(Plan&)>& change) const;

  // The member is there for as long as the descriptor is open. A second call replaces the first.
  Result<Descriptor> publish(const Member& member) const;
  // Whoever calls wants the member to read the changes, and then to hang up.
  Result<Descriptor> listen(const Member& member) const;

  void claim_tcp_port(HostId host, const host::SocketAddress& address,
                      const std::string& node) const;
  void release_tcp_port(HostId host, const host::SocketAddress& address) const;
  // The node, or nothing.
  std::string owner_of_tcp_port(HostId host, host::SocketAddress address) const;

 private:
  Folder(std::string root, Descriptor changes, Descriptor members)
      : root_(std::move(root)), changes_(std::move(changes)), members_(std::move(members)) {}
  Result<> count_change() const;
  std::string socket_of(const Member& member) const;
  std::string link_of(HostId host, const host::SocketAddress& address) const;

  std::string root_;
  Descriptor changes_;
  Descriptor members_;
};

}  // namespace farwire::fabric
