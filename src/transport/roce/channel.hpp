#pragma once

#include <algorithm>
#include <cstdint>

#include "core/qp/qp_state.hpp"
#include "core/qp/queue_pair.hpp"
#include "transport/roce/packet_sink.hpp"

namespace farwire::roce {

// What the two halves of a connected QP have in common.
struct Channel {
  // How far back an ICMP error may quote a packet that nothing acknowledges.
  static constexpr int32_t recent_packets = 4096;

  // The longest piece of a Read that we ask for, and that we answer in one burst.
  static constexpr uint32_t most_packets_per_read = 120;

  core::QueuePair& qp;
  PacketSink& sink;
  Route route;

  uint32_t mtu() const { return core::bytes_of(qp.attributes().path_mtu); }
  uint32_t packets_for(uint32_t bytes) const { return bytes == 0 ? 1 : (bytes - 1) / mtu() + 1; }
  wire::Service service() const { return qp.is_reliable() ? wire::Service::rc : wire::Service::uc; }

  wire::Headers headers(wire::Verb verb, wire::Psn psn) const {
    return {.service = service(),
            .verb = verb,
            .destination_qp = qp.attributes().dest_qp_num,
            .psn = psn};
  }
};

}  // namespace farwire::roce
