#include "cm/id/addresses.hpp"

#include <arpa/inet.h>

namespace farwire::cm {
namespace {

using host::IpAddress;
using host::SocketAddress;

// 2.1 s for each try: twice the packet lifetime that Linux 6.1 assumes on RoCE, which is 18.
constexpr uint8_t default_ack_timeout = 19;

IpAddress first_gid(const host::PortIdentity& port, bool ipv4) {
  for (const host::PortIdentity::Gid& gid : port.gids) {
    if (!gid.is_empty() && gid.ip.is_ipv4() == ipv4) return gid.ip;
  }
  return IpAddress::loopback(ipv4);
}

// 0 if the peer has none that means anything here. The GRH leads to it either way.
uint16_t remote_lid(const host::PortIdentity& port, const Path& path) {
  if (port.is_ethernet) return 0;
  return path.is_remote ? port.lid_of(path.remote.ip) : port.lid;
}

}  // namespace

Result<SocketAddress> address_from(const sockaddr* address) {
  if (address == nullptr) return fail(EINVAL, "no address was given");
  if (const auto known = SocketAddress::from(address)) return *known;
  return fail(address->sa_family == AF_IB ? EAFNOSUPPORT : EINVAL,
              "address family {} is neither IPv4 nor IPv6", address->sa_family);
}

Addresses::Addresses(Manager& manager, rdma_cm_id& id)
    : manager_(manager),
      id_(id),
      path_{.space = id.ps, .qp_type = id.qp_type, .ack_timeout = default_ack_timeout} {}

void Addresses::set_ack_timeout(uint8_t code) {
  path_.ack_timeout = code;
  has_own_ack_timeout_ = true;
}

void Addresses::set_mtu(ibv_mtu mtu) {
  path_.mtu = mtu;
  path_record_.mtu = static_cast<uint8_t>(mtu);
}

Result<const Manager::OpenDevice*> Addresses::open_device() const {
  if (device_ == nullptr) return fail(EINVAL, "the id has no device: bind or resolve it first");
  return device_;
}

core::Device& Addresses::device() const {
  return device_ != nullptr ? device_->context.device() : manager_.first_device();
}

Result<> Addresses::bind(SocketAddress address, bool may_listen) {
  const bool is_wildcard = address.ip.is_wildcard();
  if (!is_wildcard && !manager_.network().owns(address.ip)) {
    return fail(EADDRNOTAVAIL, "{} is not an address of this host", address.ip.text());
  }
  auto port = manager_.connector().bind(
      address, {id_.ps, id_.qp_type, options_.reuses_address, options_.is_ipv6_only, may_listen});
  if (!port) return pass_on(port);
  port_ = std::move(*port);
  address.port = port_->number();
  path_.local = address;
  // libfabric lists nothing but loopback if binding to it gives a device, and fails on a host with
  // no other address if it does not.
  if (!is_wildcard &&
      (!address.ip.is_loopback() || manager_.network().current()->has_only_loopback())) {
    choose_device();
  }
  publish_addresses();
  return {};
}

Result<> Addresses::resolve(SocketAddress remote) {
  if (remote.ip.is_wildcard()) {
    remote.ip =
        path_.local.ip.is_wildcard() ? IpAddress::loopback(remote.ip.is_ipv4()) : path_.local.ip;
  }
  if (auto chosen = choose_source(remote); !chosen) return chosen;
  path_.remote = remote;
  choose_device();
  if (!path_.is_remote) path_.mtu = device().port().mtu();
  publish_addresses();
  return {};
}

Result<> Addresses::choose_source(SocketAddress& remote) {
  SocketAddress& local = path_.local;
  if (remote.ip.is_multicast()) {  // It needs no route, only an interface.
    if (local.ip.is_wildcard())
      local.ip = first_gid(*device().port().identity(), remote.ip.is_ipv4());
    return {};
  }
  if (manager_.network().owns(remote.ip)) {
    if (!local.ip.is_wildcard()) return {};
    const bool names_a_device =
        host::device_of_loopback(remote.ip).value_or(UINT32_MAX) < manager_.devices().size();
    local.ip = remote.ip.is_loopback() && !names_a_device ? IpAddress::loopback(remote.ip.is_ipv4())
                                                          : remote.ip;
    local.scope = remote.scope;
    return {};
  }
  auto way = manager_.connector().route(local, remote);
  if (!way) return pass_on(way);
  path_.is_remote = true;
  local.ip = way->source;
  local.scope = remote.scope = way->scope;
  path_.mtu = way->mtu;
  return {};
}

void Addresses::take_request(const Path& path, const Addresses& listener) {
  path_ = path;
  if (listener.has_own_ack_timeout_) path_.ack_timeout = listener.path_.ack_timeout;
  if (listener.path_.traffic_class != 0) path_.traffic_class = listener.path_.traffic_class;
  if (!path.is_remote && path.local.ip.is_link_local()) {
    path_.local.scope = path_.remote.scope = listener.path_.local.scope;
  }
  choose_device();
  publish_addresses();
  publish_route();
}

// The program may have made objects on the id's device already, so that never changes.
void Addresses::choose_device() {
  if (device_ != nullptr) return;
  device_ = &manager_.device_with(path_.local.ip);
  id_.verbs = &device_->context.context;
  id_.port_num = core::limits::port;
  if (id_.pd == nullptr) id_.pd = &device_->default_domain;
}

void Addresses::publish_addresses() {
  rdma_addr& shown = id_.route.addr;
  shown.src_storage = path_.local.storage();
  if (device_ == nullptr) return;
  shown.addr.ibaddr.sgid = core::to_gid(path_.local.ip);
  shown.addr.ibaddr.pkey = htons(host::PortIdentity::pkey);
  if (path_.remote.family == AF_UNSPEC) return;
  shown.dst_storage = path_.remote.storage();
  shown.addr.ibaddr.dgid = core::to_gid(path_.remote.ip);
}

void Addresses::publish_route() {
  constexpr uint8_t exactly = 2;
  const ibv_ah_attr vector = address_vector();
  const rdma_ib_addr& ends = id_.route.addr.addr.ibaddr;
  const core::Port& port = device().port();
  path_record_ = {.dgid = ends.dgid,
                  .sgid = ends.sgid,
                  .dlid = htons(vector.dlid),
                  .slid = htons(port.is_ethernet() ? 0 : port.lid()),
                  .hop_limit = vector.grh.hop_limit,
                  .traffic_class = path_.traffic_class,
                  .reversible = 1,
                  .numb_path = 1,
                  .pkey = ends.pkey,
                  .mtu_selector = exactly,
                  .mtu = static_cast<uint8_t>(path_.mtu),
                  .rate_selector = exactly,
                  .rate = IBV_RATE_100_GBPS,
                  .packet_life_time_selector = exactly,
                  .packet_life_time = static_cast<uint8_t>(std::max(path_.ack_timeout - 1, 0))};
  id_.route.path_rec = &path_record_;
  id_.route.num_paths = 1;
}

ibv_ah_attr Addresses::address_vector() const {
  const auto port = device().port().identity();
  return {.grh = {.dgid = core::to_gid(path_.remote.ip),
                  .sgid_index = port->index_of(path_.local.ip).value_or(0),
                  .hop_limit = hop_limit,
                  .traffic_class = path_.traffic_class},
          .dlid = remote_lid(*port, path_),
          .is_global = 1,
          .port_num = core::limits::port};
}

}  // namespace farwire::cm
