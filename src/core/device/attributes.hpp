#pragma once

#include <infiniband/verbs.h>

#include "core/device/device.hpp"

// What the device and its port say about themselves.
namespace farwire::core {

ibv_device_attr device_attributes(const Device& device);
ibv_device_attr_ex extended_device_attributes(const Device& device);
Result<ibv_port_attr> port_attributes(const Device& device, uint32_t port);
// ENODATA for an empty entry of the table.
Result<ibv_gid_entry> gid_entry(const Device& device, uint32_t port, uint32_t index);
Result<uint16_t> partition_key(uint32_t port, int index);

}  // namespace farwire::core
