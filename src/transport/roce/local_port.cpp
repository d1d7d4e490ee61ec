#include "transport/roce/local_port.hpp"

#include <algorithm>

#include "util/bytes.hpp"
#include "util/log.hpp"
#include "util/valgrind.hpp"

namespace farwire::roce {
namespace {

using Status = host::LocalSocket::Status;

// A connection's first message is this number, without which it was only a look at our user. Each
// later one is a Route, and then packets, each after its Length. Their ICRCs are left unset.
constexpr uint32_t protocol_version = 1;
using Length = uint16_t;
constexpr size_t largest_batch = size_t{32} << 10;
constexpr int messages_per_turn = 8;

}  // namespace

class LocalPort::Incoming final : public Watcher {
 public:
  Incoming(LocalPort& port, host::LocalSocket accepted)
      : socket(std::move(accepted)), port_(port) {}
  ~Incoming() override { port_.worker_.unwatch(socket.fd()); }

  host::LocalSocket socket;
  bool has_greeted = false;

 private:
  void on_readable() override REQUIRES(worker_lock) { port_.read(*this); }

  LocalPort& port_;
};

LocalLink::~LocalLink() {
  port_.worker_.unwatch(socket_.fd());
  if (port_.filling_ == this) port_.flush();
}

std::span<std::byte> LocalLink::add(const Route& route, const wire::Headers& headers,
                                    size_t payload_size) {
  const size_t size = headers.size() + (payload_size + 3) / 4 * 4 + wire::Packet::icrc_size;
  if (port_.filling_ != this || port_.route_ != route ||
      port_.filled_ + sizeof(Length) + size > largest_batch) {
    port_.flush();
    port_.filling_ = this;
    store(port_.outbox_.data(), port_.route_ = route);
    port_.filled_ = sizeof route;
  }
  port_.last_packet_ = std::exchange(port_.filled_, port_.filled_ + sizeof(Length) + size);
  store(&port_.outbox_[port_.last_packet_], static_cast<Length>(size));
  const auto packet = std::span(port_.outbox_).subspan(port_.last_packet_ + sizeof(Length), size);
  // The buffer has held what was sent to others.
  std::ranges::fill(packet.subspan(headers.size() + payload_size), std::byte{});
  headers.emit(packet, payload_size);
  return packet.subspan(headers.size(), payload_size);
}

void LocalLink::take_back() { port_.filled_ = port_.last_packet_; }

bool LocalLink::has_ended() const {
  std::array<std::byte, 1> nothing{};
  return socket_.receive(nothing).status != Status::would_block;
}

void LocalLink::on_readable() {
  if (!has_ended()) return;
  port_.worker_.unwatch(socket_.fd());
  const auto last = port_.links_.extract(slot_);
  port_.handler_.on_link_lost(*this);
}

LocalPort::LocalPort(Worker& worker, Descriptor listener, Handler& handler,
                     const Settings& settings)
    : worker_(worker),
      handler_(handler),
      serves_own_user_(settings.has_local_packets()),
      users_(settings.has_roce() ? host::Users::any : host::Users::own),
      listener_(std::move(listener)),
      acceptor_(
          worker, listener_.get(),
          [this](host::LocalSocket socket) REQUIRES(worker_lock) { take(std::move(socket)); },
          users_) {}

LocalPort::~LocalPort() = default;

// Sending

bool LocalPort::has_called_us(const host::LocalSocket& outgoing) {
  return std::ranges::any_of(incoming_, [&](const Incoming& incoming) {
    return incoming.has_greeted && incoming.socket.leads_to(outgoing.peer());
  });
}

bool LocalPort::is_linked_to(host::SlotNumber slot) {
  if (links_.contains(slot)) return true;
  acceptor_.accept_now();
  if (incoming_.empty()) return false;
  const auto socket = host::connect_to_packet_listener(slot);
  return socket && has_called_us(*socket);
}

std::shared_ptr<LocalLink> LocalPort::link_to(host::SlotNumber slot) {
  if (const auto known = links_.find(slot); known != links_.end()) {
    // Its process may have ended, and another have taken the slot.
    if (!known->second->has_ended()) return known->second;
    worker_.unwatch(known->second->socket_.fd());
    links_.erase(known);
  }
  acceptor_.accept_now();
  auto socket = host::connect_to_packet_listener(slot);
  if (!socket) return nullptr;
  const bool is_wanted = socket->is_of_own_user() ? serves_own_user_ || has_called_us(*socket)
                                                  : users_ == host::Users::any;
  return is_wanted ? adopt(slot, std::move(*socket)) : nullptr;
}

std::shared_ptr<LocalLink> LocalPort::adopt(host::SlotNumber slot, host::LocalSocket socket) {
  // Links outlast their QPs, and other users choose which slots there are links to.
  if (links_.size() >= host::most_untrusted_sockets()) {
    std::erase_if(links_, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  outbox_.resize(largest_batch);
  socket.send(std::as_bytes(std::span(&protocol_version, 1)));
  auto link = std::make_shared<LocalLink>(*this, slot, std::move(socket));
  if (!worker_.watch(link->socket_.fd(), *link)) return nullptr;
  return links_[slot] = link;
}

void LocalPort::flush() {
  const LocalLink* link = std::exchange(filling_, nullptr);
  if (link == nullptr || filled_ <= sizeof(Route)) return;
  mark_defined(std::span(outbox_).first(filled_));
  link->socket_.send(std::span(outbox_).first(filled_));
}

// Receiving

// Only the greeting is read here, since a caller may hold a QP's lock.
void LocalPort::take(host::LocalSocket socket) {
  if (!socket.is_of_own_user() && incoming_.size() >= host::most_untrusted_sockets()) {
    return warn("too many processes of other users are connected; raise ulimit -n");
  }
  Incoming& incoming = incoming_.emplace_back(*this, std::move(socket));
  if (!worker_.watch(incoming.socket.fd(), incoming)) return incoming_.pop_back();
  read(incoming);
}

void LocalPort::read(Incoming& incoming) {
  inbox_.resize(largest_batch);
  for (int count = 0; count < messages_per_turn; ++count) {
    const auto received = incoming.socket.receive(inbox_);
    if (received.status == Status::would_block) return;
    const auto message = std::span(inbox_).first(received.size);
    if (received.status == Status::done && incoming.has_greeted) {
      deliver(incoming, message);
      continue;
    }
    incoming.has_greeted = message.size() == sizeof protocol_version &&
                           load<uint32_t>(message.data()) == protocol_version;
    if (incoming.has_greeted) return;
    if (received.status == Status::done) {
      warn("process {} speaks another version of farwire's protocol than {}; run one for both",
           incoming.socket.peer_pid(), protocol_version);
    }
    incoming_.remove_if([&](const Incoming& other) { return &other == &incoming; });
    return;
  }
}

void LocalPort::deliver(const Incoming& incoming, std::span<const std::byte> message) {
  if (message.size() < sizeof(Route)) return handler_.on_dropped(host::Drop::corrupt);
  const auto route = load<Route>(message.data());
  for (auto rest = message.subspan(sizeof route); rest.size() >= sizeof(Length);) {
    const auto size = load<Length>(rest.data());
    rest = rest.subspan(sizeof size);
    const auto packet = size <= rest.size() ? wire::Packet::parse(rest.first(size)) : std::nullopt;
    if (!packet) {
      handler_.on_dropped(host::Drop::corrupt);
      break;
    }
    handler_.on_packet({route, 0, size, *packet, incoming.socket.peer()});
    rest = rest.subspan(size);
  }
  handler_.end_of_batch();
}

}  // namespace farwire::roce
