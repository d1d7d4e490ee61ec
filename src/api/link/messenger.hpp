#pragma once

#include <array>
#include <deque>
#include <optional>

#include "api/hub/handlers.hpp"
#include "api/link/protocol.hpp"
#include "api/link/send_queue.hpp"

namespace farwire::detail {

// The messages of a link. Credits keep a Send from arriving before its receive. Every arrival is
// copied out at once, so credits never wait for the program; the windows bound what does.
class Messenger {
 public:
  explicit Messenger(Link& link) : link_(link) {}

  // Waits for the kind's window, up to the deadline, and then until `data` may be changed.
  void send(Header header, std::span<const std::byte> data, Instant deadline,
            Serving serving = Serving::no);
  // The same, but what has not left by the deadline goes later.
  void send_copy(Kind kind, std::span<const std::byte> data, Instant deadline);
  // As send(), for an active message.
  void send_request(HandlerId id, uint32_t tag, std::span<const std::byte> data, Instant deadline);
  // As send(), for a kind with no window. False if the link ended first.
  bool send_while_open(Header header, std::span<const std::byte> data, bool is_urgent = false);
  // Never waits, and does nothing unless the link is open.
  void tell(Header header, Bytes data = {}, bool is_urgent = false);
  // Throws unless the peer takes a message of that size.
  void check_size(size_t size) const;
  // Whether there have been active messages since it was last asked.
  bool has_sent_requests() { return std::exchange(has_sent_requests_, false); }

  bool has(Kind kind) const { return !inboxes_[static_cast<size_t>(kind)].empty(); }
  const Message& peek(Kind kind) const { return inboxes_[static_cast<size_t>(kind)].front(); }
  Message take(Kind kind);
  // Gives a message's part of the window back.
  void consume(Kind kind, size_t size);

  // For the link.

  // Posts the receives. `name` goes into the upper half of each wr_id.
  void attach(ibv_qp* qp, uint32_t name, Staging slots);
  void detach();
  void on_receive(uint32_t slot, uint32_t length);
  bool is_backed_up() const { return !outbox_.empty(); }
  bool is_behind() const {
    return is_backed_up() ||
           received_ + receive_slots - receives_posted_ + credits_owed_ >= receive_slots / 2;
  }
  void send_waiting();

 private:
  struct Outgoing {
    Header header;
    std::span<const std::byte> borrowed;
    Message owned;
    bool is_urgent = false;
    size_t sent = 0;
  };
  // Of one kind of message, in both directions.
  struct Window {
    uint64_t unread_there = 0;
    uint64_t unread_here = 0;  // As far as the peer knows.
    uint64_t to_give_back = 0;
    bool was_overrun = false;
  };

  void on_message(const Header& header, Message&& message);
  void on_own_message(const Header& header, const Message& message);
  void await_window(Kind kind, size_t size, Instant deadline, Serving serving);
  bool may_send(size_t size) const;
  void send_piece(Header header, std::span<const std::byte> piece, bool is_urgent);
  bool send_at_once(const Header& header, std::span<const std::byte> data, bool is_urgent);
  void post_receives();

  Link& link_;
  ibv_qp* qp_ = nullptr;
  uint32_t name_ = 0;
  Staging slots_{};
  uint32_t credits_ = 0;       // Receives that the peer is known to have posted.
  uint32_t credits_owed_ = 0;  // Receives that we have posted, and not told it of.
  uint32_t received_ = 0, receives_posted_ = 0;
  std::deque<Outgoing> outbox_;
  uint64_t outbox_done_ = 0;
  std::optional<Header> partial_header_;
  Message partial_;
  size_t partial_size_ = 0;
  std::array<Window, windowed_kinds> windows_;
  std::array<std::deque<Message>, windowed_kinds - 1> inboxes_;  // Requests wait in the hub.
  Epoch told_epoch_ = 0, peers_epoch_ = 0;
  bool has_sent_requests_ = false;
};

}  // namespace farwire::detail
