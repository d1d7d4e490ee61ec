#pragma once

// Socket addresses, events and connections of rdma_cm.

#include <rdma/rdma_cma.h>

#include <string>

#include "harness/process.hpp"
#include "harness/verbs.hpp"

void PrintTo(rdma_cm_event_type type, std::ostream* out);

namespace behaviour {

class Address {
 public:
  Address() = default;
  explicit Address(const sockaddr* address);
  explicit Address(const char* numeric_host);

  // The address of the device's interface: the first that is not loopback, else loopback's.
  static Address of_host(int family = AF_INET);
  // The same for the host of a Process that this one starts.
  static Address of_other_host(int family = AF_INET);
  static Address local(rdma_cm_id* id) { return Address(rdma_get_local_addr(id)); }
  static Address peer(rdma_cm_id* id) { return Address(rdma_get_peer_addr(id)); }

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  std::string host() const;
  uint16_t port() const;
  Address with_port(uint16_t number) const;
  std::string text() const { return host() + " port " + std::to_string(port()); }

 private:
  sockaddr_in6 storage_{};  // Or a sockaddr_in, which has its port in the same place.
};

bool has_ipv6();

// A copy of an event that is already acknowledged.
struct CmEvent : rdma_cm_event {
  std::string private_data;
};

using Id = Owned<rdma_cm_id>;

// An event channel and the steps that lead up to a connection.
class Cm {
 public:
  Cm() : channel_(own(rdma_create_event_channel())) {}
  rdma_event_channel* channel() const { return channel_.get(); }
  bool has_event() const { return is_readable(channel_->fd); }

  CmEvent next(Here here = Here()) const;
  CmEvent expect(rdma_cm_event_type type, Here here = Here()) const;

  Id make_id(rdma_port_space space = RDMA_PS_TCP) const;
  Id bind(Address address, rdma_port_space space = RDMA_PS_TCP, Here here = Here()) const;
  // Listens on a free port, and tells `client` where.
  Id listen(const Link& client, Address address = Address::of_host(),
            rdma_port_space space = RDMA_PS_TCP, Here here = Here()) const;
  // An id with its address and route resolved.
  Id resolve(Address server, rdma_port_space space = RDMA_PS_TCP, sockaddr* source = nullptr,
             Here here = Here()) const;
  // The new id of the next connection request.
  Id next_request(Here here = Here()) const;

 private:
  Owned<rdma_event_channel> channel_;
};

// The parameters refer to `private_data`.
rdma_conn_param parameters(std::string_view private_data = {});
ibv_qp_init_attr small_qp(ibv_qp_type type = IBV_QPT_RC, ibv_cq* cq = nullptr);

// Makes QPs until one has the number of a QP that was destroyed.
Owned<ibv_qp> create_qp_with_number(ibv_pd* pd, ibv_qp_init_attr init, uint32_t number);

// An id with a QP from rdma_create_qp, a CQ and a buffer.
struct Connection {
  explicit Connection(Id resolved);
  // These return once the connection is established.
  void connect(const Cm& cm, rdma_conn_param offer = parameters(), Here here = Here()) const;
  void accept(const Cm& cm, rdma_conn_param offer = parameters(), Here here = Here()) const;

  Owned<ibv_pd> pd;
  Owned<ibv_cq> cq;
  Region buffer;
  Id id;
  Qp qp;
};

// The two sides of a Send with checked data.
void send_greeting(const Qp& qp, const Region& buffer);
void expect_greeting(const Qp& qp, const Region& buffer);

using CmSide = std::function<void(const Cm&, Connection&, const Link&)>;
// Roles that establish a connection and then play a side.
Role client_role(const CmSide& side);
Role server_role(const CmSide& side);

}  // namespace behaviour
