#include "transport/roce/udp/udp_port.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include "core/device/groups.hpp"
#include "transport/roce/udp/datagram_reader.hpp"
#include "transport/roce/udp/delay_line.hpp"
#include "transport/roce/udp/mailbox.hpp"
#include "transport/roce/udp/packet_sender.hpp"
#include "transport/roce/udp/port_group.hpp"
#include "transport/roce/udp/waiting_room.hpp"
#include "util/cancellation.hpp"
#include "util/log.hpp"
#include "util/sanitizer.hpp"
#include "wire/cm_message.hpp"
#include "wire/icrc.hpp"
#include "worker/acceptor.hpp"
#include "worker/wait.hpp"

namespace farwire::roce {
namespace {

// A socket that epoll watches is slower to send from, but taking it out and back costs two calls.
constexpr uint32_t polls_before_errors_stop_waking = 256;
constexpr uint32_t polls_between_looks_for_errors = 16'384;

host::SlotNumber owner_of(wire::CommunicationId id) {
  return host::slot_of(static_cast<uint32_t>(id) >> 8);
}

std::optional<uint64_t> requested_service(const wire::CmMessage& message) {
  if (const auto* body = std::get_if<wire::ConnectRequest>(&message.body)) return body->service_id;
  if (const auto* body = std::get_if<wire::ServiceRequest>(&message.body)) return body->service_id;
  return std::nullopt;
}

// Calls a function while a socket is readable.
class Watch final : Watcher {
 public:
  Watch(Worker& worker, const Descriptor& socket, std::function<void()> action)
      : worker_(worker), socket_(socket.get()), action_(std::move(action)) {}
  ~Watch() override { stop(); }

  Result<> start() REQUIRES(worker_lock) {
    if (started_) return {};
    auto watched = worker_.watch(socket_, *this);
    started_ = watched.has_value();
    return watched;
  }
  bool is_started() const { return started_; }
  void stop() REQUIRES(worker_lock) {
    if (std::exchange(started_, false)) worker_.unwatch(socket_);
  }

 private:
  void on_readable() override REQUIRES(worker_lock) { action_(); }

  Worker& worker_;
  int socket_;
  std::function<void()> action_;
  bool started_ = false;
};

// One multicast group on one interface.
struct Subscription {
  Subscription(Worker& worker, Descriptor opened, std::function<void(DatagramReader&)> read)
      : socket(std::move(opened)),
        watch(worker, socket, [this, read = std::move(read)] { read(reader); }) {}

  Descriptor socket;
  DatagramReader reader;
  Watch watch;
};

class SharedPort final : public UdpPort {
 public:
  SharedPort(Worker& worker, uint16_t port, host::SlotNumber slot, Handler& handler,
             core::Observer* observer, PortGroup group)
      : worker_(worker),
        port_(port),
        slot_(slot),
        handler_(handler),
        observer_(observer),
        group_(std::move(group)),
        ipv4_(worker, handler, *this, port, observer),
        ipv6_(worker, handler, *this, port, observer),
        forwarder_(port),
        waiting_room_(worker, forwarder_,
                      [this](const ForwardedPacket& forwarded)
                          REQUIRES(worker_lock) { on_forwarded(forwarded); }),
        mailbox_(worker, port,
                 [this](const ForwardedPacket& forwarded)
                     REQUIRES(worker_lock) { on_forwarded(forwarded); }),
        admission_(worker, group_.admission.get(),
                   [this](const host::LocalSocket& newcomer) { group_.admit(newcomer); }),
        own_watch_(worker, group_.own, [this]() REQUIRES(worker_lock) { poll(); }),
        common_watch_(worker, group_.common,
                      [this]() REQUIRES(worker_lock) { read(common_reader_); }),
        delay_line_(worker, [this](const Datagram& datagram, host::SlotNumber steered_for)
                                REQUIRES(worker_lock) {
                                  dispatch(datagram, datagram.bytes, steered_for);
                                  end_batch();
                                }) {}

  Result<> open() {
    receive_buffer_bytes_ = adopt(group_.own);
    return own_reader_
        .open(group_.own.get(), DatagramReader::largest_batch)
        // One at a time, so that a member that is stopped sits on one CM message at most.
        .and_then([&] { return common_reader_.open(group_.common.get(), 1); })
        .and_then([&]() REQUIRES(worker_lock) { return ipv4_.open(Family::ipv4); })
        .and_then([&]() REQUIRES(worker_lock) { return ipv6_.open(Family::ipv6); })
        .and_then([&]() REQUIRES(worker_lock) { return mailbox_.claim_slot(slot_); })
        .map([&](Mailbox::Claim claim) { slot_claim_ = std::move(claim); })
        .and_then([&]() REQUIRES(worker_lock) { return admission_.start(); })
        .and_then([&]() REQUIRES(worker_lock) { return own_watch_.start(); })
        .and_then([&]() REQUIRES(worker_lock) { return common_watch_.start(); });
  }

  std::span<std::byte> add(const Route& route, const wire::Headers& headers,
                           size_t payload_size) override {
    if (is_link_down_ && headers.destination_qp != wire::management_qp) [[unlikely]] {
      last_sender_ = nullptr;
      unsent_.resize(payload_size);
      return unsent_;
    }
    last_sender_ = route.destination.is_ipv4() ? &ipv4_ : &ipv6_;
    return last_sender_->add(route, headers, payload_size);
  }
  void open_outlet(const Route& route) override REQUIRES(worker_lock) {
    (route.destination.is_ipv4() ? ipv4_ : ipv6_).open_outlet(route.outlet);
  }
  void take_back() override {
    if (last_sender_ != nullptr) last_sender_->take_back();
  }
  void set_link_down(bool is_down) override { is_link_down_ = is_down; }
  void flush() override {
    ipv4_.flush();
    ipv6_.flush();
  }

  bool poll() override REQUIRES(worker_lock) {
    // A poll from within the handler would overwrite the batch that it is being given.
    if (polling_) return false;
    const std::unique_ptr<bool, void (*)(bool*)> reset(&polling_,
                                                       [](bool* flag) { *flag = false; });
    polling_ = true;
    if (!own_watch_.is_started() && ++unwatched_polls_ == polls_before_errors_stop_waking) {
      (void)let_errors_wake(false);  // It cannot fail.
    } else if (unwatched_polls_ == polls_between_looks_for_errors) {
      unwatched_polls_ = polls_before_errors_stop_waking;
      ipv4_.look_for_errors();
      ipv6_.look_for_errors();
    }
    return read(own_reader_);
  }

  void set_waking(bool waking) override REQUIRES(worker_lock) {
    if (!waking) return own_watch_.stop();
    unwatched_polls_ = 0;
    const auto started =
        own_watch_.start().and_then([&]() REQUIRES(worker_lock) { return let_errors_wake(true); });
    if (!started) warn("{}, so RoCEv2 packets may have to wait", started.error().cause);
  }

  Result<std::unique_ptr<ServiceClaim>> claim_service(uint64_t service_id,
                                                      const host::IpAddress& address) override
      REQUIRES(worker_lock) {
    return mailbox_.claim_service(service_id, address);
  }

  Result<> join_group(const host::IpAddress& group, unsigned interface_index) override {
    if (subscriptions_.contains({group, interface_index})) return {};
    auto socket = make_multicast_socket(group, interface_index, port_);
    if (!socket) return pass_on(socket);
    auto made = std::make_unique<Subscription>(
        worker_, std::move(*socket),
        [this](DatagramReader& reader) REQUIRES(worker_lock) { read_multicast(reader); });
    return made->reader.open(made->socket.get(), DatagramReader::largest_batch)
        .and_then([&]() REQUIRES(worker_lock) { return made->watch.start(); })
        .map([&] {
          subscriptions_[{group, interface_index}] = std::move(made);
        });
  }
  void leave_group(const host::IpAddress& group) override {
    std::erase_if(subscriptions_, [&](const auto& entry) { return entry.first.first == group; });
  }
  void keep_multicast_from_this_host() override {
    ipv4_.stop_looping_multicast();
    ipv6_.stop_looping_multicast();
  }

  size_t receive_buffer_bytes() const override { return receive_buffer_bytes_; }

 private:
  Result<> let_errors_wake(bool waking) REQUIRES(worker_lock) {
    return ipv4_.let_errors_wake(waking).and_then(
        [&]() REQUIRES(worker_lock) { return ipv6_.let_errors_wake(waking); });
  }

  bool read(DatagramReader& reader) REQUIRES(worker_lock) {
    const size_t count = reader.read();
    if (count == 0) return false;
    for (size_t index = 0; index < count; ++index) split(reader.datagram(index));
    end_batch();
    return true;
  }

  void end_batch() REQUIRES(worker_lock) {
    forwarder_.end_of_batch();
    handler_.end_of_batch();
    flush();
  }

  // Each member has a copy of its own, so nothing is forwarded.
  void read_multicast(DatagramReader& reader) REQUIRES(worker_lock) {
    const size_t count = reader.read();
    for (size_t index = 0; index < count; ++index) {
      const Datagram datagram = reader.datagram(index);
      const auto received = check(datagram, datagram.bytes);
      if (received && received->packet.headers.destination_qp == core::multicast_qp) {
        handler_.on_packet(*received);
      } else {
        handler_.on_dropped(host::Drop::corrupt);
      }
    }
    handler_.end_of_batch();
    flush();
  }

  void split(const Datagram& datagram) REQUIRES(worker_lock) {
    // Before Linux 4.20 every IPv6 socket gets a copy of what any other has joined.
    if (datagram.route.destination.is_multicast()) return;
    const host::SlotNumber steered_for = host::slot_of(destination_qp_of(datagram.bytes));
    std::span<const std::byte> rest = datagram.bytes;
    do {
      const size_t size = std::min(datagram.segment_size, rest.size());
      if (observer_ == nullptr) [[likely]] {
        dispatch(datagram, rest.first(size), steered_for);
      } else {
        dispatch_by_fate(datagram, rest.first(size), steered_for);
      }
      rest = rest.subspan(size);
    } while (!rest.empty());
  }

  [[gnu::noinline]] void dispatch_by_fate(Datagram datagram, std::span<const std::byte> bytes,
                                          host::SlotNumber steered_for) REQUIRES(worker_lock) {
    const core::Observer::Fate fate = observer_->fate_of_packet(bytes.size());
    datagram.bytes = bytes;
    if (fate.copies == 0) handler_.on_dropped(host::Drop::injected);
    for (unsigned copy = 0; copy < fate.copies; ++copy) {
      if (fate.delay == Duration{} && !fate.flipped_bit) {
        dispatch(datagram, bytes, steered_for);
      } else if (!delay_line_.add(datagram, steered_for, fate)) {
        handler_.on_dropped(host::Drop::injected);
      }
    }
  }

  std::optional<Received> check(const Datagram& datagram, std::span<const std::byte> bytes) const {
    // Linux numbers the segments of a send from 0.
    const auto place = static_cast<uint16_t>((bytes.data() - datagram.bytes.data()) /
                                             std::max<size_t>(datagram.segment_size, 1));
    const LikeDma like_dma;
    const Route& route = datagram.route;
    const auto packet = wire::Packet::parse(bytes);
    if (!packet) return std::nullopt;
    const auto identification = wire::check_seal(
        {route.source.bytes, route.destination.bytes, datagram.source_port, port_}, bytes, place);
    if (observer_ != nullptr) [[unlikely]] {
      observer_->on_packet({{.ip = route.source, .port = datagram.source_port},
                            {.ip = route.destination, .port = port_},
                            false},
                           identification.value_or(0), bytes);
    }
    if (!identification) return std::nullopt;
    return Received{route, *identification, static_cast<uint16_t>(bytes.size()), *packet};
  }

  void dispatch(const Datagram& datagram, std::span<const std::byte> bytes,
                host::SlotNumber steered_for) REQUIRES(worker_lock) {
    const auto received = check(datagram, bytes);
    if (!received) [[unlikely]] {
      handler_.on_dropped(host::Drop::corrupt);
      return;
    }
    if (host::slot_of(received->packet.headers.destination_qp) != slot_) [[unlikely]] {
      if (forward(received->packet, {received->route, received->identification, bytes},
                  steered_for)) {
        return;
      }
    }
    handler_.on_packet(*received);
  }

  // False if the packet is ours after all, or nobody's.
  bool forward(const wire::Packet& packet, const ForwardedPacket& forwarded,
               host::SlotNumber steered_for) {
    if (packet.headers.destination_qp != wire::management_qp) {
      // If the kernel has looked for this slot and chosen us, then the slot has no socket.
      const host::SlotNumber owner = host::slot_of(packet.headers.destination_qp);
      return owner != steered_for && forwarder_.send_to_slot(owner, forwarded);
    }
    const auto message = wire::CmMessage::parse(packet.payload);
    if (!message) return false;
    if (const auto service = requested_service(*message)) {
      return forwarder_.send_to_service(*service, forwarded) ||
             waiting_room_.admit(*service, forwarded);
    }
    const host::SlotNumber owner = owner_of(message->to);
    return owner != slot_ && forwarder_.send_to_slot(owner, forwarded);
  }

  void on_forwarded(const ForwardedPacket& forwarded) REQUIRES(worker_lock) {
    const auto packet = wire::Packet::parse(forwarded.bytes);
    if (!packet) return;
    handler_.on_packet({forwarded.route, forwarded.identification,
                        static_cast<uint16_t>(forwarded.bytes.size()), *packet});
    handler_.end_of_batch();
    flush();
  }

  Worker& worker_;
  uint16_t port_;
  host::SlotNumber slot_;
  Handler& handler_;
  core::Observer* observer_;
  PortGroup group_;
  size_t receive_buffer_bytes_ = 0;
  bool polling_ = false;
  uint32_t unwatched_polls_ = 0;
  DatagramReader own_reader_;
  DatagramReader common_reader_;
  PacketSender ipv4_;
  PacketSender ipv6_;
  PacketSender* last_sender_ = nullptr;
  bool is_link_down_ = false;
  std::vector<std::byte> unsent_;
  Forwarder forwarder_;
  WaitingRoom waiting_room_;
  Mailbox mailbox_;
  Mailbox::Claim slot_claim_;
  Acceptor admission_;
  Watch own_watch_;
  Watch common_watch_;
  DelayLine delay_line_;
  std::map<std::pair<host::IpAddress, unsigned>, std::unique_ptr<Subscription>> subscriptions_;
};

}  // namespace

Result<std::unique_ptr<UdpPort>> UdpPortJoiner::take_step(host::SlotNumber slot, Instant now) {
  auto group = application_.try_join(port_, slot, now);
  if (!group) return pass_on(group);
  auto shared =
      std::make_unique<SharedPort>(worker_, port_, slot, handler_, observer_, std::move(*group));
  if (auto opened = shared->open(); !opened) return pass_on(opened);
  return shared;
}

Result<std::unique_ptr<UdpPort>> UdpPortJoiner::try_join(host::SlotNumber slot) {
  constexpr Duration patience_with_members = 5s;
  const NoCancellation no_cancellation;
  const Instant now = Clock::now();
  if (now - std::exchange(last_step_, now) > patience_with_members) wait_.reset();
  auto port = take_step(slot, now);
  const Duration waited = wait_.waited(now);
  const bool is_taken = !port && port.error().code == EADDRINUSE;
  if (is_taken && !is_holder_alive_ && waited < host::time_to_die) return not_yet();
  if (is_not_yet(port) && waited < patience_with_members) return port;

  is_holder_alive_ = is_taken;
  wait_.reset();
  if (!is_not_yet(port)) return port;
  return fail(ETIMEDOUT,
              "all processes that hold UDP port {} are stopped; let one continue, or give all "
              "hosts another port with --udp-port",
              port_);
}

}  // namespace farwire::roce
