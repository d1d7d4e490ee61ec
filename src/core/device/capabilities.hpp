#pragma once

#include <optional>
#include <string_view>

#include "util/error.hpp"
#include "util/time.hpp"

namespace farwire::core {

// What a device's wires can do. The defaults are those of InfiniBand.
struct Capabilities {
  // UC and UD QPs, and with them address handles and multicast.
  bool has_unreliable_qps = true;
  bool has_send_with_immediate = true;
  bool has_sqd = true;
  bool has_rnr_naks = true;
  // How long a reliable request outlasts a dead link, if the QP's retries do not decide that.
  std::optional<Duration> fixed_patience;

  // For messages: "`protocol` cannot ...; `alternative`", and why other hosts are out of reach.
  std::string_view protocol;
  std::string_view alternative;
  std::string_view why_only_local;

  // Prints and returns the refusal to `action`.
  Failure refuse(std::string_view action) const;
};

}  // namespace farwire::core
