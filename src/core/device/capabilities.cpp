#include "core/device/capabilities.hpp"

#include "util/log.hpp"

namespace farwire::core {

Failure Capabilities::refuse(std::string_view action) const {
  Failure failure = fail(EOPNOTSUPP, "{} cannot {}; {}", protocol, action, alternative);
  warn("{}", failure.value().cause);
  failure.value().is_expected = true;
  return failure;
}

}  // namespace farwire::core
