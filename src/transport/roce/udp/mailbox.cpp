#include "transport/roce/udp/mailbox.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "util/bytes.hpp"
#include "worker/acceptor.hpp"

namespace farwire::roce {
namespace {

// Bounds what the network can make the kernel hold for a stopped process.
constexpr int backlog = 1024;

// A message is this, and then the packet.
struct Envelope {
  Route route;
  uint16_t identification;
};
// The largest path MTU, and room for any headers.
constexpr size_t largest_message = sizeof(Envelope) + 4096 + 128;

class Name {
 public:
  Name(uint16_t port, host::SlotNumber slot) {
    append("farwire/udp/{}/{}", port, static_cast<unsigned>(slot));
  }
  Name(uint16_t port, uint64_t service_id, const host::IpAddress& address) {
    append("farwire/udp/{}/{:x}/", port, service_id);
    for (const uint8_t byte : address.bytes) append("{:02x}", byte);
  }
  std::string_view text() const { return {text_.data(), text_.size()}; }

 private:
  template <class... Args>
  void append(fmt::format_string<Args...> format, Args&&... arguments) {
    fmt::format_to(fmt::appender(text_), format, std::forward<Args>(arguments)...);
  }

  fmt::memory_buffer text_;  // It holds this much without allocating.
};

void post(const host::LocalSocket& connection, const ForwardedPacket& forwarded) {
  std::array<std::byte, largest_message> message;
  if (sizeof(Envelope) + forwarded.bytes.size() > message.size()) return;
  store(message.data(), Envelope{forwarded.route, forwarded.identification});
  copy_payload(&message[sizeof(Envelope)], forwarded.bytes.data(), forwarded.bytes.size());
  connection.send(std::span(message).first(sizeof(Envelope) + forwarded.bytes.size()));
}

// After try_connect() has failed: whether a recipient may exist all the same.
bool may_exist() { return errno != ECONNREFUSED && errno != EACCES; }

}  // namespace

pid_t mailbox_owner(uint16_t port, host::SlotNumber slot) {
  const auto connection = host::LocalSocket::try_connect(Name(port, slot).text());
  return connection ? connection->peer_pid() : 0;
}

bool Forwarder::send_to_slot(host::SlotNumber slot, const ForwardedPacket& forwarded) {
  if (!connection_ || connected_slot_ != slot) {
    connection_ = host::LocalSocket::try_connect(Name(port_, slot).text());
    if (!connection_) return may_exist();
    connected_slot_ = slot;
  }
  post(*connection_, forwarded);
  return true;
}

bool Forwarder::send_to_service(uint64_t service_id, const ForwardedPacket& forwarded) const {
  const host::IpAddress& address = forwarded.route.destination;
  // The IPv6 wildcard may stand for IPv4 too. If it does not, its owner refuses the request.
  const std::array candidates{address, host::IpAddress::wildcard(address.is_ipv4()),
                              host::IpAddress::wildcard(false)};
  return std::ranges::any_of(candidates, [&](const host::IpAddress& candidate) {
    const auto connection =
        host::LocalSocket::try_connect(Name(port_, service_id, candidate).text());
    if (!connection) return may_exist();
    post(*connection, forwarded);
    return true;
  });
}

class Mailbox::Listener final : public UdpPort::ServiceClaim {
 public:
  Listener(Mailbox& mailbox, Descriptor socket)
      : socket_(std::move(socket)),
        acceptor_(mailbox.worker_, socket_.get(),
                  [&mailbox](host::LocalSocket connection)
                      REQUIRES(worker_lock) { mailbox.take(std::move(connection)); }) {}

  Result<> start() REQUIRES(worker_lock) { return acceptor_.start(); }

 private:
  Descriptor socket_;
  Acceptor acceptor_;
};

class Mailbox::Delivery final : public Watcher {
 public:
  Delivery(Mailbox& mailbox, host::LocalSocket connection)
      : mailbox_(mailbox), connection_(std::move(connection)) {}
  ~Delivery() override { mailbox_.worker_.unwatch(connection_.fd()); }

  const host::LocalSocket& connection() const { return connection_; }

 private:
  void on_readable() override REQUIRES(worker_lock) { mailbox_.read(*this); }

  Mailbox& mailbox_;
  host::LocalSocket connection_;
};

Mailbox::Mailbox(Worker& worker, uint16_t port, Handler handler)
    : worker_(worker), port_(port), handler_(std::move(handler)), buffer_(largest_message) {}

Mailbox::~Mailbox() = default;

Result<Mailbox::Claim> Mailbox::claim_slot(host::SlotNumber slot) {
  return listen(Name(port_, slot).text());
}

Result<Mailbox::Claim> Mailbox::claim_service(uint64_t service_id, const host::IpAddress& address) {
  return listen(Name(port_, service_id, address).text());
}

Result<Mailbox::Claim> Mailbox::listen(std::string_view name) {
  auto socket = host::listen_locally(name);
  if (!socket) return pass_on(socket);
  ::listen(socket->get(), backlog);
  auto listener = std::make_unique<Listener>(*this, std::move(*socket));
  if (auto started = listener->start(); !started) return pass_on(started);
  return listener;
}

// It is read later, so that the handler is free to drop the claim by which it came.
void Mailbox::take(host::LocalSocket connection) {
  Delivery& delivery = deliveries_.emplace_back(*this, std::move(connection));
  if (!worker_.watch(delivery.connection().fd(), delivery)) deliveries_.pop_back();
}

void Mailbox::read(Delivery& delivery) {
  using Status = host::LocalSocket::Status;
  // A connection carries one batch at most, so this ends.
  for (;;) {
    const auto message = delivery.connection().receive(buffer_);
    if (message.status == Status::would_block) return;
    if (message.status == Status::closed || message.size < sizeof(Envelope)) break;
    const auto envelope = load<Envelope>(buffer_.data());
    handler_({envelope.route, envelope.identification,
              std::span(buffer_).first(message.size).subspan(sizeof(Envelope))});
  }
  deliveries_.remove_if([&](const Delivery& other) { return &other == &delivery; });
}

}  // namespace farwire::roce
