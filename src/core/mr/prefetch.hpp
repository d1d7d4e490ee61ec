#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>

#include "util/error.hpp"

namespace farwire::core {

class ProtectionDomain;

// ibv_advise_mr(3). Takes its own locks.
Result<> prefetch(ProtectionDomain& domain, ibv_advise_mr_advice advice, uint32_t flags,
                  std::span<const ibv_sge> segments);

}  // namespace farwire::core
