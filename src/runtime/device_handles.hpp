#pragma once

#include <infiniband/verbs.h>

#include <optional>

#include "settings/settings.hpp"

// The ibv_device of each index. They outlast every runtime, as a program's lists of devices do.
namespace farwire {

// One thread at a time may call it.
ibv_device* device_handle(const Settings& settings, unsigned index);
std::optional<unsigned> index_of_handle(const ibv_device* handle);

}  // namespace farwire
