#pragma once

#include "core/device/device.hpp"

namespace farwire::test {

// A device with no transport, whose worker has not been started.
inline std::unique_ptr<core::Device> make_device(const Settings& settings = {},
                                                 Worker::Now now = Clock::now) {
  auto network = core::HostNetwork::read(settings).value();
  auto ports = host::PortIdentity::derive(settings, *network->current()).value();
  return core::Device::create(
             {settings, {}, ports.front(), network, Worker::create(settings, now).value()})
      .value();
}

}  // namespace farwire::test
