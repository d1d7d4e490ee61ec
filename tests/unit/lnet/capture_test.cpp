// What real LNet nodes have sent must be understood, and o2iblnd's be written the same way.
#include <gtest/gtest.h>

#include <set>

#include "captures.hpp"
#include "gateway/lnet/o2ib_message.hpp"
#include "gateway/lnet/sock_session.hpp"

namespace farwire::lnet {
namespace {

using Bytes = std::vector<std::byte>;

uint32_t field(ByteView bytes, wire::At at) {
  uint32_t value = 0;
  wire::FieldReader{bytes}(at, value);
  return value;
}

class Reader final : public Intake {
 public:
  std::set<o2ib::Kind> kinds;
  std::set<Type> types;
  size_t messages = 0, pings = 0, rejections = 0;

  void read(const captures::Frames& frames) {
    std::map<Bytes, Stream> streams;
    for (const ByteView frame : frames) {
      if (field(frame, {12, 16}) != 0x800) continue;
      const ByteView packet = frame.subspan(14, field(frame, {16, 16}));
      const bool is_tcp = field(packet, {9, 8}) == 6;
      if (!is_tcp || (field(packet, {20, 16}) != 988 && field(packet, {22, 16}) != 988)) {
        read_o2ib(packet);
        continue;
      }
      const ByteView payload = packet.subspan(20 + 4 * field(packet, {32, 4}));
      Stream& stream = streams[Bytes(&packet[12], &packet[24])];
      if (payload.empty() || !stream.sequences.insert(field(packet, {24, 32})).second) continue;
      stream.from = Nid::of(Driver::tcp, 0, field(packet, {12, 32}));
      stream.to = Nid::of(Driver::tcp, 0, field(packet, {16, 32}));
      append(stream.bytes, payload);
    }
    for (const auto& entry : streams) read_socklnd(entry.second);
  }

 private:
  struct Stream {
    Nid from, to;
    std::set<uint32_t> sequences;
    Bytes bytes;
  };

  // The magic finds a message in private data and in a Send, on either wire.
  void read_o2ib(ByteView packet) {
    const uint32_t magic = 0x0be91b91;
    const ByteView wanted = view_of(magic);
    const ByteView bytes(std::search(packet.begin(), packet.end(), wanted.begin(), wanted.end()),
                         packet.end());
    if (bytes.empty()) return;
    if (bytes[6] < std::byte{0xc0}) {
      rejections += o2ib::Rejection::parse(bytes).has_value();
      return;
    }
    const auto message = o2ib::Message::parse(bytes);
    const Bytes again = message.emit();
    EXPECT_TRUE(std::ranges::equal(again, bytes.first(again.size())));
    kinds.insert(message.kind);
    ++messages;
    if (message.kind == o2ib::Kind::immediate) note(message.header, message.payload);
  }

  void read_socklnd(const Stream& stream) {
    if (stream.bytes.empty()) return;
    const bool is_answer = field(stream.bytes, {0, 8}) == 0x63;
    auto kind = SockSession::Kind::any;
    if (is_answer) {
      const auto theirs = std::to_integer<uint32_t>(stream.bytes.at(48));
      kind = SockSession::Kind{theirs < 2 ? theirs : 5 - theirs};
    }
    SockSession session({stream.to, 1}, stream.from, is_answer ? std::optional(kind) : std::nullopt,
                        *this, {});
    // Some captures start after the handshakes.
    if (field(stream.bytes, {0, 7}) == 0xc0 >> 1) {
      feed(session, SockSession({stream.from, 1}, stream.to, kind, *this, {}).output()[0]);
    }
    feed(session, stream.bytes);
    ++messages;
  }

  static void feed(SockSession& session, ByteView bytes) {
    while (!bytes.empty()) {
      const size_t size = std::min(bytes.size(), session.room().size());
      std::ranges::copy(bytes.first(size), session.room().begin());
      session.on_received(size, {});
      bytes = bytes.subspan(size);
    }
  }

  void note(const Header& header, ByteView payload) {
    header.check();
    types.insert(header.type);
    if (payload.size() < 48 || field(payload, {0, 32}) != 0x676e6970) return;
    EXPECT_FALSE(PingData::parse(payload).interfaces.empty());
    ++pings;
  }

  Admission admit(Nid peer, const Header& header, Instant /*arrival*/, Instant /*now*/) override {
    return {Admission::Verdict::take, buffers_.take(peer, peer, header.payload_length)};
  }
  void take(Nid /*peer*/, Packet packet) override { note(packet.header, packet.payload.bytes()); }
  std::optional<Bytes> answer(Nid /*peer*/, const Header& /*get*/) override { return {}; }

  Buffers buffers_{largest_payload, largest_payload};
};

TEST(LnetCaptures, AreAllUnderstood) {
  const auto folder = std::filesystem::path(FARWIRE_CAPTURES).replace_filename("lnet");
  if (!std::filesystem::is_directory(folder)) GTEST_SKIP() << "there is no " << folder;
  Reader reader;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() != ".pcap") continue;
    SCOPED_TRACE(entry.path());
    const size_t before = reader.messages;
    EXPECT_NO_THROW(reader.read(captures::read(entry.path())));
    EXPECT_GT(reader.messages, before);
  }
  EXPECT_EQ(reader.kinds.size(), 9);  // All but PUT_NAK.
  EXPECT_EQ(reader.types.size(), 4);
  EXPECT_GT(reader.pings, 20);
  EXPECT_GE(reader.rejections, 2);
}

TEST(Nid, IsReadAsPeopleTypeIt) {
  for (const char* text : {"192.0.2.2@o2ib", "12345-192.0.2.2@o2ib0", " 192.0.2.2@O2IB "}) {
    EXPECT_EQ(Nid::parse(text).value().bits, 0x00050000c0000202);
  }
  EXPECT_EQ(Nid::parse("192.0.2.2@TCP12").value().text(), "192.0.2.2@tcp12");
  for (const char* text : {"", "@tcp", "192.0.2@tcp", "192.0.2.2@gni", "192.0.2.2@tcp65536"}) {
    EXPECT_FALSE(Nid::parse(text)) << text;
  }
}

}  // namespace
}  // namespace farwire::lnet
