#include "core/device/host_network.hpp"

#include <algorithm>

namespace farwire::core {

Result<std::shared_ptr<HostNetwork>> HostNetwork::read(const Settings& settings) {
  auto monitor = host::NetworkMonitor::open();  // First, so that no change falls in between.
  return host::Network::read().map([&](host::Network network) {
    return std::shared_ptr<HostNetwork>(
        new HostNetwork(settings, std::move(monitor), std::move(network)));
  });
}

HostNetwork::HostNetwork(Settings settings, host::NetworkMonitor monitor, host::Network network)
    : settings_(std::move(settings)),
      monitor_(std::move(monitor)),
      network_(std::make_shared<host::Network>(std::move(network))) {}

Result<> HostNetwork::watch_by(Worker& worker) {
  if (!monitor_.socket()) return {};
  return worker.watch_without_lock(monitor_.socket().get(), [this] { refresh(); });
}

void HostNetwork::subscribe(Task& task) {
  const Lock lock(refresh_lock_);
  subscribers_.push_back(&task);
}

void HostNetwork::unsubscribe(Task& task) {
  const Lock lock(refresh_lock_);
  std::erase(subscribers_, &task);
}

void HostNetwork::refresh() {
  const Lock refreshing(refresh_lock_);
  is_stale_ |= monitor_.take_changes();
  if (!is_stale_) return;
  auto read = host::Network::read();
  if (!read) return;  // For lack of descriptors, say. The next call tries again.
  is_stale_ = false;

  const auto network = std::make_shared<const host::Network>(std::move(*read));
  {
    const Lock lock(lock_);
    network_ = network;
  }
  for (Port* port : ports_) port->follow(settings_, *network);
  for (Task* task : subscribers_) task->schedule_now();
}

std::shared_ptr<const host::Network> HostNetwork::current() const {
  const Lock lock(lock_);
  return network_;
}

bool HostNetwork::owns(const host::IpAddress& ip) {
  if (current()->owns(ip)) return true;
  refresh();
  // A port that stays active keeps its address until another takes that one's place.
  return current()->owns(ip) || std::ranges::any_of(ports_, [&](Port* port) {
           return port->identity()->index_of(ip).has_value();
         });
}

bool HostNetwork::owns_lid(uint16_t lid) const {
  return std::ranges::any_of(ports_, [&](const Port* port) { return port->answers_to(lid); });
}

Port& HostNetwork::port_for(const host::IpAddress& ip) const {
  if (const auto index = host::device_of_loopback(ip); index && *index < ports_.size())
    return *ports_[*index];
  Port* best = nullptr;
  for (Port* port : ports_) {
    const auto identity = port->identity();
    if (identity->address.ip == ip) return *port;
    const auto index = identity->index_of(ip);
    const bool is_on_its_interface =
        index && identity->gids[*index].interface_index == identity->interface_index;
    if (best == nullptr && is_on_its_interface) best = port;
  }
  return best != nullptr ? *best : *ports_.front();
}

}  // namespace farwire::core
