#include "cm/ib/local_carrier.hpp"

#include <sys/socket.h>

#include "core/device/limits.hpp"

namespace farwire::cm {
namespace {

using Status = host::LocalSocket::Status;

constexpr int messages_per_turn = 32;
// Room for a disconnect of each QP of a device.
constexpr size_t most_unsent_to_other_users = core::limits::queue_pairs;

}  // namespace

Result<std::shared_ptr<Carrier>> LocalCarrier::create(Worker& worker, host::LocalSocket socket,
                                                      Receiver& receiver,
                                                      size_t& untrusted_backlog) {
  auto carrier =
      std::make_shared<LocalCarrier>(worker, std::move(socket), receiver, untrusted_backlog);
  if (auto watched = worker.watch(carrier->socket_.fd(), *carrier); !watched) {
    return pass_on(watched);
  }
  return carrier;
}

LocalCarrier::~LocalCarrier() {
  worker_.unwatch(socket_.fd());
  if (is_other_users()) untrusted_backlog_ -= unsent_.size();
}

void LocalCarrier::send(const wire::CmMessage& message) {
  if (is_other_users() && !unsent_.empty() && untrusted_backlog_ >= most_unsent_to_other_users) {
    shutdown(socket_.fd(), SHUT_RDWR);  // It asks and does not read, so it counts as lost.
    return;
  }
  unsent_.push_back(message);
  if (is_other_users()) ++untrusted_backlog_;
  run(Clock::now());
}

void LocalCarrier::run(Instant now) {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    if (socket_.send(unsent_.front().emit()) == Status::would_block) {
      return schedule(backoff_.next_look(now));
    }
    backoff_.reset();
    if (is_other_users()) --untrusted_backlog_;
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
