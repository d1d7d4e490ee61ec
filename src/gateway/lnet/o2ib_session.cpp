#include "gateway/lnet/o2ib_session.hpp"

#include <algorithm>
#include <cerrno>
#include <tuple>
#include <utility>

namespace farwire::lnet::o2ib {
namespace {

using Verdict = Intake::Admission::Verdict;

// Nothing else would show that an idle peer has gone.
constexpr Duration silence_before_a_noop = 100s;

}  // namespace

Session::Transfer Session::finish(Transfers& transfers, uint64_t cookie) {
  auto found = transfers.extract(cookie);
  if (!found) throw ProtocolError("a message has the cookie {:#x}, which no transfer has", cookie);
  return std::move(found.mapped());
}

void Session::check_time(Instant now) {
  for (const Transfers* transfers : {&sinks_, &offers_, &writes_}) {
    const auto is_late = [&](const auto& entry) {
      return now - entry.second.start > peers_patience;
    };
    if (std::ranges::any_of(*transfers, is_late))
      throw ProtocolError("it has not finished a transfer in time");
  }
  if (now - last_sent_ > silence_before_a_noop) post({Kind::noop}, now);
}

// Credits

void Session::post(Message message, Instant now) {
  message.sender = ours_;
  message.receiver = peer_;
  message.credits = static_cast<uint8_t>(owed_);
  peers_in_use_ -= std::exchange(owed_, 0);
  last_sent_ = now;
  queue_.send(message.emit());
}

void Session::use_peers_credit() {
  if (++peers_in_use_ > depth_) throw ProtocolError("it has sent a message without a credit");
}

// Also when the peer has none left, since its other requests may wait for long.
void Session::return_credits(Instant now) {
  if (owed_ != 0 && (2 * owed_ >= depth_ || peers_in_use_ == depth_)) post({Kind::noop}, now);
}

// Input

void Session::on_message(ByteView bytes, Instant now) {
  const Message message = Message::parse(bytes);
  if (std::tie(message.sender.nid, message.sender.stamp, message.receiver.nid,
               message.receiver.stamp) !=
      std::tie(peer_.nid, peer_.stamp, ours_.nid, ours_.stamp)) {
    throw ProtocolError("a message has other NIDs or stamps than its connection");
  }
  if ((credits_ += message.credits) > depth_)
    throw ProtocolError("it has returned more credits than it had");

  switch (message.kind) {
    case Kind::noop: break;
    case Kind::immediate:
    case Kind::put_request: {
      use_peers_credit();
      message.header.check();
      const bool is_inline = message.kind == Kind::immediate;
      if (!is_inline && message.header.payload_length == 0)
        throw ProtocolError("a PUT_REQ has no payload");
      Request request{message.header,
                      is_inline ? std::nullopt : std::optional(message.cookie),
                      {message.payload.begin(), message.payload.end()},
                      now};
      if (!admit(request, now)) waiting_.push_back(std::move(request));
      break;
    }
    case Kind::put_done: {
      queue_.withdraw(sinks_.contains(message.cookie) ? message.cookie : 0);
      Packet packet = finish(sinks_, message.cookie).packet;
      ++owed_;
      // The rest of the buffer would hold what was sent to others.
      if (std::cmp_not_equal(message.status, packet.header.payload_length)) break;
      packet.payload.note_filled();
      intake_.take(peer_.nid, std::move(packet));
      break;
    }
    case Kind::put_grant: {
      const uint32_t written = write(message.cookie, finish(offers_, message.cookie), message);
      post({.kind = Kind::put_done,
            .cookie = message.sink_cookie,
            .status = static_cast<int32_t>(written)},
           now);
      break;
    }
    case Kind::put_refusal: finish(offers_, message.cookie); break;
    case Kind::get_request: answer_get(message, now); break;
    default:
      throw ProtocolError("a message of the kind {:#x} has come unasked",
                          static_cast<unsigned>(message.kind));
  }
  return_credits(now);
}

// False if it has to wait. The credit of a transfer is owed only at its end.
bool Session::admit(Request& request, Instant now) {
  auto [verdict, buffer] = intake_.admit(peer_.nid, request.header, request.arrival, now);
  if (verdict == Verdict::wait) return false;
  Packet packet{request.header, std::move(buffer), request.arrival};
  if (verdict == Verdict::take && request.cookie) {
    const uint64_t cookie = next_cookie_++;
    const auto sink = packet.payload.bytes();
    sinks_.emplace(cookie, Transfer{std::move(packet), now});
    const Place place = queue_.expose(cookie, sink);
    post({.kind = Kind::put_grant,
          .cookie = *request.cookie,
          .sink_cookie = cookie,
          .key = place.key,
          .fragments = {{place.address, request.header.payload_length}}},
         now);
    return true;
  }
  ++owed_;
  if (request.cookie) post({.kind = Kind::put_refusal, .cookie = *request.cookie}, now);
  if (verdict == Verdict::take) {
    std::copy_n(request.payload.data(), request.payload.size(), packet.payload.bytes().data());
    packet.payload.note_filled();
    intake_.take(peer_.nid, std::move(packet));
  }
  return true;
}

// One that waits for its own destination holds up no other.
void Session::retry(Instant now) {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    next = admit(*next, now) ? waiting_.erase(next) : next + 1;
  }
  return_credits(now);
}

void Session::answer_get(const Message& request, Instant now) {
  use_peers_credit();
  if (request.header.type != Type::get) throw ProtocolError("a GET_REQ holds no GET");
  auto data = intake_.answer(peer_.nid, request.header);
  const uint32_t written = data ? write(next_cookie_++, {{}, now, std::move(*data)}, request) : 0;
  if (written == 0) ++owed_;
  post({.kind = Kind::get_done,
        .cookie = request.cookie,
        .status = data ? static_cast<int32_t>(written) : -ENODATA},
       now);
}

// Output

void Session::send(Packet packet, Instant now) {
  --credits_;
  if (packet.header.payload_length <= Message::most_inline) {
    return post(
        {.kind = Kind::immediate, .header = packet.header, .payload = packet.payload.bytes()}, now);
  }
  const uint64_t cookie = next_cookie_++;
  const Header header = packet.header;
  offers_.emplace(cookie, Transfer{std::move(packet), now});
  post({.kind = Kind::put_request, .header = header, .cookie = cookie}, now);
}

// The descriptor may have room for less than there is, or for more.
uint32_t Session::write(uint64_t cookie, Transfer transfer, const Message& to) {
  const std::span<std::byte> source =
      transfer.answer.empty() ? transfer.packet.payload.bytes() : transfer.answer;
  std::vector<Fragment> used;
  uint32_t written = 0;
  for (const Fragment& fragment : to.fragments) {
    const auto length =
        static_cast<uint32_t>(std::min<size_t>(fragment.length, source.size() - written));
    if (length != 0) used.push_back({fragment.address, length});
    written += length;
  }
  if (written == 0) return 0;
  writes_.emplace(cookie, std::move(transfer));
  queue_.write(cookie, source, to.key, used);
  return written;
}

void Session::on_written(uint64_t cookie, Instant now) {
  queue_.withdraw(cookie);
  if (!finish(writes_, cookie).answer.empty()) ++owed_;
  return_credits(now);
}

std::vector<Packet> Session::take_unsent() {
  std::vector<Packet> unsent;
  for (auto& [cookie, offer] : std::exchange(offers_, {}))
    unsent.push_back(std::move(offer.packet));
  return unsent;
}

}  // namespace farwire::lnet::o2ib
