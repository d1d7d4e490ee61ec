#pragma once

#include <cstdint>

#include "host/local_socket.hpp"
#include "util/descriptor.hpp"
#include "util/error.hpp"

namespace farwire::host {

// A device's number within its network namespace. It makes the top bits of its QP numbers, which
// are therefore unique among all processes and users, and lead to their owner.
enum class SlotNumber : uint16_t {};

inline constexpr unsigned qp_bits_within_slot = 14;
// Slot 0 would hold the special QPs 0 and 1, and the last the multicast QP 0xffffff.
inline constexpr unsigned last_slot = (1U << (24 - qp_bits_within_slot)) - 2;

constexpr SlotNumber slot_of(uint32_t qp_number) {
  return static_cast<SlotNumber>(qp_number >> qp_bits_within_slot);
}
constexpr uint32_t within_slot(uint32_t qp_number) {
  return qp_number & ((1U << qp_bits_within_slot) - 1);
}

// A slot is held by listening on its name, so it is free again as soon as its process has gone.
struct Slot {
  SlotNumber number;
  Descriptor listener;
  Descriptor packet_listener;  // For other users. Whoever serves it takes it.

  static Result<Slot> claim();
};

Result<LocalSocket> connect_to_slot(SlotNumber number);
Result<LocalSocket> connect_to_packet_listener(SlotNumber number);

}  // namespace farwire::host
