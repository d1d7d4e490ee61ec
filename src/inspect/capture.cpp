#include "inspect/capture.hpp"

#include <algorithm>

#include "wire/mpa.hpp"
#include "wire/pcap.hpp"

namespace farwire::inspect {
namespace {

using Sender = CaptureFile::Sender;

wire::Envelope envelope_of(const Capture::Flow& flow) {
  return {flow.from.ip.bytes, flow.to.ip.bytes, flow.from.port, flow.to.port};
}

}  // namespace

bool Capture::is_ours_to_record(const Flow& flow, Sender kind) {
  if (!file_) return false;
  if (flow.is_outgoing) file_.mark(kind, flow.from.port);
  return flow.is_outgoing || !device_.network().owns(flow.from.ip) ||
         !file_.is_marked(kind, flow.from.port);
}

void Capture::on_packet(const Flow& flow, uint16_t identification,
                        std::span<const std::byte> payload) {
  if (!is_ours_to_record(flow, Sender::udp_port)) return;
  const LikeDma like_dma;
  file_.append(
      wire::pcap_udp_record(wall_nanoseconds(), envelope_of(flow), identification, payload));
}

// A greeting comes whole. After it, each FPDU gets a packet of its own, which Wireshark reads best.
void Capture::on_stream(const Flow& flow, std::span<const std::byte> bytes) {
  if (bytes.empty() || !file_) return;
  const LikeDma like_dma;
  const auto [entry, is_greeting] =
      streams_.try_emplace({flow.from.ip, flow.from.port, flow.to.ip, flow.to.port});
  Stream& stream = entry->second;
  if (is_greeting) stream.is_recorded = is_ours_to_record(flow, Sender::tcp_port);
  if (!stream.is_recorded) {
    stream.sequence += static_cast<uint32_t>(bytes.size());
    return;
  }
  const auto back = streams_.find({flow.to.ip, flow.to.port, flow.from.ip, flow.from.port});
  const uint32_t acknowledged = back != streams_.end() ? back->second.sequence : 1;
  const auto record_unit = [&](std::span<const std::byte> unit) {
    while (!unit.empty()) {
      const auto part = unit.first(std::min(unit.size(), wire::longest_tcp_payload));
      file_.append(wire::pcap_tcp_record(wall_nanoseconds(), envelope_of(flow), stream.sequence,
                                         acknowledged, part));
      stream.sequence += static_cast<uint32_t>(part.size());
      unit = unit.subspan(part.size());
    }
  };
  if (is_greeting) return record_unit(bytes);
  stream.unfinished.insert(stream.unfinished.end(), bytes.begin(), bytes.end());
  std::span<const std::byte> rest = stream.unfinished;
  while (const auto fpdu = wire::Fpdu::first_of(rest)) {
    record_unit(fpdu->bytes);
    rest = rest.subspan(fpdu->bytes.size());
  }
  stream.unfinished.erase(stream.unfinished.begin(), stream.unfinished.end() - std::ssize(rest));
}

void Capture::on_stream_closed(const host::SocketAddress& local,
                               const host::SocketAddress& remote) {
  streams_.erase({local.ip, local.port, remote.ip, remote.port});
  streams_.erase({remote.ip, remote.port, local.ip, local.port});
}

}  // namespace farwire::inspect
