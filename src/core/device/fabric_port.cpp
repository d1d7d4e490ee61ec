#include "core/device/fabric_port.hpp"

#include <algorithm>

#include "core/device/device.hpp"
#include "util/cancellation.hpp"
#include "util/log.hpp"
#include "util/random.hpp"

namespace farwire::core {
namespace {

using fabric::End;
using fabric::Member;

constexpr size_t most_delayed_packets = 16'384;

}  // namespace

FabricPort::FabricPort(Device& device, fabric::Folder folder, host::SlotNumber slot)
    : Task(device.worker()),
      device_(device),
      folder_(std::move(folder)),
      member_{.end = {device.settings().node, device.port().identity()->device_name},
              .device_index = device.port().device_index(),
              .host = fabric::this_host(),
              .slot = slot,
              .entry = fmt::format("{:016x}", random_bits())},
      network_watch_(device.worker(), *this),
      random_(device.settings().seed) {
  device.network().subscribe(network_watch_);
}

FabricPort::~FabricPort() { device_.network().unsubscribe(network_watch_); }

Result<std::unique_ptr<FabricPort>> FabricPort::join(Device& device) {
  auto folder = fabric::Folder::join(device.settings());
  if (!folder) return pass_on(folder);
  auto slot = device.slot();
  if (!slot) return pass_on(slot);
  std::unique_ptr<FabricPort> port(new FabricPort(device, std::move(*folder), *slot));
  auto listener = port->publish().and_then([&] { return port->folder_.listen(port->member_); });
  if (!listener) return pass_on(listener);
  port->listener_ = std::move(*listener);
  const auto answer = [self = port.get()](const host::LocalSocket& /*caller*/) { self->plan(); };
  auto& acceptor =
      port->acceptor_.emplace(device.worker(), port->listener_.get(), answer, host::Users::any);
  if (auto started = acceptor.start(); !started) return pass_on(started);
  port->plan();
  port->members();  // It clears away those that ended long ago.
  return port;
}

Result<> FabricPort::publish() {
  const NoCancellation no_cancellation;
  const auto identity = device_.port().identity();
  member_.addresses = {identity->address.ip};
  for (const auto& gid : identity->gids) {
    if (!gid.is_empty() && !gid.ip.is_loopback()) member_.addresses.push_back(gid.ip);
  }
  return folder_.publish(member_).map([&](Descriptor entry) { entry_ = std::move(entry); });
}

void FabricPort::follow_network(Instant /*now*/) {
  if (const auto published = publish(); !published) warn("{}", published.error().cause);
}

const fabric::Plan& FabricPort::plan() {
  const uint64_t changes = folder_.change_count();
  if (std::exchange(changes_seen_, changes) == changes) return plan_;
  const NoCancellation no_cancellation;
  members_.reset();
  auto read = folder_.plan();
  if (!read) {
    warn("{}", read.error().cause);
    return plan_;
  }
  const bool was_down = std::exchange(plan_, std::move(*read)).is_down(end());
  if (plan_.is_down(end()) != was_down) device_.port().force_down(Port::DownBy::fabric, !was_down);
  for (const auto& on_change : subscribers_) on_change();
  return plan_;
}

// Who is where

End FabricPort::end_at(const host::IpAddress& own) const {
  return {end().node, device_.network().port_for(own).identity()->device_name};
}

const std::vector<Member>& FabricPort::members() {
  const NoCancellation no_cancellation;
  if (!members_) members_ = folder_.members();
  return *members_;
}

fabric::HostId FabricPort::host_of(const host::IpAddress& address) {
  if (address.is_loopback() || device_.network().current()->owns(address)) return member_.host;
  const auto found = std::ranges::find_if(members(), [&](const Member& member) {
    return std::ranges::count(member.addresses, address) != 0;
  });
  return found != members().end() ? found->host : fabric::HostId{};
}

End FabricPort::member_at(const host::IpAddress& address, host::SlotNumber slot) {
  plan();
  const fabric::HostId host = host_of(address);
  const auto found = std::ranges::find_if(
      members(), [&](const Member& member) { return member.host == host && member.slot == slot; });
  return found != members().end() ? found->end : End{};
}

// Its device is the one that HostNetwork::port_for() would find there.
End FabricPort::member_at_tcp_port(const host::SocketAddress& address) {
  plan();
  const fabric::HostId host = host_of(address.ip);
  const std::string node = folder_.owner_of_tcp_port(host, address);
  const auto rank = [&](const Member& member) {
    return std::tuple(member.host != host || member.end.node != node,
                      member.device_index != host::device_of_loopback(address.ip),
                      member.addresses.front() != address.ip, member.device_index);
  };
  const auto best = std::ranges::min_element(members(), {}, rank);
  return best != members().end() && !std::get<0>(rank(*best)) ? best->end : End{node, ""};
}

std::shared_ptr<void> FabricPort::claim_tcp_port(const host::SocketAddress& address) {
  folder_.claim_tcp_port(member_.host, address, end().node);
  return {this, [address](FabricPort* self) {
            self->folder_.release_tcp_port(self->member_.host, address);
          }};
}

// Faults

Observer::Fate FabricPort::fate_of(const End& from, const End& to) {
  const auto [is_cut, faults] = plan().between(from, to);
  Observer::Fate fate = Observer::Fate::draw(faults, 1, random_);
  if (is_cut || fate.flipped_bit) fate.copies = 0;
  return fate;
}

bool FabricPort::carry(const Observer::Fate& fate, const std::function<void()>& arrive) {
  for (unsigned copy = 0; copy < fate.copies; ++copy) {
    if (fate.delay == Duration{}) {
      arrive();
    } else if (!call_after(fate.delay, arrive)) {
      return false;
    }
  }
  return fate.copies != 0;
}

bool FabricPort::call_after(Duration delay, std::function<void()> action) {
  if (delayed_.size() >= most_delayed_packets) return false;
  schedule(delayed_.emplace(Clock::now() + delay, std::move(action))->first);
  return true;
}

void FabricPort::run(Instant now) {
  while (!delayed_.empty() && delayed_.begin()->first <= now) {
    delayed_.extract(delayed_.begin()).mapped()();
  }
  if (!delayed_.empty()) schedule(delayed_.begin()->first);
}

std::string FabricPort::why_cut(const End& near, const End& far) {
  for (const End* port : {&near, &far}) {
    if (plan().is_down(*port)) {
      return fmt::format("the fabric has the port {}:{} down", port->node, port->device);
    }
  }
  if (!plan_.between(near, far).is_cut && !plan_.between(far, near).is_cut) return {};
  return fmt::format("the fabric has a partition between {} and {}", near.node,
                     far.node.empty() ? "all others" : far.node);
}

}  // namespace farwire::core
