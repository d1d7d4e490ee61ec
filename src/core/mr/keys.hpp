#pragma once

#include "core/device/limits.hpp"
#include "memory/key_table.hpp"

// The words for keys, which the core and the transports use everywhere.
namespace farwire::core {

using memory::DomainId;
using memory::grants;
using memory::KeyFault;
using memory::KeyTable;
using memory::KeyView;
using memory::Mover;
using memory::QpSerial;
using memory::RegionRecord;
using memory::Right;

}  // namespace farwire::core
