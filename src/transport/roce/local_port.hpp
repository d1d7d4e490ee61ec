#pragma once

#include <list>
#include <map>
#include <memory>
#include <vector>

#include "host/slot.hpp"
#include "transport/roce/udp/udp_port.hpp"
#include "worker/acceptor.hpp"

// RoCEv2's packets between the users of one host, who can share neither memory nor the UDP port,
// and between the nodes of a fabric. They travel on Unix sockets, and are trusted no more than
// those from the network.
namespace farwire::roce {

class LocalPort;

// A connection to the device that holds a slot. Packets go only this way; that device has its own
// link for the way back, so each end knows whom it is sending to.
class LocalLink final : public PacketSink, Watcher {
 public:
  LocalLink(LocalPort& port, host::SlotNumber slot, host::LocalSocket socket)
      : port_(port), slot_(slot), socket_(std::move(socket)) {}
  ~LocalLink() override;

  std::span<std::byte> add(const Route& route, const wire::Headers& headers,
                           size_t payload_size) override;
  void take_back() override;
  // Unless it is, a burst of `room_bytes` fits. Nothing else paces UC and UD, so they wait for
  // this. A peer that reads nothing for long is no longer waited for, and loses packets.
  bool is_congested(Instant now) {
    full_since_ = socket_.is_mostly_empty() ? never : std::min(full_since_, now);
    return full_since_ != never && now - full_since_ < patience_with_a_reader;
  }
  static constexpr uint32_t room_bytes = 96 << 10;
  bool leads_to(const ucred& process) const { return socket_.leads_to(process); }

 private:
  friend class LocalPort;
  static constexpr Duration patience_with_a_reader = 500ms;

  // Nothing comes this way but the end.
  bool has_ended() const;
  void on_readable() override REQUIRES(worker_lock);

  LocalPort& port_;
  host::SlotNumber slot_;
  host::LocalSocket socket_;
  Instant full_since_ = never;
};

// Calls need the worker's lock.
class LocalPort {
 public:
  // What a socket takes before it loses packets, by the kernel's default.
  static constexpr size_t buffer_bytes = size_t{208} << 10;

  class Handler : public UdpPort::Handler {
   public:
    virtual void on_link_lost(const LocalLink& link) REQUIRES(worker_lock) = 0;
  };

  LocalPort(Worker& worker, Descriptor listener, Handler& handler, const Settings& settings);
  ~LocalPort();
  Result<> start() REQUIRES(worker_lock) { return acceptor_.start(); }

  // Whether there is a link to the slot, or its holder has one to us.
  bool is_linked_to(host::SlotNumber slot) REQUIRES(worker_lock);
  // The link to a slot, if is_linked_to() holds or its holder cannot share memory with us.
  std::shared_ptr<LocalLink> link_to(host::SlotNumber slot) REQUIRES(worker_lock);
  // Sends what has been added. What the socket has no room for is lost.
  void flush();

 private:
  friend class LocalLink;
  class Incoming;

  bool has_called_us(const host::LocalSocket& outgoing);
  std::shared_ptr<LocalLink> adopt(host::SlotNumber slot, host::LocalSocket socket)
      REQUIRES(worker_lock);
  void take(host::LocalSocket socket) REQUIRES(worker_lock);
  void read(Incoming& incoming) REQUIRES(worker_lock);
  void deliver(const Incoming& incoming, std::span<const std::byte> message) REQUIRES(worker_lock);

  Worker& worker_;
  Handler& handler_;
  bool serves_own_user_;
  host::Users users_;
  Descriptor listener_;
  Acceptor acceptor_;
  std::list<Incoming> incoming_;

  std::vector<std::byte> outbox_;  // One message, for `filling_`.
  size_t filled_ = 0;
  size_t last_packet_ = 0;
  const LocalLink* filling_ = nullptr;
  Route route_{};
  std::vector<std::byte> inbox_;
  std::map<host::SlotNumber, std::shared_ptr<LocalLink>> links_;
};

}  // namespace farwire::roce
