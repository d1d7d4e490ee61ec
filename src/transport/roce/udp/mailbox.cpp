#include "transport/roce/udp/mailbox.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "core/acceptor.hpp"
#include "transport/roce/udp/retry.hpp"

namespace farwire::roce {
namespace {

// Bounds what the network can make the kernel hold for a stopped process.
constexpr int backlog = 1024;

// A message is this, and then the packet.
struct Cover {
  Route route;
  uint16_t identification;
};
// The largest path MTU, and room for any headers.
constexpr size_t largest_message = sizeof(Cover) + 4096 + 128;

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

void post(const host::LocalSocket& connection, const Letter& letter) {
  std::array<std::byte, largest_message> message;
  if (sizeof(Cover) + letter.bytes.size() > message.size()) return;
  store(message.data(), Cover{letter.route, letter.identification});
  copy_payload(&message[sizeof(Cover)], letter.bytes.data(), letter.bytes.size());
  connection.send(std::span(message).first(sizeof(Cover) + letter.bytes.size()));
}

// After try_connect() has failed: whether a recipient may exist all the same.
bool may_exist() { return errno != ECONNREFUSED && errno != EACCES; }

}  // namespace

pid_t mailbox_owner(uint16_t port, host::SlotNumber slot) {
  const auto connection = host::LocalSocket::try_connect(Name(port, slot).text());
  return connection ? connection->peer_pid() : 0;
}

bool Courier::send_to_slot(host::SlotNumber slot, const Letter& letter) {
  if (!connection_ || connected_slot_ != slot) {
    connection_ = host::LocalSocket::try_connect(Name(port_, slot).text());
    if (!connection_) return may_exist();
    connected_slot_ = slot;
  }
  post(*connection_, letter);
  return true;
}

bool Courier::send_to_service(uint64_t service_id, const Letter& letter) const {
  const host::IpAddress& address = letter.route.destination;
  // The IPv6 wildcard may stand for IPv4 too. If it does not, its owner refuses the request.
  const std::array candidates{address, host::IpAddress::wildcard(address.is_ipv4()),
                              host::IpAddress::wildcard(false)};
  return std::ranges::any_of(candidates, [&](const host::IpAddress& candidate) {
    const auto connection =
        host::LocalSocket::try_connect(Name(port_, service_id, candidate).text());
    if (!connection) return may_exist();
    post(*connection, letter);
    return true;
  });
}

class Mailbox::Listener final : public UdpPort::ServiceClaim {
 public:
  Listener(Mailbox& mailbox, Descriptor socket)
      : socket_(std::move(socket)),
        acceptor_(mailbox.progress_, socket_.get(), [&mailbox](host::LocalSocket connection) {
          mailbox.take(std::move(connection));
        }) {}

  Result<> start() { return acceptor_.start(); }

 private:
  Descriptor socket_;
  core::Acceptor acceptor_;
};

class Mailbox::Delivery final : public core::Watcher {
 public:
  Delivery(Mailbox& mailbox, host::LocalSocket connection)
      : mailbox_(mailbox), connection_(std::move(connection)) {}
  ~Delivery() override { mailbox_.progress_.unwatch(connection_.fd()); }

  const host::LocalSocket& connection() const { return connection_; }

 private:
  void on_readable() override { mailbox_.read(*this); }

  Mailbox& mailbox_;
  host::LocalSocket connection_;
};

Mailbox::Mailbox(core::Progress& progress, uint16_t port, Handler handler)
    : progress_(progress), port_(port), handler_(std::move(handler)), buffer_(largest_message) {}

Mailbox::~Mailbox() = default;

Result<Mailbox::Claim> Mailbox::claim_slot(host::SlotNumber slot) {
  return listen(Name(port_, slot).text());
}

Result<Mailbox::Claim> Mailbox::claim_service(uint64_t service_id, const host::IpAddress& address) {
  return listen(Name(port_, service_id, address).text());
}

Result<Mailbox::Claim> Mailbox::listen(std::string_view name) {
  auto socket = outwait_the_dying([&] { return host::listen_locally(name); });
  if (!socket) return pass_on(socket);
  ::listen(socket->get(), backlog);
  auto listener = std::make_unique<Listener>(*this, std::move(*socket));
  if (auto started = listener->start(); !started) return pass_on(started);
  return listener;
}

// It is read later, so that the handler is free to drop the claim by which it came.
void Mailbox::take(host::LocalSocket connection) {
  Delivery& delivery = deliveries_.emplace_back(*this, std::move(connection));
  if (!progress_.watch(delivery.connection().fd(), delivery)) deliveries_.pop_back();
}

void Mailbox::read(Delivery& delivery) {
  using Status = host::LocalSocket::Status;
  // A connection carries one batch at most, so this ends.
  for (;;) {
    const auto message = delivery.connection().receive(buffer_);
    if (message.status == Status::would_block) return;
    if (message.status == Status::closed || message.size < sizeof(Cover)) break;
    const auto cover = load<Cover>(buffer_.data());
    handler_({cover.route, cover.identification,
              std::span(buffer_).first(message.size).subspan(sizeof(Cover))});
  }
  deliveries_.remove_if([&](const Delivery& other) { return &other == &delivery; });
}

}  // namespace farwire::roce
