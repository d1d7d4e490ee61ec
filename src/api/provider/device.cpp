#include "api/provider/device.hpp"

#include <algorithm>

#include "api/provider/block.hpp"

namespace farwire::detail {
namespace {

// That of siw, which unlike an adapter needs no remote rights for the target of a Read.
constexpr uint32_t siw_vendor = 0x626d74;

}  // namespace

std::string cause_of(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_WR_FLUSH_ERR: return "the peer has died, or has broken the connection";
    case IBV_WC_RETRY_EXC_ERR: return "the peer has died, or does not answer";
    case IBV_WC_REM_ACCESS_ERR: return "the peer refused an access; its region may be gone";
    case IBV_WC_REM_INV_REQ_ERR: return "the peer refused a message as too long, or a key";
    case IBV_WC_LOC_LEN_ERR: return "the peer sent a message that was longer than its receive";
    case IBV_WC_LOC_PROT_ERR: return "a local buffer went away while it was in use";
    case IBV_WC_RNR_RETRY_EXC_ERR: return "the peer had no receive posted";
    default: return fmt::format("a request failed with status {} of verbs", int{status});
  }
}

Device::Device(Stack& stack, ibv_context* context)
    : calls_(stack.calls()),
      context_(context),
      is_builtin_(stack.provider() == Provider::builtin),
      owner_((static_cast<uint32_t>(random_bits()) | 2U) & ~1U) {
  try {
    if ((errno = calls_.ibv_query_device(context, &limits_)) != 0 ||
        (domain_ = calls_.ibv_alloc_pd(context)) == nullptr ||
        (channel_ = calls_.ibv_create_comp_channel(context)) == nullptr) {
      calls_.fail(fmt::format("cannot open {}", context->device->name));
    }
    probe_ = register_memory(probe_page(), IBV_ACCESS_REMOTE_READ);
    Service::get().watch(channel_->fd, [this] { take_events(); });
  } catch (...) {
    probe_.reset();
    if (channel_ != nullptr) calls_.ibv_destroy_comp_channel(channel_);
    if (domain_ != nullptr) calls_.ibv_dealloc_pd(domain_);
    throw;
  }
}

void Device::take_events() const {
  ibv_cq* queue = nullptr;
  void* token = nullptr;
  if (calls_.ibv_get_cq_event(channel_, &queue, &token) != 0) return;
  calls_.ibv_ack_cq_events(queue, 1);
  Service::get().deliver(reinterpret_cast<Service::Token>(token), nullptr);
}

Route Device::route(const Address& local, const Address& peer) const {
  Route route{.provider = is_builtin_ ? Provider::builtin : Provider::system,
              .device = context_->device->name,
              .wire = "roce",
              .local_address = local.text(),
              .peer_address = peer.text()};
  if (is_iwarp()) {
    route.wire = "iwarp";
  } else if (is_builtin_) {
    const bool is_local = peer.host() == local.host() || peer.is_own();
    if (is_local && !lower_case(variable("FARWIRE_WIRE")).starts_with("roce")) route.wire = "shm";
  } else {
    ibv_port_attr port{};
    const verbs_context* extended = verbs_get_ctx_op(context_, query_port);
    if (extended != nullptr && extended->query_port(context_, 1, &port, sizeof port) == 0 &&
        port.link_layer != IBV_LINK_LAYER_ETHERNET) {
      route.wire = "infiniband";
    }
  }
  return route;
}

bool Device::has_windows() const {
  constexpr unsigned type_2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  return (limits_.device_cap_flags & type_2) != 0;
}

bool Device::can_invalidate() const {
  return (limits_.device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS) != 0;
}

Registration Device::try_register(std::span<const std::byte> memory, unsigned access,
                                  ibv_pd* domain) const {
  if (domain == nullptr) domain = domain_;
  auto* start = const_cast<std::byte*>(memory.data());
  const auto address = reinterpret_cast<uintptr_t>(start);
  // iWARP places the answer to a Read as it would a Write.
  if (is_foreign_iwarp() && access == IBV_ACCESS_LOCAL_WRITE && limits_.vendor_id != siw_vendor) {
    access |= IBV_ACCESS_REMOTE_WRITE;
  }
  return {calls_.ibv_reg_mr_iova2(domain, start, memory.size(), address, access), {&calls_}};
}

Registration Device::register_memory(std::span<const std::byte> memory, unsigned access,
                                     ibv_pd* domain) const {
  Registration region = try_register(memory, access, domain);
  if (region) return region;
  const int code = errno;
  const bool may_be_limit = !is_builtin_ && (code == ENOMEM || code == EPERM);
  fail(Errc::system, "cannot register {} bytes with {}: {}{}", memory.size(),
       context_->device->name, calls_.cause(code),
       may_be_limit ? "; the limit on locked memory (ulimit -l) may be too low" : "");
}

}  // namespace farwire::detail
