#include "gateway/lnet/sock_session.hpp"

#include <algorithm>

namespace farwire::lnet {
namespace {

using Kind = SockSession::Kind;

constexpr uint32_t request_magic = 0xacce7100, hello_magic = 0x45726963, hello_version = 3;
constexpr uint32_t frame_of_nothing = 0xc0, frame_of_a_message = 0xc1;
constexpr Duration time_for_a_hello = 10s;
constexpr size_t most_unacknowledged = 4096;

struct CallRequest {
  uint32_t magic, version;
  Nid called;
};
struct Hello {
  uint32_t magic, version;
  Nid sender, receiver;
  uint32_t sender_pid, receiver_pid;
  uint64_t sender_stamp, receiver_stamp;
  Kind kind;
  uint32_t addresses;
};
struct Frame {
  uint32_t type, checksum;
  uint64_t cookie, acknowledged;
};

Kind opposite(Kind kind) {
  if (kind == Kind::bulk_in) return Kind::bulk_out;
  return kind == Kind::bulk_out ? Kind::bulk_in : kind;
}

}  // namespace

SockSession::SockSession(Incarnation ours, Nid expected, std::optional<Kind> kind, Intake& intake,
                         Instant now)
    : ours_(ours),
      expected_(expected),
      is_caller_(kind.has_value()),
      kind_(kind.value_or(Kind::any)),
      intake_(intake),
      last_input_(now),
      last_output_(now) {
  if (!is_caller_) {
    expect(Stage::request, sizeof(CallRequest));
    return;
  }
  append(head_, view_of(CallRequest{request_magic, 1, expected}));
  say_hello();
  expect(Stage::hello, sizeof(Hello));
}

void SockSession::check_time(Instant now) const {
  if (!peer_ && now - last_output_ > time_for_a_hello)
    throw ProtocolError("it has not said hello in time");
  const bool is_between_messages = (stage_ == Stage::frame && received_ == 0) || is_waiting();
  if (!is_between_messages && now - last_input_ > peers_patience)
    throw ProtocolError("it has stopped in the middle of a message");
  if (!head_.empty() && now - last_output_ > peers_patience)
    throw ProtocolError("it has stopped reading");
}

// Input

void SockSession::expect(Stage stage, size_t size) {
  stage_ = stage;
  wanted_ = size;
  received_ = 0;
}

std::span<std::byte> SockSession::room() {
  if (stage_ == Stage::payload) return incoming_.payload.bytes().subspan(received_);
  if (stage_ == Stage::discarding)
    return std::span(part_).first(std::min(part_.size(), wanted_ - received_));
  return std::span(part_).subspan(received_, wanted_ - received_);
}

void SockSession::on_received(size_t size, Instant now) {
  last_input_ = now;
  if ((received_ += size) == wanted_) take_part(now);
}

void SockSession::take_part(Instant now) {
  ByteView bytes = part_;
  switch (stage_) {
    case Stage::request: {
      const auto request = take<CallRequest>(bytes);
      if (request.magic != request_magic)
        throw ProtocolError("it does not speak LNet, or is big-endian");
      if (request.version != 1)
        throw ProtocolError("its request has version {}; only NIDs of IPv4 are served",
                            request.version);
      if (request.called != ours_.nid)
        throw ProtocolError("it has called {}", request.called.text());
      return expect(Stage::hello, sizeof(Hello));
    }
    case Stage::hello: return take_hello(bytes);
    case Stage::frame: {
      const auto frame = take<Frame>(bytes);
      if (frame.type == frame_of_nothing) return expect(Stage::frame, sizeof frame);
      if (frame.type != frame_of_a_message)
        throw ProtocolError("a frame has the type {:#x}", frame.type);
      cookie_ = frame.cookie;
      return expect(Stage::header, sizeof(Header));
    }
    case Stage::header:
      incoming_ = {take<Header>(bytes), {}, now};
      incoming_.header.check();
      expect(Stage::waiting, 0);
      return retry(now);
    default: return end_message();
  }
}

void SockSession::say_hello() {
  append(head_, view_of(Hello{hello_magic, hello_version, ours_.nid, expected_, kernel_pid, 0,
                              ours_.stamp, 0, kind_}));
}

// Two nodes that call each other at once may disagree on who wins, so we never turn a caller down.
void SockSession::take_hello(ByteView bytes) {
  const auto hello = take<Hello>(bytes);
  if (hello.magic != hello_magic)
    throw ProtocolError("it does not speak socklnd, or is big-endian");
  if (hello.version != hello_version)
    throw ProtocolError("it speaks version {} of socklnd, not 3", hello.version);
  if (hello.sender != expected_) throw ProtocolError("it calls itself {}", hello.sender.text());
  if (hello.receiver != ours_.nid) throw ProtocolError("it takes us for {}", hello.receiver.text());
  if (is_caller_ && hello.kind == Kind{UINT32_MAX})
    throw ProtocolError("it is calling us, or has been connected already");
  if (hello.kind > Kind::bulk_out || hello.addresses != 0 ||
      (is_caller_ && hello.kind != opposite(kind_))) {
    throw ProtocolError("its hello is malformed");
  }
  peer_ = {hello.sender, hello.sender_stamp};
  kind_ = opposite(hello.kind);
  if (!is_caller_) say_hello();
  expect(Stage::frame, sizeof(Frame));
}

void SockSession::retry(Instant now) {
  if (!is_waiting()) return;
  auto [verdict, buffer] = intake_.admit(peer_->nid, incoming_.header, incoming_.arrival, now);
  if (verdict == decltype(verdict)::wait) return;
  last_input_ = now;
  incoming_.payload = std::move(buffer);
  expect(verdict == decltype(verdict)::take ? Stage::payload : Stage::discarding,
         incoming_.header.payload_length);
  if (wanted_ == 0) end_message();
}

// The sender keeps its pages until we acknowledge their cookie.
void SockSession::end_message() {
  const bool is_taken = stage_ == Stage::payload;
  expect(Stage::frame, sizeof(Frame));
  if (cookie_ != 0) cookies_.push_back(cookie_);
  if (cookies_.size() > most_unacknowledged) throw ProtocolError("it sends, and does not read");
  if (head_.empty()) {
    last_output_ = last_input_;
    add_acknowledgements();
  }
  if (!is_taken) return;
  incoming_.payload.note_filled();
  intake_.take(peer_->nid, std::exchange(incoming_, {}));
}

// Output

void SockSession::add_acknowledgements() {
  for (const uint64_t cookie : std::exchange(cookies_, {}))
    append(head_, view_of(Frame{frame_of_nothing, 0, 0, cookie}));
}

void SockSession::send(Packet packet, Instant now) {
  if (head_.empty()) last_output_ = now;
  append(head_, view_of(Frame{frame_of_a_message}));
  append(head_, view_of(packet.header));
  outgoing_ = std::move(packet);
}

std::array<ByteView, 2> SockSession::output() const {
  const size_t of_head = std::min(sent_, head_.size());
  return {ByteView(head_).subspan(of_head),
          outgoing_ ? outgoing_->payload.bytes().subspan(sent_ - of_head) : ByteView()};
}

void SockSession::on_sent(size_t size, Instant now) {
  last_output_ = now;
  sent_ += size;
  if (sent_ != head_.size() + (outgoing_ ? outgoing_->header.payload_length : 0)) return;
  head_.clear();
  outgoing_.reset();
  sent_ = 0;
  add_acknowledgements();
}

}  // namespace farwire::lnet
