#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "host/ip_address.hpp"
#include "util/error.hpp"
#include "util/time.hpp"
#include "worker/worker.hpp"

// The seam between rdma_cm's identifiers and a protocol that makes connections. Every call, in
// either direction, comes with the worker's lock held. Listening and connecting may give not_yet().
namespace farwire::cm {

// The two ends of a connection, from this side.
struct Path {
  rdma_port_space space;
  ibv_qp_type qp_type;
  host::SocketAddress local;
  host::SocketAddress remote;
  ibv_mtu mtu;
  uint8_t traffic_class;
  uint8_t ack_timeout;
  bool is_remote;       // The peer is outside this network namespace.
  bool is_other_users;  // It is inside, and has called from another user's process.
};

// The way to another host.
struct Route {
  host::IpAddress source;
  uint32_t scope;  // For link-local addresses.
  ibv_mtu mtu;
};

// What one side offers.
struct Terms {
  uint32_t qp_number;
  uint32_t first_psn;
  uint32_t queue_key;
  uint8_t responder_resources;
  uint8_t initiator_depth;
  uint8_t retry_count;
  uint8_t rnr_retry_count;  // For the other side's Sends.
  bool flow_control;
  bool has_srq;
  std::span<const std::byte> private_data;  // Valid during the call.
};

// One attempt to connect, and the connection that comes of it. Destroying it rejects or
// disconnects as its state requires.
class Session {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // The active side must go on to confirm() or reject(), unless the QP is UD.
    virtual void on_accepted(const Terms& theirs) REQUIRES(worker_lock) = 0;
    // ESTABLISHED on the passive side; REJECTED, UNREACHABLE, DISCONNECTED or TIMEWAIT_EXIT.
    virtual void on_event(rdma_cm_event_type type, int status,
                          std::span<const std::byte> private_data) REQUIRES(worker_lock) = 0;
  };

  virtual ~Session() = default;
  virtual void observe(Observer& observer) = 0;
  // Smaller than was asked for, if the peer could not carry that.
  virtual ibv_mtu path_mtu() const = 0;

  // These check a call before the caller changes its QP for it.
  virtual Result<> can_accept(size_t private_size) const = 0;
  virtual bool can_disconnect() const = 0;

  virtual void accept(const Terms& ours) REQUIRES(worker_lock) = 0;
  virtual Result<> reject(std::span<const std::byte> private_data) REQUIRES(worker_lock) = 0;
  virtual Result<> confirm() REQUIRES(worker_lock) = 0;
  // Traffic has arrived, so the passive side need not wait for a confirmation.
  virtual Result<> assume_confirmed() REQUIRES(worker_lock) = 0;
  virtual void disconnect() REQUIRES(worker_lock) = 0;
};

inline constexpr uint8_t hop_limit = 64;

// Takes requests at a port for as long as it lives.
class Listener {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // Whether the backlog allows another request from another host.
    virtual bool has_room() const = 0;
    virtual bool has_room_for_other_users() const { return true; }
    // What the program has asked for, or 0.
    virtual uint8_t traffic_class() const { return 0; }
    virtual void on_request(std::unique_ptr<Session> session, const Path& path, const Terms& theirs)
        REQUIRES(worker_lock) = 0;
  };

  virtual ~Listener() = default;
};

// How an id means to use its port.
struct PortUse {
  rdma_port_space space;
  ibv_qp_type qp_type;
  bool shares;  // RDMA_OPTION_ID_REUSEADDR
  bool ipv6_only;
  bool may_listen;
};

// A local address that an id holds. It must outlive its listener.
class Port {
 public:
  virtual ~Port() = default;
  virtual uint16_t number() const = 0;
  // The option may have changed since the bind.
  virtual Result<std::unique_ptr<Listener>> listen(bool ipv6_only, Listener::Observer& observer)
      REQUIRES(worker_lock) = 0;
  virtual Result<std::unique_ptr<Session>> connect(const Path& path, const Terms& ours,
                                                   Session::Observer& observer)
      REQUIRES(worker_lock) = 0;
};

class Connector {
 public:
  virtual ~Connector() = default;
  // Routing picks the source if `local` is a wildcard.
  virtual Result<Route> route(const host::SocketAddress& local, const host::SocketAddress& remote)
      REQUIRES(worker_lock) = 0;
  // It picks a port if `address` has none.
  virtual Result<std::unique_ptr<Port>> bind(const host::SocketAddress& address, const PortUse& use)
      REQUIRES(worker_lock) = 0;
  // Whether a QP changes as a reply arrives, which Linux's drivers do for iWARP, and not as the
  // program takes the event.
  virtual bool changes_qps_at_once() const { return false; }
  // The process is ending. With no lock held, and safe in a signal handler.
  virtual void before_exit() {}
};

}  // namespace farwire::cm
