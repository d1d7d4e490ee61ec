#include <algorithm>
#include <cstring>

#include "api/link/packing.hpp"

namespace farwire::detail {
namespace {

constexpr size_t largest_piece = slot_size - sizeof(Header);
// The last credit is kept for giving credits back, or both sides could run out.
constexpr uint32_t reserved_credits = 1;

inline Message message_of(std::span<const std::byte> bytes, size_t size) {
  Message message(size);
  copy_bytes(message.data(), bytes);
  return message;
}

}  // namespace

void Messenger::attach(ibv_qp* qp, uint32_t name, Staging slots) {
  qp_ = qp;
  name_ = name;
  slots_ = slots;
  windows_ = {};
  received_ = receives_posted_ = 0;
  post_receives();
  credits_ = receive_slots;
  credits_owed_ = 0;
}

void Messenger::detach() {
  outbox_.clear();
  partial_header_.reset();
  partial_ = {};
}

void Messenger::post_receives() {
  for (; receives_posted_ != received_ + receive_slots; ++receives_posted_, ++credits_owed_) {
    const uint32_t slot = receives_posted_ % receive_slots;
    ibv_sge segment{reinterpret_cast<uintptr_t>(slots_.data + slot * slot_size), slot_size,
                    slots_.key};
    ibv_recv_wr request{.wr_id = Link::receive_bit | uint64_t{name_} << 32 | slot,
                        .sg_list = &segment,
                        .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    if (const int error = ibv_post_recv(qp_, &request, &refused)) {
      return link_.abort(Errc::peer_lost,
                         fmt::format("cannot post a receive: {}", errno_text(error)));
    }
  }
}

// Sending

inline bool Messenger::may_send(size_t size) const {
  return link_.is_open() && credits_ > reserved_credits &&
         link_.queue().has_room(1, sizeof(Header) + std::min(size, largest_piece));
}

void Messenger::send_piece(Header header, std::span<const std::byte> piece, bool is_urgent) {
  header.credits = static_cast<uint8_t>(std::exchange(credits_owed_, 0));
  // A peer whose program is not polling must be woken to give credits back.
  unsigned flags = --credits_ <= reserved_credits || is_urgent ? IBV_SEND_SOLICITED : 0;
  const size_t size = sizeof header + piece.size();
  std::array<std::byte, SendQueue::largest_inline> small;
  Staging staging{small.data(), 0};
  if (size <= link_.queue().inline_size()) {
    flags |= IBV_SEND_INLINE;
  } else {
    staging = link_.queue().stage(size);
  }
  std::memcpy(staging.data, &header, sizeof header);
  copy_bytes(staging.data + sizeof header, piece);
  link_.queue().add(IBV_WR_SEND, staging.data, size, staging.key, flags);
  if ((flags & IBV_SEND_INLINE) != 0) link_.ring();
}

inline bool Messenger::send_at_once(const Header& header, std::span<const std::byte> data,
                                    bool is_urgent) {
  if (data.size() > largest_piece || !outbox_.empty() || !may_send(data.size())) return false;
  send_piece(header, data, is_urgent);
  link_.ring();
  // Now, while the answer is on its way, this delays nobody.
  if (link_.is_open()) post_receives();
  return true;
}

void Messenger::send_waiting() {
  if (!link_.is_open()) return;
  post_receives();
  while (!outbox_.empty()) {
    Outgoing& next = outbox_.front();
    const std::span<const std::byte> data = next.owned.empty() ? next.borrowed : Bytes(next.owned);
    const auto piece = data.subspan(next.sent, std::min(data.size() - next.sent, largest_piece));
    if (!may_send(piece.size())) break;
    const bool is_last = next.sent + piece.size() == data.size();
    send_piece(next.sent == 0 ? next.header : Header{.kind = Kind::more}, piece,
               next.is_urgent && is_last);
    next.sent += piece.size();
    if (is_last) {
      outbox_.pop_front();
      ++outbox_done_;
    }
  }
  if (credits_owed_ >= receive_slots / 2 && link_.is_open()) {
    if (credits_ != 0 && link_.queue().has_room(1, sizeof(Header))) {
      send_piece({.kind = Kind::credits}, {}, false);
    } else {
      link_.hub().leave_unfinished();
    }
  }
  link_.ring();
}

void Messenger::tell(Header header, Bytes data, bool is_urgent) {
  header.size = data.size();
  if (!link_.is_open()) return;
  if (const auto index = static_cast<size_t>(header.kind); index < windowed_kinds) {
    windows_[index].unread_there += data.size() + cost_of_a_message;
  }
  if (send_at_once(header, data, is_urgent)) return;
  outbox_.push_back({header, {}, message_of(data, data.size()), is_urgent});
  send_waiting();
  if (!outbox_.empty()) link_.hub().leave_unfinished();
}

bool Messenger::send_while_open(Header header, std::span<const std::byte> data, bool is_urgent) {
  header.size = data.size();
  if (send_at_once(header, data, is_urgent)) return true;
  if (!link_.is_open()) return false;
  outbox_.push_back({.header = header, .borrowed = data, .is_urgent = is_urgent});
  const uint64_t done = outbox_done_ + outbox_.size();
  send_waiting();
  link_.hub().wait([&] { return outbox_done_ >= done || link_.has_ended(); });
  return outbox_done_ >= done;
}

inline void Messenger::await_window(Kind kind, size_t size, Instant deadline, Serving serving) {
  check_size(size);
  const uint64_t& unread = windows_[static_cast<size_t>(kind)].unread_there;
  // A message that has begun is sent whole, so one with a deadline also waits to begin.
  const auto may_begin = [&] {
    return unread < window_size && (deadline == never || (outbox_.empty() && may_send(size)));
  };
  if (!link_.hub().wait([&] { return may_begin() || link_.has_ended(); }, deadline, serving)) {
    fail(Errc::timed_out, "the peer at {} has not taken what was sent before; nothing was sent",
         link_.peer_address().text());
  }
  link_.require_open();
}

void Messenger::send_copy(Kind kind, std::span<const std::byte> data, Instant deadline) {
  await_window(kind, data.size(), deadline, Serving::yes);
  tell({.kind = kind}, data);
  link_.hub().wait([&] { return outbox_.empty(); }, deadline);
}

void Messenger::send(Header header, std::span<const std::byte> data, Instant deadline,
                     Serving serving) {
  await_window(header.kind, data.size(), deadline, serving);
  windows_[static_cast<size_t>(header.kind)].unread_there += data.size() + cost_of_a_message;
  if (header.tag != 0) link_.replies().note_asked(header.tag);
  if (!send_while_open(header, data)) link_.require_open();
}

void Messenger::send_request(HandlerId id, uint32_t tag, std::span<const std::byte> data,
                             Instant deadline) {
  if (const Epoch epoch = link_.hub().handlers().epoch(); epoch != told_epoch_) [[unlikely]] {
    tell({.kind = Kind::epoch}, told_epoch_ = epoch);
  }
  send({.kind = Kind::request, .handler = id, .tag = tag}, data, deadline, Serving::yes);
  has_sent_requests_ = true;
}

void Messenger::check_size(size_t size) const {
  const size_t most = size_t{1} << (link_.peer_hello().message_bits % 64);
  if (size > most) [[unlikely]] {
    fail(Errc::invalid_argument,
         "the peer at {} takes messages of up to {} bytes, not {}; raise its Options::max_message",
         link_.peer_address().text(), most, size);
  }
}

// Receiving

void Messenger::on_receive(uint32_t slot, uint32_t length) {
  ++received_;
  const std::byte* start = slots_.data + slot * slot_size;
  Header header;
  std::memcpy(&header, start, sizeof header);
  const std::span piece(start + sizeof header,
                        std::max<size_t>(length, sizeof header) - sizeof header);
  credits_ += header.credits;
  if (header.kind == Kind::credits && credits_ <= receive_slots) return;

  const bool continues = header.kind == Kind::more;
  if (length < sizeof header || credits_ > receive_slots ||
      continues != partial_header_.has_value() ||
      piece.size() > (continues ? partial_.size() - partial_size_ : header.size)) [[unlikely]] {
    return link_.abort(Errc::protocol, "the peer sent a malformed message");
  }
  if (continues) {
    std::ranges::copy(piece, partial_.data() + partial_size_);
    partial_size_ += piece.size();
    if (partial_size_ != partial_.size()) return;
    return on_message(*std::exchange(partial_header_, std::nullopt), std::exchange(partial_, {}));
  }
  if (piece.size() == header.size) [[likely]] {
    return on_message(header, message_of(piece, piece.size()));
  }
  if (header.size > size_t{1} << message_bits_for(link_.hub().options().max_message)) {
    return link_.abort(
        Errc::protocol,
        fmt::format("the peer began a message of {} bytes, past Options::max_message",
                    header.size));
  }
  try {
    partial_ = message_of(piece, header.size);
  } catch (const std::bad_alloc&) {
    return link_.abort(Errc::system,
                       fmt::format("no memory for a message of {} bytes", header.size));
  }
  partial_header_ = header;
  partial_size_ = piece.size();
}

[[gnu::always_inline]] inline void Messenger::on_message(const Header& header, Message&& message) {
  const auto index = static_cast<size_t>(header.kind);
  if (index < windowed_kinds) {
    uint64_t& unread = windows_[index].unread_here;
    // A group's report of a failure does not wait for the window, hence the one to spare.
    if (unread >= window_size && std::exchange(windows_[index].was_overrun, true)) {
      return link_.abort(Errc::protocol, "the peer ignores flow control");
    }
    unread += message.size() + cost_of_a_message;
    if (header.kind == Kind::request) {
      return link_.hub().handlers().queue(
          {&link_, header.handler, header.tag, peers_epoch_, std::move(message)});
    }
    inboxes_[index].push_back(std::move(message));
    if (header.kind != Kind::collective) link_.hub().count_waiting(1);
  } else if (header.kind == Kind::reply || header.kind == Kind::failure) {
    link_.replies().on_reply(header.tag, header.kind == Kind::failure, std::move(message));
  } else {
    try {
      on_own_message(header, message);
    } catch (const Error& error) {
      link_.abort(error.code(), error.what());
    }
  }
}

void Messenger::on_own_message(const Header& header, const Message& message) {
  // Each thread of the peer waits for one answer at a time, and its library takes them all.
  constexpr size_t most_answers = 4096;
  if ((header.kind == Kind::atomic || header.kind == Kind::job) && outbox_.size() > most_answers) {
    fail(Errc::protocol, "the peer ignores flow control");
  }
  switch (header.kind) {
    case Kind::atomic:
      return tell({.kind = Kind::reply, .tag = header.tag},
                  do_atomic(link_.device(), message.as<Atomic>()));
    case Kind::job:
      return tell({.kind = header.tag != 0 ? Kind::reply : Kind::done, .tag = header.tag},
                  do_job(link_.device(), Bytes(message)));
    case Kind::done: return link_.transfers().on_job_done();
    case Kind::epoch: peers_epoch_ = message.as<Epoch>(); return;
    case Kind::marker: return link_.hub().handlers().queue({&link_, std::nullopt, header.tag});
    case Kind::control: return link_.hub().observer().on_control(link_, message);
    case Kind::consumed: {
      const auto consumed = message.as<Consumed>();
      if (consumed.kind >= windowed_kinds || consumed.cost > windows_[consumed.kind].unread_there) {
        break;
      }
      windows_[consumed.kind].unread_there -= consumed.cost;
      return;
    }
    case Kind::ready: return link_.on_ready();
    case Kind::goodbye: return link_.abort(Errc::closed, "it was closed by the peer");
    default: break;
  }
  fail(Errc::protocol, "the peer sent a malformed message");
}

Message Messenger::take(Kind kind) {
  auto& inbox = inboxes_[static_cast<size_t>(kind)];
  Message message = std::move(inbox.front());
  inbox.pop_front();
  if (kind != Kind::collective) link_.hub().count_waiting(-1);
  consume(kind, message.size());
  return message;
}

void Messenger::consume(Kind kind, size_t size) {
  Window& window = windows_[static_cast<size_t>(kind)];
  window.to_give_back += size + cost_of_a_message;
  if (window.to_give_back < window_size / 4) [[likely]] {
    return;
  }
  window.unread_here -= window.to_give_back;
  tell({.kind = Kind::consumed},
       Consumed{static_cast<uint64_t>(kind), std::exchange(window.to_give_back, 0)});
}

}  // namespace farwire::detail
