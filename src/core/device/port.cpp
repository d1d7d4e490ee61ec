#include "core/device/port.hpp"

#include <algorithm>

namespace farwire::core {

using host::PortIdentity;

Port::Port(PortIdentity identity, Raise raise)
    : first_(std::move(identity)),
      raise_(std::move(raise)),
      identity_(std::make_shared<PortIdentity>(first_)),
      lid_(first_.lid),
      mtu_(first_.mtu),
      is_up_(first_.is_up) {}

std::shared_ptr<const PortIdentity> Port::identity() const {
  const Lock lock(lock_);
  return identity_;
}

void Port::follow(const Settings& settings, const host::Network& network) {
  const auto before = identity();
  const auto next = std::make_shared<PortIdentity>(before->following(settings, network));
  const Lock lock(lock_);
  identity_ = next;
  lid_ = next->lid;
  mtu_ = next->mtu;
  update_state();
  if (next->lid != before->lid && !is_ethernet()) raise_(IBV_EVENT_LID_CHANGE);
  if (next->gids != before->gids) raise_(IBV_EVENT_GID_CHANGE);
}

void Port::force_down(DownBy cause, bool is_down) {
  const Lock lock(lock_);
  forced_down_[static_cast<size_t>(cause)] = is_down;
  update_state();
}

void Port::update_state() {
  const bool is_up = identity_->is_up && forced_down_.none();
  if (is_up_.exchange(is_up) != is_up) raise_(is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

}  // namespace farwire::core
