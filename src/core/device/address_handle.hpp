#pragma once

#include "core/device/context.hpp"

namespace farwire::core {

class AddressHandle final : public ibv_ah, public Resource {
 public:
  static Result<AddressHandle*> create(ProtectionDomain& domain, const ibv_ah_attr& address);
  const Destination& destination() const { return destination_; }

 private:
  AddressHandle(ProtectionDomain& domain, const Destination& destination);

  Use<ProtectionDomain> domain_;
  Destination destination_;
};

// The address that answers the datagram which `completion` reports.
Result<ibv_ah_attr> reply_address(const Device& device, uint8_t port, const ibv_wc& completion,
                                  const ibv_grh* header);

}  // namespace farwire::core
