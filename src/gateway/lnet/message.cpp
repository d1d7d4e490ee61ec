#include "gateway/lnet/message.hpp"

namespace farwire::lnet {
namespace {

constexpr uint64_t ping_match_bits = uint64_t{1} << 63;
constexpr uint32_t ping_magic = 0x70696e67, status_up = 0x15aac0de, status_down = 0xdeadface;

struct PingStart {
  uint32_t magic, features, pid, count;
};
struct PingEntry {
  Nid nid;
  uint32_t status, unused;
};

}  // namespace

Header Header::ping(Nid from, Nid to, uint32_t wanted) {
  return {.destination = to,
          .source = from,
          .type = Type::get,
          .match_bits = ping_match_bits,
          .words = {0, 0, wanted}};
}

void Header::check() const {
  if (type > Type::reply)
    throw ProtocolError("a message has the type {}", static_cast<uint32_t>(type));
  if (payload_length > largest_payload) {
    throw ProtocolError("a payload has {} bytes, and the limit is {}", payload_length,
                        largest_payload);
  }
  if (payload_length != 0 && (type == Type::get || type == Type::ack)) {
    throw ProtocolError("a GET or an ACK has a payload");
  }
}

bool Header::is_for_ping_data() const {
  const bool is_portal_0 = type == Type::get ? words[0] == 0 : type == Type::put && words[2] == 0;
  return is_portal_0 && match_bits == ping_match_bits;
}

Header Header::answer(uint32_t length) const {
  Header made{source, destination, source_pid, destination_pid, Type::reply, length, handle};
  if (type == Type::get) return made;
  made.type = Type::ack;
  made.payload_length = 0;
  made.match_bits = match_bits;
  made.words = {length};
  return made;
}

PingData PingData::parse(ByteView bytes) {
  const auto start = take<PingStart>(bytes);
  if (start.magic != ping_magic)
    throw ProtocolError("its ping data has the magic {:#x}", start.magic);
  PingData data{start.features};
  for (uint32_t index = 0; index < start.count && bytes.size() >= sizeof(PingEntry); ++index) {
    const auto entry = take<PingEntry>(bytes);
    if (entry.nid.driver() == Driver::lo) {
      data.sequence = entry.status;
    } else {
      data.interfaces.push_back(
          {entry.nid, entry.status == status_up || (start.features & has_statuses) == 0});
    }
  }
  return data;
}

std::vector<std::byte> PingData::emit() const {
  std::vector<std::byte> bytes;
  append(bytes, view_of(PingStart{ping_magic, features, kernel_pid,
                                  static_cast<uint32_t>(1 + interfaces.size())}));
  append(bytes, view_of(PingEntry{Nid::of(Driver::lo, 0, 0), sequence}));
  for (const auto& [nid, is_up] : interfaces)
    append(bytes, view_of(PingEntry{nid, is_up ? status_up : status_down}));
  return bytes;
}

}  // namespace farwire::lnet
