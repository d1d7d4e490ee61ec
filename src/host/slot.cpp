#include "host/slot.hpp"

#include <fmt/format.h>

namespace farwire::host {
namespace {

std::string name_of(SlotNumber number) {
  return fmt::format("farwire/slot/{}", static_cast<unsigned>(number));
}

}  // namespace

Result<Slot> Slot::claim() {
  // The lowest, because the RoCEv2 port needs a socket for every slot up to the highest in use.
  unsigned candidate = 0;
  auto listener = listen_at_first_free([&] {
    return ++candidate <= last_slot ? name_of(static_cast<SlotNumber>(candidate)) : std::string();
  });
  if (listener) return Slot{static_cast<SlotNumber>(candidate), std::move(*listener)};
  if (listener.error().code != EADDRINUSE) return pass_on(listener);
  return fail(ENOMEM, "{} processes of this network namespace have QPs, which is the limit",
              last_slot);
}

Result<LocalSocket> connect_to_slot(SlotNumber number) {
  return LocalSocket::connect(name_of(number));
}

}  // namespace farwire::host
