#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/device/management_port.hpp"
#include "core/device/observer.hpp"
#include "host/counters.hpp"
#include "host/slot.hpp"
#include "transport/roce/packet_sink.hpp"
#include "transport/roce/udp/port_group.hpp"
#include "util/backoff.hpp"
#include "worker/worker.hpp"

namespace farwire::roce {

struct Received {
  Route route;
  uint16_t identification;              // IPv4 only.
  uint16_t size;                        // Of the UDP payload.
  wire::Packet packet;                  // Its ICRC has been checked.
  std::optional<ucred> local_sender{};  // Empty for UDP.
};

// An ICMP error, or the kernel's own refusal to send.
struct PathError {
  // What an ICMP error shows of the packet. Anybody can send one, so it needs checking.
  struct Quote {
    wire::Psn psn;
    bool is_response;
  };

  host::IpAddress destination;
  uint32_t destination_qp;
  int code;                    // ECONNREFUSED, EMSGSIZE, EHOSTUNREACH and so on.
  uint32_t mtu;                // With EMSGSIZE, if it is known.
  std::optional<Quote> quote;  // Empty for the kernel's own refusal.
};

// This process's share of the RoCEv2 UDP port, which all processes of the user hold together.
//
// A packet reaches the process whose slot is in the top bits of its destination QP. A CM message on
// QP 1 reaches the one whose slot is in the top ten bits of its recipient's communication id, or
// for a request the one that has claimed its service. If there is no such process, some member gets
// it, and can refuse it. Every call needs the worker's lock.
class UdpPort : public PacketSink {
 public:
  class Handler {
   public:
    virtual ~Handler() = default;
    // It may add packets. end_of_batch() follows each run of calls, and then a flush.
    virtual void on_packet(const Received& received) REQUIRES(worker_lock) = 0;
    virtual void end_of_batch() REQUIRES(worker_lock) = 0;
    virtual void on_dropped(host::Drop cause) = 0;
    // Never from within add() or flush().
    virtual void on_path_error(const PathError& error) REQUIRES(worker_lock) = 0;
  };

  using ServiceClaim = core::ManagementPort::Claim;

  // Gives a Route's outlet a source port of its own, if a descriptor can be had. If not, and for 0,
  // its packets leave by the port that everything else does.
  static constexpr uint8_t outlet_count = 16;
  virtual void open_outlet(const Route& route) REQUIRES(worker_lock) = 0;
  // Sends what has been added. What the kernel has no room for is lost.
  virtual void flush() = 0;
  // Reads one batch from this process's own socket with one system call, if any is there.
  virtual bool poll() REQUIRES(worker_lock) = 0;
  // Whether a packet on that socket wakes the worker's thread, as it does at first. CM requests
  // and forwarded packets always do. Without it, an ICMP error may wait for the next send. It is
  // cheap when nothing changes.
  virtual void set_waking(bool waking) REQUIRES(worker_lock) = 0;
  // Asks for the CM requests with this service id to `address`, which may be a wildcard.
  virtual Result<std::unique_ptr<ServiceClaim>> claim_service(uint64_t service_id,
                                                              const host::IpAddress& address)
      REQUIRES(worker_lock) = 0;
  // Asks for the packets that are sent to QP 0xffffff of an IP multicast group and arrive on this
  // interface. They always wake the worker's thread. Asking twice is as asking once.
  virtual Result<> join_group(const host::IpAddress& group, unsigned interface_index)
      REQUIRES(worker_lock) = 0;
  // On every interface.
  virtual void leave_group(const host::IpAddress& group) = 0;
  // From now on, the members on this host do not get what we send to a group.
  virtual void keep_multicast_from_this_host() = 0;
  // While the link is down, nothing leaves but the CM's messages, which may be another port's.
  virtual void set_link_down(bool is_down) = 0;
  // What the kernel granted, by its own accounting.
  virtual size_t receive_buffer_bytes() const = 0;
};

// Gets a device its share of the port, without ever waiting for another process.
class UdpPortJoiner {
 public:
  UdpPortJoiner(Worker& worker, uint16_t port, UdpPort::Handler& handler,
                core::Observer* observer = nullptr)
      : worker_(worker), port_(port), handler_(handler), observer_(observer) {}

  // not_yet() until it has an answer, for five seconds at most. EADDRINUSE, with the cause and the
  // way out, if another user or program has the port.
  Result<std::unique_ptr<UdpPort>> try_join(host::SlotNumber slot);

 private:
  Result<std::unique_ptr<UdpPort>> take_step(host::SlotNumber slot, Instant now);

  Worker& worker_;
  uint16_t port_;
  UdpPort::Handler& handler_;
  core::Observer* observer_;
  PortGroup::Application application_;
  Backoff wait_;
  Instant last_step_{};
  bool is_holder_alive_ = false;  // So there is no need to wait for it to finish dying.
};

}  // namespace farwire::roce
