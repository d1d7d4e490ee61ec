#include "core/address_handle.hpp"

#include <arpa/inet.h>

#include "core/attributes.hpp"

namespace farwire::core {

AddressHandle::AddressHandle(ProtectionDomain& domain, const Destination& destination)
    : ibv_ah{.context = domain.context, .pd = &domain},
      Resource(domain.owner(), Kind::address),
      domain_(&domain),
      destination_(destination) {}

Result<AddressHandle*> AddressHandle::create(ProtectionDomain& domain, const ibv_ah_attr& address) {
  const Lock lock(domain.device().engine_lock());
  auto destination = domain.device().resolve(address);
  if (!destination) return pass_on(destination);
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
  const auto route = load<ibv_grh>(reinterpret_cast<const std::byte*>(header));
  const uint32_t class_and_flow = ntohl(route.version_tclass_flow);
  address.is_global = 1;
  address.grh = {.dgid = route.sgid,
                 .flow_label = class_and_flow & 0xfffff,
                 .sgid_index = gid_index_for(device, from_gid(route.dgid)),
                 .hop_limit = 0xff,
                 .traffic_class = static_cast<uint8_t>(class_and_flow >> 20)};
  return address;
}

}  // namespace farwire::core
