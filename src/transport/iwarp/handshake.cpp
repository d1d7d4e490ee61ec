#include "transport/iwarp/handshake.hpp"

#include <algorithm>

#include "core/device/limits.hpp"

namespace farwire::iwarp {
namespace {

using wire::MpaEnhancement;
using wire::MpaGreeting;
using wire::Rdmap;

constexpr uint8_t latest_revision = 2;
constexpr uint8_t deepest = core::limits::reads_in_flight;

Negotiated object(Failure failure, std::optional<wire::Fault> fault = std::nullopt) {
  return tl::unexpected(Objection{std::move(failure.value()), fault});
}

Result<> check_basics(const MpaGreeting& greeting) {
  if (greeting.revision == 0 || greeting.revision > latest_revision) {
    return fail(EPROTO, "it speaks MPA revision {}, not 1 or 2", greeting.revision);
  }
  if (greeting.markers) return fail(EPROTO, "it needs MPA markers, which farwire does not send");
  if (greeting.private_data.size() > most_private_bytes) {
    return fail(EPROTO, "it sent {} bytes of private data; rdma_cm holds {}",
                greeting.private_data.size(), most_private_bytes);
  }
  return {};
}

// Where the peer names none, as in revision 1, the programs must agree by themselves.
Depths depths_of(const MpaGreeting& greeting, Depths otherwise) {
  if (!greeting.enhancement) return otherwise;
  const auto read = [](uint16_t depth, uint8_t fallback) {
    if (depth == MpaEnhancement::unspecified) return fallback;
    return static_cast<uint8_t>(std::min<uint16_t>(depth, deepest));
  };
  return {read(greeting.enhancement->inbound_depth, otherwise.inbound),
          read(greeting.enhancement->outbound_depth, otherwise.outbound)};
}

// A Write costs the least: it takes no sequence number, and has no answer.
std::optional<Rdmap> best_of(wire::ReadyMessages offered) {
  if (offered.write) return Rdmap::write;
  if (offered.read) return Rdmap::read_request;
  return offered.send ? std::optional(Rdmap::send) : std::nullopt;
}

}  // namespace

MpaGreeting make_request(const Settings& settings, Depths ours,
                         std::span<const std::byte> private_data) {
  MpaGreeting request{.kind = MpaGreeting::Kind::request,
                      .crc = settings.iwarp_crc,
                      .revision = 1,
                      .private_data = {private_data.begin(), private_data.end()}};
  if (settings.mpa == Mpa::revision_1) return request;
  const bool peer_to_peer = settings.mpa == Mpa::peer_to_peer;
  request.revision = latest_revision;
  request.enhancement = {
      ours.inbound, ours.outbound, peer_to_peer, {.write = peer_to_peer, .read = peer_to_peer}};
  return request;
}

Negotiated judge_reply(const MpaGreeting& request, const MpaGreeting& reply, Depths ours) {
  if (auto basics = check_basics(reply); !basics) return object(pass_on(basics));
  Agreement agreement{.is_initiator = true,
                      .crc = request.crc || reply.crc,
                      .peer = depths_of(reply, {ours.outbound, ours.inbound})};
  if (!reply.enhancement) return agreement;
  const MpaEnhancement& theirs = *reply.enhancement;
  if (theirs.outbound_depth > deepest && theirs.outbound_depth != MpaEnhancement::unspecified) {
    return object(fail(EPROTO, "it wants {} Reads in flight; the limit is {}",
                       theirs.outbound_depth, deepest),
                  wire::Fault::insufficient_ird);
  }
  if (!theirs.peer_to_peer) return agreement;
  agreement.ready = best_of(theirs.ready);
  if (agreement.ready) return agreement;
  return object(fail(EPROTO, "it names no ready-to-receive message"),
                wire::Fault::no_ready_message);
}

Negotiated judge_request(const Settings& settings, const MpaGreeting& request) {
  if (auto basics = check_basics(request); !basics) return object(pass_on(basics));
  Agreement agreement{.crc = settings.iwarp_crc || request.crc,
                      .peer = depths_of(request, {deepest, deepest})};
  if (request.enhancement && request.enhancement->peer_to_peer) {
    agreement.ready = best_of(request.enhancement->ready).value_or(Rdmap::write);
  }
  return agreement;
}

MpaGreeting make_reply(const MpaGreeting& request, const Agreement& agreement, Depths ours,
                       std::span<const std::byte> private_data) {
  MpaGreeting reply{.kind = MpaGreeting::Kind::reply,
                    .crc = agreement.crc,
                    .revision = request.revision,
                    .private_data = {private_data.begin(), private_data.end()}};
  if (!request.enhancement) return reply;
  const auto& ready = agreement.ready;
  // A Read as the first message needs room like any other.
  const uint8_t least_inbound = ready == Rdmap::read_request ? 1 : 0;
  reply.enhancement = {std::max(ours.inbound, least_inbound),
                       std::min(ours.outbound, agreement.peer.inbound),
                       ready.has_value(),
                       {ready == Rdmap::send, ready == Rdmap::write, ready == Rdmap::read_request}};
  // RFC 6581, 9.1: a depth that is left to the programs is answered in kind.
  constexpr uint16_t unspecified = MpaEnhancement::unspecified;
  const MpaEnhancement& theirs = *request.enhancement;
  if (theirs.outbound_depth == unspecified) reply.enhancement->inbound_depth = unspecified;
  if (theirs.inbound_depth == unspecified) reply.enhancement->outbound_depth = unspecified;
  return reply;
}

MpaGreeting make_rejection(const MpaGreeting& request, std::span<const std::byte> private_data) {
  return {.kind = MpaGreeting::Kind::reply,
          .rejects = true,
          .revision = std::clamp<uint8_t>(request.revision, 1, latest_revision),
          .enhancement = request.enhancement ? std::optional(MpaEnhancement{}) : std::nullopt,
          .private_data = {private_data.begin(), private_data.end()}};
}

}  // namespace farwire::iwarp
