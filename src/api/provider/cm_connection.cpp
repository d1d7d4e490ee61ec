#include "api/provider/cm_connection.hpp"

#include <algorithm>

namespace farwire::detail {
namespace {

constexpr uint8_t most_reads = 16;
constexpr uint8_t most_retries = 7;
constexpr int resolve_milliseconds = 2000;

uint8_t at_most(uint8_t wanted, int limit) {
  return static_cast<uint8_t>(std::min<int>(wanted, limit));
}

}  // namespace

std::vector<Way> ways_to(const std::vector<Address>& addresses, Provider provider) {
  std::vector<Way> ways;
  for (const Address& address : addresses) {
    for (Stack* stack : Stack::candidates(provider, address)) ways.push_back({stack, address});
  }
  return ways;
}

void CmConnection::resolve(Way way, std::optional<Address> source, Service::Token token) {
  peer_address_ = way.address;
  is_request_ = false;
  reads_served_ = reads_started_ = most_reads;
  id_ = way.stack->create_id(token);
  const Calls& calls = way.stack->calls();
  if (calls.rdma_resolve_addr(id_.get(), source ? source->raw() : nullptr, way.address.raw(),
                              resolve_milliseconds) != 0) {
    fail(Errc::unreachable, "{}", calls.cause(errno));
  }
}

void CmConnection::adopt(const CmEvent& request, CmId id, Service::Token token) {
  id_ = std::move(id);
  id_->context = reinterpret_cast<void*>(token);
  is_request_ = true;
  reads_served_ = std::min(request.reads_served, most_reads);
  reads_started_ = std::min(request.reads_started, most_reads);
  note_route(*request.stack);
}

void CmConnection::note_route(Stack& stack) {
  local_address_ = Address(rdma_get_local_addr(id_.get()));
  peer_address_ = Address(rdma_get_peer_addr(id_.get()));
  device_ = &stack.device_of(*id_);
}

CmConnection::Progress CmConnection::on_event(const CmEvent& event) {
  const Calls& calls = event.stack->calls();
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_CHANGE: return Progress::pending;
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (calls.rdma_resolve_route(id_.get(), resolve_milliseconds) == 0) return Progress::pending;
      fail(Errc::unreachable, "{}", calls.cause(errno));
    case RDMA_CM_EVENT_ROUTE_RESOLVED: note_route(*event.stack); return Progress::routed;
    case RDMA_CM_EVENT_ESTABLISHED:
      // Linux's iWARP drivers disagree on whose depth that is.
      if (!device_->is_foreign_iwarp()) {
        reads_started_ = std::min(reads_started_, event.reads_started);
      }
      return Progress::established;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR: fail(Errc::unreachable, "no provider has a route to it");
    case RDMA_CM_EVENT_REJECTED:
      fail(Errc::refused, "nobody listens there, or the listener has refused");
    case RDMA_CM_EVENT_UNREACHABLE:
      fail(
          Errc::unreachable,
          "nothing answers: nobody listens on that host with the same wire, or the host is down or "
          "behind a firewall");
    default: fail(Errc::protocol, "what listens there broke off, or does not speak RDMA");
  }
}

bool CmConnection::create_qp(ibv_pd* domain, ibv_qp_init_attr& attributes, Timeout peer_timeout) {
  const Calls& calls = device_->calls();
  // A request is given up after eight waits of 4.096 us times two to some power. iWARP has no such
  // option, and needs none.
  const auto units = static_cast<uint64_t>(peer_timeout / (most_retries + 1) / 4096ns);
  auto power = static_cast<uint8_t>(std::clamp(static_cast<int>(std::bit_width(units)) - 1, 1, 31));
  calls.rdma_set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &power,
                        sizeof power);
  return calls.rdma_create_qp(id_.get(), domain, &attributes) == 0;
}

void CmConnection::establish(std::span<const std::byte> private_data) {
  reads_started_ = at_most(reads_started_, device_->limits().max_qp_init_rd_atom);
  rdma_conn_param terms{
      .private_data = private_data.empty() ? nullptr : private_data.data(),
      .private_data_len = static_cast<uint8_t>(private_data.size()),
      .responder_resources = at_most(reads_served_, device_->limits().max_qp_rd_atom),
      .initiator_depth = reads_started_,
      .retry_count = most_retries,
      .rnr_retry_count = most_retries};
  const Calls& calls = device_->calls();
  if ((is_request_ ? calls.rdma_accept : calls.rdma_connect)(id_.get(), &terms) != 0) {
    const int code = errno;
    const Errc other = is_request_ ? Errc::peer_lost : Errc::unreachable;
    fail(code == ECONNREFUSED ? Errc::refused : other, "{}", calls.cause(code));
  }
  is_request_ = false;
}

void CmConnection::close(std::span<const std::byte> refusal) noexcept {
  if (id_ && is_request_)
    id_.get_deleter().calls->rdma_reject(id_.get(), refusal.data(),
                                         static_cast<uint8_t>(refusal.size()));
  id_.reset();
}

CmId CmConnection::take_id() {
  if (id_->qp != nullptr) device_->calls().rdma_destroy_qp(id_.get());
  return std::move(id_);
}

}  // namespace farwire::detail
