#include "cm/ib/local_carrier.hpp"

#include <sys/socket.h>

#include "core/device/limits.hpp"

namespace farwire::cm {
namespace {

using Status = host::LocalSocket::Status;

constexpr int messages_per_turn = 32;
// Room for a disconnect of each QP that the peer can have.
constexpr size_t most_unsent_to_other_users = core::limits::queue_pairs;

}  // namespace

Result<std::shared_ptr<Carrier>> LocalCarrier::create(Worker& worker, host::LocalSocket socket,
                                                      Receiver& receiver) {
  auto carrier = std::make_shared<LocalCarrier>(worker, std::move(socket), receiver);
  if (auto watched = worker.watch(carrier->socket_.fd(), *carrier); !watched) {
    return pass_on(watched);
  }
  return carrier;
}

void LocalCarrier::send(const wire::CmMessage& message) {
  if (is_other_users() && unsent_.size() >= most_unsent_to_other_users) {
    shutdown(socket_.fd(), SHUT_RDWR);  // It asks and does not read, so it counts as lost.
    return;
  }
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
    worker_.drain();
    if (received.status == Status::closed) {
      worker_.unwatch(socket_.fd());
      return receiver_.on_peer_lost(*this);
    }
    if (const auto message = wire::CmMessage::parse(std::span(buffer).first(received.size))) {
      receiver_.on_message(*this, *message);
    }
  }
}

}  // namespace farwire::cm
