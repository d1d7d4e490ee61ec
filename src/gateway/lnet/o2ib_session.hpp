#pragma once

#include <deque>

#include "gateway/lnet/intake.hpp"
#include "gateway/lnet/o2ib_message.hpp"

namespace farwire::lnet::o2ib {

// One established connection of o2iblnd, with no I/O. A ProtocolError ends it.
class Session {
 public:
  struct Place {
    uint64_t address;
    uint32_t key;
  };

  // Sends and Writes take effect in order.
  class Queue {
   public:
    virtual ~Queue() = default;
    virtual void send(std::vector<std::byte> message) = 0;
    // Memory stays in use until withdraw() names its cookie.
    virtual Place expose(uint64_t cookie, std::span<std::byte> sink) = 0;
    // Fills the fragments, which are not empty, from the start of `source`. on_written() follows.
    virtual void write(uint64_t cookie, std::span<std::byte> source, uint32_t key,
                       std::span<const Fragment> fragments) = 0;
    virtual void withdraw(uint64_t cookie) = 0;
  };

  static size_t receives_for(uint16_t depth) { return size_t{2} * depth + 2; }

  Session(Incarnation ours, Incarnation peer, uint16_t depth, Queue& queue, Intake& intake,
          Instant now)
      : ours_(ours),
        peer_(peer),
        depth_(depth),
        credits_(depth),
        queue_(queue),
        intake_(intake),
        last_sent_(now) {}

  const Incarnation& peer() const { return peer_; }

  void on_message(ByteView bytes, Instant now);
  void on_written(uint64_t cookie, Instant now);
  bool is_waiting() const { return !waiting_.empty(); }
  void retry(Instant now);

  bool can_send(bool is_large) const {
    return credits_ != 0 && !(is_large && offers_.size() >= depth_);
  }
  void send(Packet packet, Instant now);
  // What the peer has not begun to take.
  std::vector<Packet> take_unsent();

  void check_time(Instant now);

 private:
  struct Request {
    Header header;
    std::optional<uint64_t> cookie;  // Empty if the payload has come with it.
    std::vector<std::byte> payload;
    Instant arrival;
  };
  struct Transfer {
    Packet packet;
    Instant start;
    std::vector<std::byte> answer{};  // To a GET, in place of the packet.
  };
  using Transfers = std::map<uint64_t, Transfer>;

  static Transfer finish(Transfers& transfers, uint64_t cookie);
  void use_peers_credit();
  bool admit(Request& request, Instant now);
  void answer_get(const Message& request, Instant now);
  uint32_t write(uint64_t cookie, Transfer transfer, const Message& to);
  void post(Message message, Instant now);
  void return_credits(Instant now);

  Incarnation ours_, peer_;
  unsigned depth_;
  unsigned credits_;
  unsigned peers_in_use_ = 0;  // Of its credits, including those that we owe.
  unsigned owed_ = 0;
  Queue& queue_;
  Intake& intake_;
  uint64_t next_cookie_ = 1;
  std::deque<Request> waiting_;
  Transfers sinks_, offers_, writes_;
  Instant last_sent_;
};

}  // namespace farwire::lnet::o2ib
