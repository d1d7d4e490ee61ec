#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "util/error.hpp"
#include "util/time.hpp"

namespace farwire {

// What --fault asks for. docs/debugging.md has the forms.
struct FaultPlan {
  struct FailingCall {
    std::string_view verb;
    uint64_t number;  // From 1.
  };

  // For each arriving packet.
  double loss = 0;
  double duplication = 0;
  double reordering = 0;
  double corruption = 0;
  Duration delay{};

  // Each strikes once, when the process has posted so many requests to its send queues.
  std::optional<uint64_t> qp_error;
  std::optional<uint64_t> disconnect;
  std::optional<uint64_t> port_down;
  std::optional<uint64_t> device_fatal;
  std::optional<Duration> port_up;  // After it went down.

  std::vector<FailingCall> calls;

  static Result<FaultPlan> parse(std::string_view text);
  bool damages_packets() const { return loss + duplication + reordering + corruption > 0; }
  bool touches_packets() const { return damages_packets() || delay > Duration{}; }
  bool counts_calls() const {
    return qp_error || disconnect || port_down || device_fatal || !calls.empty();
  }
  bool is_empty() const { return !touches_packets() && !counts_calls(); }
};

}  // namespace farwire
