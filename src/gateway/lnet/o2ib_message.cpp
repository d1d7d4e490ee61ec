#include "gateway/lnet/o2ib_message.hpp"

namespace farwire::lnet::o2ib {
namespace {

constexpr uint32_t magic = 0x0be91b91;
constexpr uint16_t version = 0x12;

struct Prefix {
  uint32_t magic;
  uint16_t version;
  Kind kind;
  uint8_t credits;
  uint32_t length, checksum;
  Incarnation sender, receiver;
};

struct RejectionData {
  uint32_t magic;
  uint16_t version;
  Rejection::Why why;
  uint8_t padding;
  uint64_t stamp;
  Terms terms;
};

// Its own field counts as 0.
uint32_t checksum_of(ByteView bytes) {
  uint32_t sum = 0;
  for (size_t index = 0; index < bytes.size(); ++index) {
    const bool is_its_field = index / sizeof sum == offsetof(Prefix, checksum) / sizeof sum;
    sum = std::rotl(sum, 1) + (is_its_field ? 0 : static_cast<int8_t>(bytes[index]));
  }
  return sum == 0 ? 1 : sum;
}

// Calls `field` for each fixed field of the body, in order. Says whether a descriptor follows.
template <class Subject, class Field>
bool for_each_field(Subject& message, Field field) {
  switch (message.kind) {
    case Kind::connect_request:
    case Kind::connect_reply: field(message.terms); return false;
    case Kind::noop: return false;
    case Kind::immediate: field(message.header); return false;
    case Kind::put_request:
    case Kind::get_request:
      field(message.header);
      field(message.cookie);
      return message.kind == Kind::get_request;
    case Kind::put_grant:
      field(message.cookie);
      field(message.sink_cookie);
      return true;
    case Kind::put_refusal:
    case Kind::put_done:
    case Kind::get_done:
      field(message.cookie);
      field(message.status);
      return false;
  }
  throw ProtocolError("a message has the kind {:#x}", static_cast<unsigned>(message.kind));
}

}  // namespace

Message Message::parse(ByteView bytes) {
  ByteView body = bytes;
  const auto prefix = take<Prefix>(body);
  if (prefix.magic != magic) throw ProtocolError("it does not speak o2iblnd, or is big-endian");
  if (prefix.version != version)
    throw ProtocolError("it speaks version {:#x} of o2iblnd, not {:#x}", prefix.version, version);
  if (prefix.length < sizeof prefix || prefix.length > bytes.size()) {
    throw ProtocolError("a message of {} bytes claims to have {}", bytes.size(), prefix.length);
  }
  if (prefix.checksum != 0 && prefix.checksum != checksum_of(bytes.first(prefix.length)))
    throw ProtocolError("a checksum is wrong");
  body = body.first(prefix.length - sizeof prefix);

  Message message{prefix.kind, prefix.credits, prefix.sender, prefix.receiver};
  if (for_each_field(message, [&]<class T>(T& field) { field = take<T>(body); })) {
    message.key = take<uint32_t>(body);
    const auto count = take<uint32_t>(body);
    if (count == 0 || count > most_fragments)
      throw ProtocolError("a descriptor has {} fragments", count);
    while (message.fragments.size() < count) {
      const auto length = take<uint32_t>(body);
      message.fragments.push_back({take<uint64_t>(body), length});
    }
  }
  if (message.kind != Kind::immediate) return message;
  if (message.header.payload_length > body.size()) throw ProtocolError("a payload is cut short");
  message.payload = body.first(message.header.payload_length);
  return message;
}

std::vector<std::byte> Message::emit() const {
  std::vector<std::byte> bytes(sizeof(Prefix));
  const auto add = [&](const auto& field) { append(bytes, view_of(field)); };
  if (for_each_field(*this, add)) {
    add(key);
    add(static_cast<uint32_t>(fragments.size()));
    for (const Fragment& fragment : fragments) {
      add(fragment.length);
      add(fragment.address);
    }
  }
  append(bytes, payload);
  const Prefix prefix{magic, version, kind,    credits, static_cast<uint32_t>(bytes.size()),
                      0,     sender,  receiver};
  std::memcpy(bytes.data(), &prefix, sizeof prefix);
  return bytes;
}

std::optional<Rejection> Rejection::parse(ByteView bytes) {
  if (bytes.size() < sizeof(RejectionData)) return std::nullopt;
  const auto data = take<RejectionData>(bytes);
  return data.magic == magic ? std::optional(Rejection{data.why, data.stamp, data.terms})
                             : std::nullopt;
}

std::vector<std::byte> Rejection::emit() const {
  std::vector<std::byte> bytes;
  append(bytes, view_of(RejectionData{magic, version, why, 0, stamp, terms}));
  return bytes;
}

std::string Rejection::text() const {
  switch (why) {
    case Why::race: return "it is calling us";
    case Why::no_resources: return "it lacks the resources";
    case Why::fatal: return "it has another NID, or wants a port below 1024";
    case Why::version: return "it speaks another version";
    case Why::stale: return "it still had connections from before our start";
    case Why::fragments: return fmt::format("it wants {} fragments", terms.fragments);
    case Why::depth: return fmt::format("it wants a depth of {}", terms.depth);
  }
  return "it is not ready";
}

}  // namespace farwire::lnet::o2ib
