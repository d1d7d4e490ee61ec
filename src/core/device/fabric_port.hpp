#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>

#include "core/device/observer.hpp"
#include "fabric/folder.hpp"
#include "worker/acceptor.hpp"

namespace farwire::core {

class Device;

// A device's place in a fabric. Each receiver applies the faults to what arrives, and looks for
// changes first, so they hold from the moment they are made. All of it needs the worker's lock.
class FabricPort final : Task {
 public:
  static Result<std::unique_ptr<FabricPort>> join(Device& device) REQUIRES(worker_lock);
  ~FabricPort() override;

  const fabric::End& end() const { return member_.end; }
  host::SlotNumber slot() const { return member_.slot; }
  // Of the device of this process that serves an address.
  fabric::End end_at(const host::IpAddress& own) const;

  const fabric::Plan& plan();
  // It is called after each change, maybe with a QP's lock held.
  void subscribe(std::function<void()> on_change) { subscribers_.push_back(std::move(on_change)); }

  // Both give an empty node for a process outside the fabric.
  fabric::End member_at(const host::IpAddress& address, host::SlotNumber slot);
  fabric::End member_at_tcp_port(const host::SocketAddress& address);
  // The port is known as this node's for as long as the result lives.
  std::shared_ptr<void> claim_tcp_port(const host::SocketAddress& address);

  // Of one packet. A corrupt one fails its CRC, so it is lost.
  Observer::Fate fate_of(const fabric::End& from, const fabric::End& to);
  // Has `arrive` called as that fate says. False if the packet is lost.
  bool carry(const Observer::Fate& fate, const std::function<void()>& arrive);
  // False if too much is waiting.
  bool call_after(Duration delay, std::function<void()> action);
  // In words, or empty if traffic can pass both ways.
  std::string why_cut(const fabric::End& near, const fabric::End& far);

 private:
  FabricPort(Device& device, fabric::Folder folder, host::SlotNumber slot);
  Result<> publish();
  void follow_network(Instant now) REQUIRES(worker_lock);
  void run(Instant now) override REQUIRES(worker_lock);
  const std::vector<fabric::Member>& members();
  fabric::HostId host_of(const host::IpAddress& address);

  Device& device_;
  fabric::Folder folder_;
  fabric::Member member_;
  Descriptor entry_;
  Descriptor listener_;
  std::optional<Acceptor> acceptor_;
  Timer<FabricPort, &FabricPort::follow_network> network_watch_;

  uint64_t changes_seen_ = UINT64_MAX;
  fabric::Plan plan_;
  std::optional<std::vector<fabric::Member>> members_;  // Read on first need after a change.
  std::vector<std::function<void()>> subscribers_;
  std::mt19937_64 random_;
  std::multimap<Instant, std::function<void()>> delayed_;
};

}  // namespace farwire::core
