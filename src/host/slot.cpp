#include "host/slot.hpp"

#include <fmt/format.h>

#include "base/random.hpp"

namespace farwire::host {
namespace {

std::string name_of(SlotNumber number) {
  return fmt::format("farwire/slot/{}", static_cast<unsigned>(number));
}

}  // namespace

Result<Slot> Slot::claim() {
  // A random start makes it unlikely that the QP numbers of a dead process come straight back.
  const uint64_t start = random_bits() % last_slot;
  for (unsigned step = 0; step < last_slot; ++step) {
    const auto number = static_cast<SlotNumber>(1 + (start + step) % last_slot);
    auto listener = listen_locally(name_of(number));
    if (listener) return Slot{number, std::move(*listener)};
    if (listener.error().code != EADDRINUSE) return pass_on(listener);
  }
  return fail(ENOMEM, "{} processes of this network namespace have QPs, which is the limit",
              last_slot);
}

Result<LocalSocket> connect_to_slot(SlotNumber number) {
  return LocalSocket::connect(name_of(number));
}

}  // namespace farwire::host
