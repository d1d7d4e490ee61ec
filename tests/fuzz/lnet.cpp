// A node that sends the router anything, by either driver, while the router's rules apply.
#include <set>

#include "gateway/lnet/o2ib_session.hpp"
#include "gateway/lnet/routing.hpp"
#include "gateway/lnet/sock_session.hpp"
#include "input.hpp"

namespace farwire::fuzz {
namespace {

using namespace lnet;

constexpr size_t limit = size_t{4} << 20;

Nid nid_of(bool is_tcp, uint32_t host) {
  return Nid::of(is_tcp ? Driver::tcp : Driver::o2ib, 0, host);
}

// A short run would seldom hit on valid NIDs by itself.
Header header_from(Input& input, bool is_tcp) {
  Header header = Header::ping(nid_of(is_tcp, input.below(16) != 0 ? 2 : 3),
                               nid_of(input.flag(), 1 + input.below(3)), input.take<uint16_t>());
  header.type = Type{input.below(5)};
  header.payload_length = input.one_of<uint32_t>({0, 0, 9, 5000, 1 << 20, (1 << 20) + 1});
  return header;
}

struct Queue final : o2ib::Session::Queue {
  void send(std::vector<std::byte> message) override {
    require(message.size() <= o2ib::message_size && o2ib::Message::parse(message).emit() == message,
            "a message makes the round trip");
  }
  o2ib::Session::Place expose(uint64_t /*cookie*/, std::span<std::byte> /*sink*/) override {
    return {};
  }
  void write(uint64_t cookie, std::span<std::byte> source, uint32_t /*key*/,
             std::span<const o2ib::Fragment> fragments) override {
    size_t size = 0;
    for (const o2ib::Fragment& fragment : fragments) size += fragment.length;
    require(size <= source.size(), "a Write stays within its source");
    writes.insert(cookie);
  }
  void withdraw(uint64_t /*cookie*/) override {}

  std::set<uint64_t> writes;
};

void speak_o2iblnd(Input& input, Routing& routing, Buffers& buffers) {
  const Incarnation ours{nid_of(false, 1), 1}, theirs{nid_of(false, 2), 2};
  const std::array<std::byte, 5000> zeros{};
  Queue queue;
  o2ib::Session session(ours, theirs, 8, queue, routing, {});
  while (!input.empty()) {
    o2ib::Message message{o2ib::Kind(0xd0 + input.below(8)), uint8_t(input.below(2)), theirs, ours};
    message.header = header_from(input, false);
    if (message.kind == o2ib::Kind::immediate) message.payload = std::span(zeros).first(9);
    message.cookie = input.below(4);
    message.status = input.one_of({5000, 1 << 20, -1});
    message.fragments.resize(1 + input.below(3), {0, input.take<uint16_t>()});
    auto bytes = message.emit();
    if (input.below(8) == 0) bytes[input.take<uint8_t>() % bytes.size()] = input.take<std::byte>();
    if (input.flag() && session.can_send(true))
      session.send(buffers.make_packet({.payload_length = zeros.size()}, zeros), {});
    session.on_message(bytes, {});
    for (const uint64_t cookie : std::exchange(queue.writes, {})) session.on_written(cookie, {});
    require(buffers.used() <= limit, "the buffers keep their limit");
  }
}

void speak_socklnd(Input& input, Routing& routing) {
  const Incarnation ours{nid_of(true, 1), 1}, theirs{nid_of(true, 2), 2};
  SockSession session(ours, theirs.nid, std::nullopt, routing, {});
  std::vector<std::byte> bytes;
  append(bytes, SockSession(theirs, ours.nid, SockSession::Kind::control, routing, {}).output()[0]);
  while (!input.empty()) {
    append(bytes, view_of(std::array<uint64_t, 3>{0xc1, input.below(3)}));
    const Header header = header_from(input, true);
    append(bytes, view_of(header));
    bytes.resize(bytes.size() + std::min<size_t>(header.payload_length, 5000));
    if (input.below(8) == 0) bytes[input.take<uint16_t>() % bytes.size()] = input.take<std::byte>();
  }
  for (ByteView rest = bytes; !rest.empty() && !session.is_waiting();) {
    const size_t size = std::min(rest.size(), session.room().size());
    std::memcpy(session.room().data(), rest.data(), size);
    session.on_received(size, {});
    rest = rest.subspan(size);
  }
}

}  // namespace
}  // namespace farwire::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace farwire::fuzz;
  Input input(data, size);
  Buffers buffers(limit, limit / 4);
  farwire::gateway::Log log([](const std::string& /*line*/) {});
  const auto send = [](const Packet& packet) {
    require(packet.header.source.address() != 3, "no false source is passed on");
    require(packet.payload.bytes().size() == packet.header.payload_length, "a payload is whole");
  };
  Routing routing({nid_of(false, 1), nid_of(true, 1)},
                  {*farwire::gateway::Subnet::parse("0.0.0.0/8")}, buffers, log, send, {});
  try {
    switch (input.below(8)) {
      case 0: PingData::parse(input.bytes(size)); break;
      case 1: o2ib::Rejection::parse(input.bytes(size)); break;
      default:
        input.flag() ? speak_o2iblnd(input, routing, buffers) : speak_socklnd(input, routing);
    }
  } catch (const ProtocolError&) {
  }
  require(buffers.used() == 0, "a connection's end frees its buffers");
  return 0;
}
