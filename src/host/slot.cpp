#include "host/slot.hpp"

#include <fmt/format.h>

namespace farwire::host {
namespace {

std::string name_of(SlotNumber number) {
  return fmt::format("farwire/slot/{}", static_cast<unsigned>(number));
}

std::string packet_name_of(SlotNumber number) { return name_of(number) + "/packets"; }

}  // namespace

Result<Slot> Slot::claim() {
  // The lowest, because the RoCEv2 port needs a socket for every slot up to the highest in use.
  unsigned candidate = 0;
  while (candidate <= last_slot) {
    auto listener = listen_at_first_free([&] {
      return ++candidate <= last_slot ? name_of(static_cast<SlotNumber>(candidate)) : std::string();
    });
    const auto number = static_cast<SlotNumber>(candidate);
    auto second = listener.and_then([&](auto&) { return listen_locally(packet_name_of(number)); });
    if (second) return Slot{number, std::move(*listener), std::move(*second)};
    if (second.error().code != EADDRINUSE) return pass_on(second);
  }
  return fail(ENOMEM,
              "{} devices of this network namespace's processes have QPs, which is the limit",
              last_slot);
}

Result<LocalSocket> connect_to_packet_listener(SlotNumber number) {
  return LocalSocket::connect(packet_name_of(number), Users::any);
}

Result<LocalSocket> connect_to_slot(SlotNumber number) {
  return LocalSocket::connect(name_of(number));
}

}  // namespace farwire::host
