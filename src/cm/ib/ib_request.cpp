#include "cm/ib/ib_request.hpp"

#include <algorithm>

namespace farwire::cm {
namespace {

using wire::IpHeader;

// What Linux puts in its requests.
constexpr uint8_t response_timeout = 20;
constexpr uint8_t max_cm_retries = 15;
constexpr uint16_t permissive_lid = 0xffff;
// About a second. Linux waits this long to repeat a lost reply, and ignores repeated requests.
constexpr uint8_t own_response_timeout = 18;

Result<> fill_request_data(std::span<std::byte> to, const Path& path, const Terms& terms) {
  if (auto fits = check_size(terms.private_data.size(), to.size() - IpHeader::size); !fits) {
    return fits;
  }
  IpHeader{path.remote.ip.is_ipv4(), path.local.port, path.local.ip.bytes, path.remote.ip.bytes}
      .emit(to.first<IpHeader::size>());
  std::copy(terms.private_data.begin(), terms.private_data.end(), to.begin() + IpHeader::size);
  return {};
}

}  // namespace

uint64_t service_id_of(rdma_port_space space, uint16_t port) {
  return uint64_t{space} << 16 | port;
}

Result<> check_size(size_t size, size_t room) {
  if (size > room) return fail(EINVAL, "{} bytes of private data do not fit in {}", size, room);
  return {};
}

Result<wire::CmMessage::Body> make_request(const host::PortIdentity& port, const Path& path,
                                           const Terms& terms) {
  const uint64_t service_id = service_id_of(path.space, path.remote.port);
  if (path.qp_type == IBV_QPT_UD) {
    wire::ServiceRequest lookup{service_id, host::PortIdentity::pkey};
    return fill_request_data(lookup.private_data, path, terms).map([&] {
      return wire::CmMessage::Body(lookup);
    });
  }
  const uint16_t lid = path.is_remote ? permissive_lid : port.lid;
  wire::ConnectRequest request{.service_id = service_id,
                               .guid = port.guid,
                               .qp_number = terms.qp_number,
                               .first_psn = terms.first_psn,
                               .responder_resources = terms.responder_resources,
                               .initiator_depth = terms.initiator_depth,
                               .remote_response_timeout = response_timeout,
                               .local_response_timeout = own_response_timeout,
                               .service_type = path.qp_type == IBV_QPT_UC
                                                   ? wire::ServiceType::unreliable
                                                   : wire::ServiceType::reliable,
                               .flow_control = terms.flow_control,
                               .has_srq = terms.has_srq,
                               .retry_count = terms.retry_count,
                               .rnr_retry_count = terms.rnr_retry_count,
                               .max_cm_retries = max_cm_retries,
                               .partition_key = host::PortIdentity::pkey,
                               .path_mtu = static_cast<uint8_t>(path.mtu),
                               .local_lid = lid,
                               .remote_lid = lid,
                               .local_gid = path.local.ip.bytes,
                               .remote_gid = path.remote.ip.bytes,
                               .traffic_class = path.traffic_class,
                               .hop_limit = hop_limit,
                               .ack_timeout = path.ack_timeout};
  return fill_request_data(request.private_data, path, terms).map([&] {
    return wire::CmMessage::Body(request);
  });
}

std::optional<IncomingRequest> read_request(const wire::CmMessage& message) {
  IncomingRequest incoming{.path = {.qp_type = IBV_QPT_UD}};
  uint64_t service_id = 0;
  std::span<const std::byte> data;
  if (const auto* request = std::get_if<wire::ConnectRequest>(&message.body)) {
    if (request->service_type > wire::ServiceType::unreliable || request->path_mtu < IBV_MTU_256 ||
        request->path_mtu > IBV_MTU_4096) {
      return std::nullopt;
    }
    service_id = request->service_id;
    data = request->private_data;
    incoming.path = {
        .qp_type = request->service_type == wire::ServiceType::reliable ? IBV_QPT_RC : IBV_QPT_UC,
        .mtu = static_cast<ibv_mtu>(request->path_mtu),
        .traffic_class = request->traffic_class,
        .ack_timeout = request->ack_timeout};
    incoming.terms = {.qp_number = request->qp_number,
                      .first_psn = request->first_psn,
                      .responder_resources = request->responder_resources,
                      .initiator_depth = request->initiator_depth,
                      .retry_count = request->retry_count,
                      .rnr_retry_count = request->rnr_retry_count,
                      .flow_control = request->flow_control,
                      .has_srq = request->has_srq};
  } else if (const auto* lookup = std::get_if<wire::ServiceRequest>(&message.body)) {
    service_id = lookup->service_id;
    data = lookup->private_data;
  } else {
    return std::nullopt;
  }

  const auto header = IpHeader::parse(data.first<IpHeader::size>());
  if (!header || service_id >> 16 > RDMA_PS_IB) return std::nullopt;
  const auto family = static_cast<sa_family_t>(header->is_ipv4 ? AF_INET : AF_INET6);
  incoming.path.space = static_cast<rdma_port_space>(service_id >> 16);
  incoming.path.local = {family, {header->destination}, static_cast<uint16_t>(service_id)};
  incoming.path.remote = {family, {header->source}, header->source_port};
  incoming.terms.private_data = data.subspan(IpHeader::size);
  return incoming;
}

}  // namespace farwire::cm
