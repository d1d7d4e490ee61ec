// An rsocket's stream, with a peer that may say anything and write anything into the table.
#include "cm/rsocket/stream.hpp"
#include "input.hpp"

#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace farwire;
  using fuzz::require;
  using rsocket::Stream;
  fuzz::Input input(data, size);
  const auto theirs = rsocket::Terms::parse(input.bytes(rsocket::Terms::size));
  if (!theirs) return 0;
  std::vector<std::byte> ring(2 + input.below(200)), out(ring.size());
  alignas(8) std::array<std::byte, Stream::table_size> table{};
  Stream stream(ring, table.data(), 1, static_cast<uint16_t>(1 + input.below(8)));
  stream.start(*theirs);
  while (!input.empty()) {
    switch (input.below(5)) {
      case 0: {
        const uint32_t op = input.below(8) << 29;
        if (!stream.on_message(op | (input.flag() ? input.below(64) : input.take<uint32_t>())))
          return 0;
        break;
      }
      case 1: table.at(input.below(table.size())) = std::byte{input.take<uint8_t>()}; break;
      case 2:
        stream.consume(stream.peek(0, std::span(out).first(input.below(201) % out.size())));
        break;
      case 3:
        if (const uint32_t room = stream.room()) {
          require(stream.send(room).message == room, "a transfer's size fits in its message");
        }
        break;
      default:
        if (const auto grant = stream.take_grant(); grant && grant->to.length != 0) {
          require(
              grant->to.address - theirs->table.address < theirs->table.length * sizeof grant->lent,
              "a grant lands in the peer's table");
        }
    }
    require(stream.unread() <= ring.size(), "no more is unread than the ring holds");
  }
  return 0;
}
