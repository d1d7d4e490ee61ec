#pragma once

#include <utility>

#include "gateway/lnet/intake.hpp"

namespace farwire::lnet {

// One TCP connection of socklnd, version 3, with no I/O. A ProtocolError ends it.
class SockSession {
 public:
  // What the connection is for, as this end sees it. Nodes keep one of each.
  enum class Kind : uint32_t { any, control, bulk_in, bulk_out };

  // `expected` is the NID that the other end's address allows. With a `kind`, this end has called.
  SockSession(Incarnation ours, Nid expected, std::optional<Kind> kind, Intake& intake,
              Instant now);

  // Once it has said hello.
  const std::optional<Incarnation>& peer() const { return peer_; }
  Kind kind() const { return kind_; }

  // Where the next bytes go. Empty while a message waits for room.
  std::span<std::byte> room();
  void on_received(size_t size, Instant now);
  bool is_waiting() const { return stage_ == Stage::waiting; }
  void retry(Instant now);

  bool can_send() const { return peer_ && !outgoing_; }
  void send(Packet packet, Instant now);
  std::array<ByteView, 2> output() const;
  void on_sent(size_t size, Instant now);
  // What the peer cannot have had whole.
  std::optional<Packet> take_unsent() { return std::exchange(outgoing_, std::nullopt); }

  void check_time(Instant now) const;

 private:
  enum class Stage : uint8_t { request, hello, frame, header, waiting, payload, discarding };

  void expect(Stage stage, size_t size);
  void take_part(Instant now);
  void take_hello(ByteView bytes);
  void say_hello();
  void end_message();
  void add_acknowledgements();

  Incarnation ours_;
  Nid expected_;
  std::optional<Incarnation> peer_;
  bool is_caller_;
  Kind kind_;
  Intake& intake_;

  Stage stage_{};
  size_t wanted_ = 0, received_ = 0;
  std::array<std::byte, 4096> part_;
  Packet incoming_;
  uint64_t cookie_ = 0;
  Instant last_input_;

  std::vector<std::byte> head_;  // It goes before the payload of `outgoing_`.
  std::optional<Packet> outgoing_;
  size_t sent_ = 0;
  std::vector<uint64_t> cookies_;  // Still to be acknowledged.
  Instant last_output_;
};

}  // namespace farwire::lnet
