// Any bytes, as a UDP payload and as a management datagram.
#include <vector>

#include "input.hpp"
#include "wire/cm_message.hpp"
#include "wire/ib_packet.hpp"
#include "wire/icrc.hpp"

namespace farwire::fuzz {
namespace {

using wire::CmMessage;
using wire::IpHeader;
using wire::Packet;

void try_as_packet(std::span<const std::byte> bytes) {
  const auto packet = Packet::parse(bytes);
  if (!packet) return;
  const size_t header_size = packet->headers.size();
  require(header_size + (packet->payload.size() + 3) / 4 * 4 + Packet::icrc_size == bytes.size(),
          "the parts of a packet add up");
  std::vector emitted(bytes.begin(), bytes.end());
  std::fill_n(emitted.begin(), header_size, std::byte{0xff});
  packet->headers.emit(emitted, packet->payload.size());
  const auto again = Packet::parse(emitted);
  require(again && again->headers == packet->headers &&
              std::ranges::equal(again->payload, packet->payload),
          "a packet makes the round trip");
}

void try_seal(std::span<const std::byte> bytes, bool is_ipv4, uint16_t identification) {
  wire::Envelope envelope{};
  if (is_ipv4) envelope.destination[10] = envelope.destination[11] = 0xff;
  std::vector sealed(bytes.begin(), bytes.end());
  if (const auto found = wire::check_seal(envelope, bytes)) {
    wire::seal(envelope, *found, sealed);
    require(std::ranges::equal(sealed, bytes), "an ICRC that passes is right");
  }
  if (!Packet::parse(bytes)) return;
  wire::seal(envelope, identification, sealed);
  require(wire::check_seal(envelope, sealed) == (is_ipv4 ? identification : 0),
          "the identification is recovered");
}

void try_as_cm_message(std::span<const std::byte> bytes) {
  const auto message = CmMessage::parse(bytes.first(std::min(bytes.size(), CmMessage::size)));
  if (message) {
    require(CmMessage::parse(message->emit()) == message, "a CM message makes the round trip");
  }
  if (bytes.size() < IpHeader::size) return;
  if (const auto header = IpHeader::parse(bytes.first<IpHeader::size>())) {
    std::array<std::byte, IpHeader::size> emitted;
    header->emit(emitted);
    require(IpHeader::parse(emitted) == header, "an IP header makes the round trip");
  }
}

// A short run would seldom hit on the right length and header by itself.
std::array<std::byte, CmMessage::size> under_a_cm_header(std::span<const std::byte> bytes) {
  constexpr size_t attribute_byte = 17;
  auto mad = CmMessage{}.emit();
  std::ranges::copy(bytes.first(std::min(bytes.size(), mad.size() - attribute_byte)),
                    &mad[attribute_byte]);
  return mad;
}

}  // namespace
}  // namespace farwire::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace farwire::fuzz;
  Input input(data, size);
  const bool is_ipv4 = input.flag();
  const auto identification = input.take<uint16_t>();
  const auto bytes = input.bytes(size);
  try_as_packet(bytes);
  try_seal(bytes, is_ipv4, identification);
  try_as_cm_message(bytes);
  try_as_cm_message(under_a_cm_header(bytes));
  return 0;
}
