#pragma once

#include "core/device/context.hpp"

// What ibv_create_qp accepts, and what it gives.
namespace farwire::core {

Result<> check_creation(const ProtectionDomain& domain, const ibv_qp_init_attr& initial);
ibv_qp_cap grant(const Device& device, const ibv_qp_init_attr& initial);

}  // namespace farwire::core
