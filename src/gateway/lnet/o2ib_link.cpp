#include "gateway/lnet/o2ib_link.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <atomic>

#include "gateway/lnet/o2ib_session.hpp"

namespace farwire::lnet {
namespace {

using o2ib::Rejection;
using o2ib::Terms;
using Why = Rejection::Why;

constexpr Options options{.timeout = 10s, .spin = 0s};
constexpr int completions_per_turn = 64;
// Of a Write that is not the last of its transfer.
constexpr uint64_t no_cookie = 0;

ByteView view_of_data(const Message& data) { return {data.data(), data.size()}; }

class O2ibLink final : public Link, o2ib::Session::Queue {
 public:
  O2ibLink(RawConnection connection, uint16_t depth)
      : receives_(o2ib::Session::receives_for(depth)),
        slots_(2 * receives_ * o2ib::message_size),
        connection_(std::move(connection)),
        slot_memory_(connection_.register_memory(slots_)) {
    for (size_t index = 0; index < receives_; ++index) {
      connection_.post_receive(slot(index), index);
      free_slots_.push_back(receives_ + index);
    }
  }
  // The connection ends first, so that no Write is under way as the session frees its buffers.
  ~O2ibLink() override { connection_.close(); }

  RawConnection& connection() { return connection_; }
  void start(const Interface& interface, Incarnation peer, uint16_t depth) {
    session_.emplace(interface.self, peer, depth, static_cast<Queue&>(*this), interface.intake,
                     Clock::now());
  }

  Nid neighbour() const override { return session_->peer().nid; }
  std::optional<uint64_t> neighbours_stamp() const override { return session_->peer().stamp; }
  int descriptor() override { return connection_.descriptor(); }
  uint32_t events() const override { return EPOLLIN; }

  bool advance(Instant now) override {
    session_->retry(now);
    for (int count = 0; count < completions_per_turn; ++count) {
      const auto done = connection_.try_completion();
      if (!done) return false;
      on_completion(*done, now);
    }
    return true;
  }
  bool is_waiting_for_room() const override { return session_->is_waiting(); }
  void check_time(Instant now) override { session_->check_time(now); }

  int suitability(bool /*is_large*/) const override { return 1; }
  bool can_send(bool is_large) const override { return session_->can_send(is_large); }
  void send(Packet packet, Instant now) override { session_->send(std::move(packet), now); }
  std::vector<Packet> take_unsent() override { return session_->take_unsent(); }

 private:
  std::span<std::byte> slot(size_t index) {
    return std::span(slots_).subspan(index * o2ib::message_size, o2ib::message_size);
  }

  void on_completion(const RawCompletion& done, Instant now) {
    if (done.kind == RawCompletion::Kind::receive) {
      // The session may return the credit for it, so the receive is posted again first.
      const std::vector copy(slot(done.tag).begin(),
                             slot(done.tag).begin() + static_cast<ptrdiff_t>(done.size));
      connection_.post_receive(slot(done.tag), done.tag);
      session_->on_message(copy, now);
    } else if (done.kind == RawCompletion::Kind::send) {
      free_slots_.push_back(done.tag);
      post_unsent();
    } else if (done.tag != no_cookie) {
      session_->on_written(done.tag, now);
    }
  }

  void post_unsent() {
    for (; !unsent_.empty() && !free_slots_.empty(); unsent_.pop_front(), free_slots_.pop_back()) {
      const auto room = slot(free_slots_.back()).first(unsent_.front().size());
      std::copy_n(unsent_.front().data(), room.size(), room.data());
      connection_.post_send(room, free_slots_.back());
    }
  }

  void send(std::vector<std::byte> message) override {
    // A peer that keeps to its credits cannot make us owe it so many.
    if (unsent_.size() > 4 * receives_) throw ProtocolError("it sends, and does not receive");
    unsent_.push_back(std::move(message));
    post_unsent();
  }

  // Each transfer has a key of its own, since the buffer goes on to other peers.
  o2ib::Session::Place expose(uint64_t cookie, std::span<std::byte> sink) override {
    const RawPlace place =
        (transfers_[cookie] = connection_.register_memory(sink, RawAccess::write)).place();
    return {place.address, place.key};
  }

  void write(uint64_t cookie, std::span<std::byte> source, uint32_t key,
             std::span<const o2ib::Fragment> fragments) override {
    transfers_[cookie] = connection_.register_memory(source);
    for (const o2ib::Fragment& fragment : fragments) {
      connection_.post_write({fragment.address, key}, source.first(fragment.length),
                             &fragment == &fragments.back() ? cookie : no_cookie);
      source = source.subspan(fragment.length);
    }
  }

  void withdraw(uint64_t cookie) override { transfers_.erase(cookie); }

  size_t receives_;
  std::vector<std::byte> slots_;  // For the receives, and then as many for Sends.
  std::optional<o2ib::Session> session_;
  RawConnection connection_;
  RawMemory slot_memory_;
  std::map<uint64_t, RawMemory> transfers_;
  std::vector<size_t> free_slots_;
  std::deque<std::vector<std::byte>> unsent_;
};

std::string place_of(Nid nid, uint16_t port) { return fmt::format("{}:{}", nid.host(), port); }

// Nodes can be set to want a low port. Where we may have none, any must do.
RawConnection prepare_call(const Interface& interface, Nid neighbour, size_t receives) {
  static std::atomic<unsigned> calls{0};
  const std::string address = place_of(neighbour, interface.port);
  for (int tries = 0; tries < 4; ++tries) try {
      const auto port = static_cast<uint16_t>(1023 - calls++ % 512);
      return {address, receives, options, place_of(interface.self.nid, port)};
    } catch (const Error&) {  // It is taken, or forbidden.
    }
  return {address, receives, options, place_of(interface.self.nid, 0)};
}

}  // namespace

RawListener listen_for_o2ib(const Interface& interface) {
  return RawListener(place_of(interface.self.nid, interface.port), options);
}

std::optional<Nid> caller_of(const Interface& interface, const RawRequest& request) {
  const std::string place = request.route().peer_address;
  const auto named = Nid::parse(place.substr(0, place.rfind(':')));
  return named ? std::optional(interface.self.nid.with_address(named->address())) : std::nullopt;
}

void refuse_o2ib(const Interface& interface, RawRequest request, bool is_for_good) {
  request.refuse(
      Rejection{is_for_good ? Why::fatal : Why::no_resources, interface.self.stamp}.emit());
}

// Two nodes that call each other at once may disagree on who wins, so we never refuse for a race.
std::unique_ptr<Link> answer_o2ib(const Interface& interface, RawRequest request) {
  Why why = Why::fatal;
  o2ib::Message call;
  try {
    call = o2ib::Message::parse(view_of_data(request.private_data()));
    if (call.kind != o2ib::Kind::connect_request) throw ProtocolError("its request is none");
    if (call.sender.nid != caller_of(interface, request))
      throw ProtocolError("it calls itself {}", call.sender.nid.text());
    if (call.receiver.nid != interface.self.nid)
      throw ProtocolError("it has called {}", call.receiver.nid.text());
    if (call.terms.depth == 0 || call.terms.size != o2ib::message_size)
      throw ProtocolError("its depth or its size of messages is not valid");
    why = Why::stale;
    if (call.receiver.stamp != 0 && call.receiver.stamp != interface.self.stamp) {
      throw ProtocolError("it has called us as we were before a restart, and will call again");
    }
  } catch (const ProtocolError&) {
    request.refuse(Rejection{why, interface.self.stamp}.emit());
    throw;
  }
  const Terms terms{std::min(call.terms.depth, Terms().depth),
                    std::min(call.terms.fragments, o2ib::most_fragments)};
  auto link = std::make_unique<O2ibLink>(
      RawConnection(std::move(request), o2ib::Session::receives_for(terms.depth)), terms.depth);
  link->connection().establish(
      o2ib::Message{o2ib::Kind::connect_reply, 0, interface.self, call.sender, terms}.emit());
  link->start(interface, call.sender, terms.depth);
  return link;
}

std::unique_ptr<Link> call_o2ib(const Interface& interface, Nid neighbour) {
  Terms terms;
  for (int tries = 1;; ++tries) {
    auto link = std::make_unique<O2ibLink>(
        prepare_call(interface, neighbour, o2ib::Session::receives_for(terms.depth)), terms.depth);
    try {
      link->connection().establish(
          o2ib::Message{o2ib::Kind::connect_request, 0, interface.self, {neighbour}, terms}.emit());
    } catch (const Error&) {
      const auto rejection = Rejection::parse(view_of_data(link->connection().private_data()));
      if (!rejection) throw;
      const bool is_mendable = rejection->why >= Why::stale && rejection->why <= Why::depth;
      if (!is_mendable || tries == 4) throw ProtocolError("it has refused: {}", rejection->text());
      if (rejection->why == Why::depth)
        terms.depth = std::clamp<uint16_t>(rejection->terms.depth, 1, terms.depth);
      if (rejection->why == Why::fragments)
        terms.fragments = std::min(rejection->terms.fragments, terms.fragments);
      continue;
    }
    const auto reply = o2ib::Message::parse(view_of_data(link->connection().private_data()));
    if (reply.kind != o2ib::Kind::connect_reply || reply.sender.nid != neighbour ||
        reply.receiver.stamp != interface.self.stamp || reply.terms.depth == 0 ||
        reply.terms.depth > terms.depth) {
      throw ProtocolError("its reply does not fit our request");
    }
    link->start(interface, reply.sender, reply.terms.depth);
    return link;
  }
}

}  // namespace farwire::lnet
