#include "wire/ib_packet.hpp"

#include <endian.h>

#include <array>
#include <utility>

#include "util/bytes.hpp"

namespace farwire::wire {
namespace {

// What may follow the Base Transport Header, in the order of the wire.
enum Part : uint16_t {
  deth = 1 << 0,
  reth = 1 << 1,
  atomic_eth = 1 << 2,
  aeth_part = 1 << 3,
  atomic_ack_eth = 1 << 4,
  immdt = 1 << 5,
  ieth = 1 << 6,
  reserved = 1 << 7,
  data = 1 << 8,
};
constexpr std::array<uint8_t, 8> part_sizes = {8, 16, 28, 4, 8, 4, 4, 16};

enum Place : uint8_t { middle = 0, opening = 1, closing = 2, only = opening | closing };

// The low five bits of the opcode.
enum Operation : uint8_t {
  send_first = 0x00,
  send_only = 0x04,
  send_only_immediate = 0x05,
  write_first = 0x06,
  write_only_immediate = 0x0b,
  read_request = 0x0c,
  read_response_first = 0x0d,
  acknowledgement = 0x11,
  atomic_acknowledgement = 0x12,
  compare_and_swap = 0x13,
  fetch_and_add = 0x14,
  resync = 0x15,  // Of reliable datagrams alone.
  send_last_invalidate = 0x16,
  send_only_invalidate = 0x17,
};
constexpr uint8_t notification_opcode = 0x81;

struct Layout {
  Verb verb;
  Place place;
  uint16_t parts;
  uint8_t size = 0;  // Of all its headers, or zero for an opcode that we do not know.
};

// Indexed by Operation.
constexpr std::array<Layout, 24> operations = {{
    {Verb::send, opening, data},
    {Verb::send, middle, data},
    {Verb::send, closing, data},
    {Verb::send, closing, immdt | data},
    {Verb::send, only, data},
    {Verb::send, only, immdt | data},
    {Verb::write, opening, reth | data},
    {Verb::write, middle, data},
    {Verb::write, closing, data},
    {Verb::write, closing, immdt | data},
    {Verb::write, only, reth | data},
    {Verb::write, only, reth | immdt | data},
    {Verb::read, only, reth},
    {Verb::read_response, opening, aeth_part | data},
    {Verb::read_response, middle, data},
    {Verb::read_response, closing, aeth_part | data},
    {Verb::read_response, only, aeth_part | data},
    {Verb::acknowledge, only, aeth_part},
    {Verb::atomic_acknowledge, only, aeth_part | atomic_ack_eth},
    {Verb::compare_swap, only, atomic_eth},
    {Verb::fetch_add, only, atomic_eth},
    {},
    {Verb::send, closing, ieth | data},
    {Verb::send, only, ieth | data},
}};

constexpr uint8_t opcode_of(Service service, unsigned operation) {
  return static_cast<uint8_t>(static_cast<unsigned>(service) << 5 | operation);
}

constexpr Layout measured(Layout layout, uint16_t more_parts = 0) {
  layout.parts |= more_parts;
  layout.size = Packet::base_header_size;
  for (size_t bit = 0; bit < part_sizes.size(); ++bit) {
    if (layout.parts >> bit & 1) layout.size += part_sizes[bit];
  }
  return layout;
}

constexpr std::array<Layout, 256> layouts = [] {
  std::array<Layout, 256> all{};
  for (unsigned operation = 0; operation < operations.size(); ++operation) {
    const Layout& layout = operations[operation];
    if (operation != resync) all[opcode_of(Service::rc, operation)] = measured(layout);
    if (operation <= write_only_immediate) {
      all[opcode_of(Service::uc, operation)] = measured(layout);
    }
    if (operation == send_only || operation == send_only_immediate) {
      all[opcode_of(Service::ud, operation)] = measured(layout, deth);
    }
  }
  all[notification_opcode] = measured({Verb::congestion_notification, only, reserved});
  return all;
}();

// Sends and Writes each have a run of six opcodes in the same order.
unsigned place_in_run(const Headers& headers) {
  if (!headers.last) return headers.first ? 0 : 1;
  return (headers.first ? 4 : 2) + (headers.has_immediate ? 1 : 0);
}

uint8_t opcode_of(const Headers& headers) {
  const Service service = headers.service;
  switch (headers.verb) {
    case Verb::send:
      if (headers.has_invalidate && headers.last) {
        return opcode_of(service, headers.first ? send_only_invalidate : send_last_invalidate);
      }
      return opcode_of(service, send_first + place_in_run(headers));
    case Verb::write: return opcode_of(service, write_first + place_in_run(headers));
    case Verb::read: return opcode_of(service, read_request);
    case Verb::read_response:
      if (headers.last) return opcode_of(service, read_response_first + (headers.first ? 3 : 2));
      return opcode_of(service, read_response_first + (headers.first ? 0 : 1));
    case Verb::acknowledge: return opcode_of(service, acknowledgement);
    case Verb::atomic_acknowledge: return opcode_of(service, atomic_acknowledgement);
    case Verb::compare_swap: return opcode_of(service, compare_and_swap);
    case Verb::fetch_add: return opcode_of(service, fetch_and_add);
    case Verb::congestion_notification: break;
  }
  return notification_opcode;
}

// These headers pass by for every packet, so they are taken a word at a time. The caller has
// checked the length.
struct WordReader {
  const std::byte* at;

  uint32_t word() { return be32toh(load<uint32_t>(std::exchange(at, at + 4))); }
  uint64_t double_word() { return be64toh(load<uint64_t>(std::exchange(at, at + 8))); }
};

struct WordWriter {
  std::byte* at;

  void word(uint32_t value) { store(std::exchange(at, at + 4), htobe32(value)); }
  void double_word(uint64_t value) { store(std::exchange(at, at + 8), htobe64(value)); }
};

constexpr uint32_t low_24_bits = 0xff'ffff;
constexpr uint32_t solicited_bit = 1U << 23;            // In the first word of the BTH.
constexpr uint32_t migrated_bit = 1U << 22;             // Set by a QP with no alternate path.
constexpr uint32_t backward_congestion_bit = 1U << 30;  // In the second.
constexpr uint32_t wants_ack_bit = 1U << 31;            // In the third.
constexpr uint32_t reserved_aeth_kind = 2;

// False if the AETH is of the reserved kind.
bool read_extensions(WordReader in, uint16_t parts, Headers& headers) {
  if (parts & deth) {
    headers.queue_key = in.word();
    headers.source_qp = in.word() & low_24_bits;
  }
  if (parts & (reth | atomic_eth)) {
    headers.address = in.double_word();
    headers.key = in.word();
  }
  if (parts & reth) headers.length = in.word();
  if (parts & atomic_eth) {
    headers.swap_or_add = in.double_word();
    headers.compare = in.double_word();
  }
  if (parts & aeth_part) {
    const uint32_t word = in.word();
    const uint32_t kind = word >> 29 & 3;
    if (kind == reserved_aeth_kind) return false;
    headers.aeth = {.kind = static_cast<Aeth::Kind>(kind),
                    .value = static_cast<uint8_t>(word >> 24 & 31),
                    .message_count = word & low_24_bits};
  }
  if (parts & atomic_ack_eth) headers.original = in.double_word();
  if (parts & immdt) headers.immediate = htobe32(in.word());
  if (parts & ieth) headers.immediate = in.word();
  return true;
}

void write_extensions(WordWriter out, uint16_t parts, const Headers& headers) {
  if (parts & deth) {
    out.word(headers.queue_key);
    out.word(headers.source_qp & low_24_bits);
  }
  if (parts & (reth | atomic_eth)) {
    out.double_word(headers.address);
    out.word(headers.key);
  }
  if (parts & reth) out.word(headers.length);
  if (parts & atomic_eth) {
    out.double_word(headers.swap_or_add);
    out.double_word(headers.compare);
  }
  if (parts & aeth_part) {
    const Aeth& aeth = headers.aeth;
    out.word(static_cast<uint32_t>(aeth.kind) << 29 | (aeth.value & 31U) << 24 |
             (aeth.message_count & low_24_bits));
  }
  if (parts & atomic_ack_eth) out.double_word(headers.original);
  if (parts & immdt) out.word(be32toh(headers.immediate));
  if (parts & ieth) out.word(headers.immediate);
  if (parts & reserved) {
    out.double_word(0);
    out.double_word(0);
  }
}

}  // namespace

size_t Headers::size() const { return layouts[opcode_of(*this)].size; }

void Headers::emit(std::span<std::byte> to, size_t payload_size) const {
  const uint8_t opcode = opcode_of(*this);
  const auto padding = static_cast<uint32_t>(-payload_size % 4);
  WordWriter out{to.data()};
  out.word(uint32_t{opcode} << 24 | (solicited ? solicited_bit : 0) | padding << 20 |
           (opcode == notification_opcode ? 0 : migrated_bit) | partition_key);
  out.word((opcode == notification_opcode ? backward_congestion_bit : 0) |
           (destination_qp & low_24_bits));
  out.word((wants_ack ? wants_ack_bit : 0) | psn.value());
  write_extensions(out, layouts[opcode].parts, *this);
}

std::optional<Packet> Packet::parse(std::span<const std::byte> bytes) {
  if (bytes.size() < Packet::base_header_size + icrc_size || bytes.size() % 4 != 0)
    return std::nullopt;
  WordReader in{bytes.data()};
  const uint32_t opening_word = in.word();
  const uint32_t qp_word = in.word();
  const uint32_t psn_word = in.word();
  const Layout& layout = layouts[opening_word >> 24];
  const uint32_t version = opening_word >> 16 & 15;
  const size_t overhead = layout.size + (opening_word >> 20 & 3) + icrc_size;
  if (layout.size == 0 || version != 0 || bytes.size() < overhead) return std::nullopt;
  if (!(layout.parts & data) && bytes.size() != layout.size + icrc_size) return std::nullopt;

  Headers headers{.service = static_cast<Service>(opening_word >> 29),
                  .verb = layout.verb,
                  .first = (layout.place & opening) != 0,
                  .last = (layout.place & closing) != 0,
                  .has_immediate = (layout.parts & immdt) != 0,
                  .has_invalidate = (layout.parts & ieth) != 0,
                  .solicited = (opening_word & solicited_bit) != 0,
                  .wants_ack = (psn_word & wants_ack_bit) != 0,
                  .partition_key = static_cast<uint16_t>(opening_word),
                  .destination_qp = qp_word & low_24_bits,
                  .psn = Psn(psn_word)};
  if (!read_extensions(in, layout.parts, headers)) return std::nullopt;
  return Packet{headers, bytes.subspan(layout.size, bytes.size() - overhead)};
}

}  // namespace farwire::wire
