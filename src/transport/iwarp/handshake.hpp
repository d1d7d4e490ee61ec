#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "settings/settings.hpp"
#include "util/error.hpp"
#include "wire/mpa.hpp"
#include "wire/rdmap.hpp"

// What the two greetings of MPA say, and what follows from them: RFC 5044, 7.1, and RFC 6581, 9.
namespace farwire::iwarp {

// rdma_cm counts private data in one byte.
inline constexpr size_t most_private_bytes = UINT8_MAX;

// How many Reads and atomics one side serves at once, and asks for at once.
struct Depths {
  uint8_t inbound;
  uint8_t outbound;
  bool operator==(const Depths&) const = default;
};

struct Agreement {
  bool is_initiator;
  bool crc;
  // The initiator's first message, if the connection is peer-to-peer.
  std::optional<wire::Rdmap> ready;
  Depths peer;
};

// Why a greeting cannot be agreed to.
struct Objection {
  SystemError error;
  std::optional<wire::Fault> fault;  // What a Terminate should say, if the peer expects FPDUs.
};
using Negotiated = tl::expected<Agreement, Objection>;

wire::MpaGreeting make_request(const Settings& settings, Depths ours,
                               std::span<const std::byte> private_data);
// For a reply that does not reject.
Negotiated judge_reply(const wire::MpaGreeting& request, const wire::MpaGreeting& reply,
                       Depths ours);

Negotiated judge_request(const Settings& settings, const wire::MpaGreeting& request);
wire::MpaGreeting make_reply(const wire::MpaGreeting& request, const Agreement& agreement,
                             Depths ours, std::span<const std::byte> private_data);
wire::MpaGreeting make_rejection(const wire::MpaGreeting& request,
                                 std::span<const std::byte> private_data);

}  // namespace farwire::iwarp
