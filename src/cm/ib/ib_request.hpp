#pragma once

#include <optional>

#include "cm/connector.hpp"
#include "host/port_identity.hpp"
#include "wire/cm_message.hpp"

// rdma_cm's paths and terms as requests of the InfiniBand CM: annex A11 of the specification.
namespace farwire::cm {

struct IncomingRequest {
  Path path;
  Terms terms;  // Its private data points into the message.
};

uint64_t service_id_of(rdma_port_space space, uint16_t port);
// EINVAL if `size` bytes of private data exceed the room for them.
Result<> check_size(size_t size, size_t room);

Result<wire::CmMessage::Body> make_request(const host::PortIdentity& port, const Path& path,
                                           const Terms& terms);
// Empty unless the message is a request in rdma_cm's form. A lookup names no MTU.
std::optional<IncomingRequest> read_request(const wire::CmMessage& message);

}  // namespace farwire::cm
