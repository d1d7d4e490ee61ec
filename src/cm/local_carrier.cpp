#include "cm/local_carrier.hpp"

namespace farwire::cm {
namespace {

using Status = host::LocalSocket::Status;

constexpr int messages_per_turn = 32;

}  // namespace

Result<std::shared_ptr<Carrier>> LocalCarrier::create(core::Progress& progress,
                                                      host::LocalSocket socket,
                                                      Receiver& receiver) {
  auto carrier = std::make_shared<LocalCarrier>(progress, std::move(socket), receiver);
  if (auto watched = progress.watch(carrier->socket_.fd(), *carrier); !watched) {
    return pass_on(watched);
  }
  return carrier;
}

void LocalCarrier::send(const wire::CmMessage& message) {
  unsent_.push_back(message);
  run(Clock::now());
}

void LocalCarrier::run(Instant now) {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    if (socket_.send(unsent_.front().emit()) == Status::would_block) {
      return schedule(backoff_.next_look(now));
    }
    backoff_.reset();
  }
}

void LocalCarrier::on_readable() {
  const auto keep_alive = shared_from_this();
  std::array<std::byte, wire::CmMessage::size> buffer;
  for (int count = 0; count < messages_per_turn; ++count) {
    const auto received = socket_.receive(buffer);
    if (received.status == Status::would_block) return;
    // What the peer sent on its QPs before this must have completed by the time the event is seen.
    progress_.drain();
    if (received.status == Status::closed) {
      progress_.unwatch(socket_.fd());
      return receiver_.on_peer_lost(*this);
    }
    if (const auto message = wire::CmMessage::parse(std::span(buffer).first(received.size))) {
      receiver_.on_message(*this, *message);
    }
  }
}

}  // namespace farwire::cm
