#include "core/device/address_handle.hpp"

#include <arpa/inet.h>
#include <netinet/ip.h>

#include "core/device/attributes.hpp"

namespace farwire::core {
namespace {

constexpr size_t ipv4_offset = sizeof(ibv_grh) - sizeof(iphdr);

bool has_valid_checksum(const std::byte* ipv4) {
  uint32_t sum = 0;
  for (size_t at = 0; at < sizeof(iphdr); at += 2) sum += load<uint16_t>(ipv4 + at);
  return sum % UINT16_MAX == 0;
}

// A datagram that came over IPv4 has the IP header in the last 20 of the 40 bytes, and anything in
// the first 20 (Annex A17.4.5.2). Where both readings are possible, the header's checksum decides.
Result<ibv_grh> read_route(const std::byte* bytes) {
  const auto route = load<ibv_grh>(bytes);
  const auto ipv4 = load<iphdr>(bytes + ipv4_offset);
  const bool may_be_ipv6 = ntohl(route.version_tclass_flow) >> 28 == 6;
  const bool may_be_ipv4 = ipv4.version == 4 && ipv4.ihl == sizeof ipv4 / 4;
  if (may_be_ipv4 && (!may_be_ipv6 || has_valid_checksum(bytes + ipv4_offset))) {
    return ibv_grh{.version_tclass_flow = htonl(uint32_t{ipv4.tos} << 20),
                   .sgid = to_gid(host::IpAddress::from(in_addr{ipv4.saddr})),
                   .dgid = to_gid(host::IpAddress::from(in_addr{ipv4.daddr}))};
  }
  if (may_be_ipv6) return route;
  return fail(EPROTONOSUPPORT, "the 40 bytes given as a GRH hold neither one nor an IPv4 header");
}

}  // namespace

AddressHandle::AddressHandle(ProtectionDomain& domain, const Destination& destination)
    : ibv_ah{.context = domain.context, .pd = &domain},
      Resource(domain.owner(), Kind::address),
      domain_(&domain),
      destination_(destination) {}

Result<AddressHandle*> AddressHandle::create(ProtectionDomain& domain, const ibv_ah_attr& address) {
  const Capabilities& wire = domain.device().capabilities();
  if (!wire.has_unreliable_qps) return wire.refuse("address datagrams");
  auto destination = domain.device().resolve(address);
  if (!destination) return pass_on(destination);
  const WorkerLock lock(domain.device().worker());
  return domain.owner().adopt(
      std::unique_ptr<AddressHandle>(new AddressHandle(domain, *destination)));
}

Result<ibv_ah_attr> reply_address(const Device& device, uint8_t port, const ibv_wc& completion,
                                  const ibv_grh* header) {
  ibv_ah_attr address{.dlid = completion.slid,
                      .sl = completion.sl,
                      .src_path_bits = completion.dlid_path_bits,
                      .port_num = port};
  if ((completion.wc_flags & IBV_WC_GRH) == 0) return address;
  if (header == nullptr) return fail(EINVAL, "the completion has a GRH, but none was given");
  // It lies at the start of a receive buffer, which need not be aligned.
  auto route = read_route(reinterpret_cast<const std::byte*>(header));
  if (!route) return pass_on(route);
  const uint32_t class_and_flow = ntohl(route->version_tclass_flow);
  address.is_global = 1;
  address.grh = {
      .dgid = route->sgid,
      .flow_label = class_and_flow & 0xfffff,
      .sgid_index = device.port().identity()->index_of(from_gid(route->dgid)).value_or(0),
      .hop_limit = 0xff,
      .traffic_class = static_cast<uint8_t>(class_and_flow >> 20)};
  return address;
}

}  // namespace farwire::core
