#include "harness/cm.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <array>
#include <cstring>
#include <ostream>
#include <utility>

void PrintTo(rdma_cm_event_type type, std::ostream* out) { *out << rdma_event_str(type); }

namespace behaviour {
namespace {

constexpr int resolve_ms = 5000;
constexpr size_t greeting_size = 300;

std::optional<Address> find_address(int family, bool loopback) {
  ifaddrs* list = nullptr;
  check(getifaddrs(&list));
  std::optional<Address> found;
  for (const ifaddrs* entry = list; entry != nullptr && !found; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family) continue;
    if (((entry->ifa_flags & IFF_LOOPBACK) != 0) != loopback) continue;
    const Address address(entry->ifa_addr);
    if (!address.host().starts_with("fe80:")) found = address;
  }
  freeifaddrs(list);
  return found;
}

ibv_qp* create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_cq* cq) {
  auto init = small_qp(id->qp_type, cq);
  check(rdma_create_qp(id, pd, &init));
  return id->qp;
}

}  // namespace

Address::Address(const sockaddr* address) {
  const bool ipv6 = address->sa_family == AF_INET6;
  std::memcpy(&storage_, address, ipv6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in));
}

Address::Address(const char* numeric_host) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST};
  addrinfo* found = nullptr;
  if (getaddrinfo(numeric_host, nullptr, &hints, &found) != 0) fail("not a numeric address");
  *this = Address(found->ai_addr);
  freeaddrinfo(found);
}

Address Address::of_host(int family) {
  return find_address(family, false).value_or(Address(family == AF_INET ? "127.0.0.1" : "::1"));
}

Address Address::of_other_host(int family) {
  Process scout([=](const Link& link) { link.tell(of_host(family)); });
  const auto address = scout.link().hear<Address>();
  scout.join();
  return address;
}

std::string Address::host() const {
  std::array<char, NI_MAXHOST> text{};
  const int error = getnameinfo(reinterpret_cast<const sockaddr*>(&storage_), sizeof storage_,
                                text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return error == 0 ? text.data() : "no address";
}

uint16_t Address::port() const { return ntohs(storage_.sin6_port); }

Address Address::with_port(uint16_t number) const {
  Address copy = *this;
  copy.storage_.sin6_port = htons(number);
  return copy;
}

bool has_ipv6() { return find_address(AF_INET6, true).has_value(); }

CmEvent Cm::next(Here here) const {
  if (!is_readable(channel_->fd, patience)) fail("no rdma_cm event", here);
  rdma_cm_event* event = nullptr;
  check(rdma_get_cm_event(channel(), &event), here);
  CmEvent copy{*event, {}};
  // Both members of the union begin with the private data.
  if (const auto* data = static_cast<const char*>(event->param.conn.private_data)) {
    copy.private_data.assign(data, event->param.conn.private_data_len);
  }
  check(rdma_ack_cm_event(event), here);
  return copy;
}

CmEvent Cm::expect(rdma_cm_event_type type, Here here) const {
  auto event = next(here);
  if (event.event != type) {
    fail(std::string(rdma_event_str(event.event)) + " with status " + std::to_string(event.status) +
             " instead of " + rdma_event_str(type),
         here);
  }
  return event;
}

Id Cm::make_id(rdma_port_space space) const {
  rdma_cm_id* id = nullptr;
  check(rdma_create_id(channel(), &id, nullptr, space));
  return own(id);
}

Id Cm::bind(Address address, rdma_port_space space, Here here) const {
  auto id = make_id(space);
  check(rdma_bind_addr(id.get(), address.get()), here);
  return id;
}

Id Cm::listen(const Link& client, Address address, rdma_port_space space, Here here) const {
  auto id = bind(address, space, here);
  check(rdma_listen(id.get(), 0), here);
  client.tell(Address::local(id.get()));
  return id;
}

Id Cm::resolve(Address server, rdma_port_space space, sockaddr* source, Here here) const {
  auto id = make_id(space);
  check(rdma_resolve_addr(id.get(), source, server.get(), resolve_ms), here);
  expect(RDMA_CM_EVENT_ADDR_RESOLVED, here);
  check(rdma_resolve_route(id.get(), resolve_ms), here);
  expect(RDMA_CM_EVENT_ROUTE_RESOLVED, here);
  return id;
}

Id Cm::next_request(Here here) const { return own(expect(RDMA_CM_EVENT_CONNECT_REQUEST, here).id); }

rdma_conn_param parameters(std::string_view private_data) {
  return {.private_data = private_data.data(),
          .private_data_len = static_cast<uint8_t>(private_data.size()),
          .responder_resources = 4,
          .initiator_depth = 4,
          .retry_count = 7,
          .rnr_retry_count = 7};
}

ibv_qp_init_attr small_qp(ibv_qp_type type, ibv_cq* cq) {
  return {.send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1, 0}, .qp_type = type};
}

Owned<ibv_qp> create_qp_with_number(ibv_pd* pd, ibv_qp_init_attr init, uint32_t number) {
  for (int tries = 0; tries < 20'000; ++tries) {
    auto qp = own(ibv_create_qp(pd, &init));
    if (qp->qp_num == number) return qp;
  }
  fail("the QP's number is never used again");
}

Connection::Connection(Id resolved)
    : pd(own(ibv_alloc_pd(check(resolved->verbs)))),
      cq(own(ibv_create_cq(resolved->verbs, 32, nullptr, nullptr, 0))),
      buffer(pd.get(), 4 * page),
      id(std::move(resolved)),
      qp(create_qp(id.get(), pd.get(), cq.get())) {}

void Connection::connect(const Cm& cm, rdma_conn_param offer, Here here) const {
  check(rdma_connect(id.get(), &offer), here);
  cm.expect(RDMA_CM_EVENT_ESTABLISHED, here);
}

void Connection::accept(const Cm& cm, rdma_conn_param offer, Here here) const {
  check(rdma_accept(id.get(), &offer), here);
  cm.expect(RDMA_CM_EVENT_ESTABLISHED, here);
}

void send_greeting(const Qp& qp, const Region& buffer) {
  fill(buffer.bytes(0, greeting_size), 7);
  qp.post(Wr::send({buffer.sge(0, greeting_size)}));
  next_success(qp.get()->send_cq);
}

void expect_greeting(const Qp& qp, const Region& buffer) {
  qp.post_receive({buffer.sge()});
  EXPECT_EQ(next_success(qp.get()->recv_cq).byte_len, greeting_size);
  EXPECT_TRUE(holds(buffer.bytes(0, greeting_size), 7));
}

Role client_role(const CmSide& side) {
  return [side](const Link& link) {
    const Cm cm;
    Connection connection(cm.resolve(link.hear<Address>()));
    connection.connect(cm);
    link.sync();
    side(cm, connection, link);
  };
}

Role server_role(const CmSide& side) {
  return [side](const Link& link) {
    const Cm cm;
    const Id listener = cm.listen(link);
    Connection connection(cm.next_request());
    connection.accept(cm);
    link.sync();
    side(cm, connection, link);
  };
}

}  // namespace behaviour
