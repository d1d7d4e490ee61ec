#include "api/device.hpp"

#include <algorithm>

#include "api/block.hpp"

namespace farwire::detail {
namespace {

// That of siw, which unlike an adapter needs no remote rights for the target of a Read.
constexpr uint32_t siw_vendor = 0x626d74;
constexpr uint8_t most_retries = 7;

// rdma_get_cm_event modifies the QP of an id, which only rdma_destroy_id would wait for.
struct QpOfAnId {
  std::mutex lock;
};

struct Stacks {
  std::mutex lock;
  std::optional<Stack> builtin;
  std::optional<Stack> system;
  bool has_looked_for_system = false;
};

Provider provider_from_environment() {
  const std::string_view text = variable("FARWIRE_PROVIDER");
  const std::string name = lower_case(text);
  if (name.empty() || name == "auto" || name == "automatic") return Provider::automatic;
  if (name == "system") return Provider::system;
  if (name == "builtin" || name == "built-in") return Provider::builtin;
  fail(Errc::invalid_argument,
       "FARWIRE_PROVIDER: '{}' is not valid; the values are auto, system, builtin", text);
}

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

void DestroyId::operator()(rdma_cm_id* id) const {
  if (id->qp != nullptr) {
    const std::lock_guard lock(process_wide<QpOfAnId>().lock);
    calls->rdma_destroy_qp(id);
  }
  calls->rdma_destroy_id(id);
}

Device::Device(Stack& stack, ibv_context* context)
    : calls_(stack.calls()),
      context_(context),
      is_builtin_(stack.provider() == Provider::builtin),
      owner_((static_cast<uint32_t>(random_word()) | 2U) & ~1U) {
  try {
    if ((errno = calls_.ibv_query_device(context, &limits_)) != 0 ||
        (domain_ = calls_.ibv_alloc_pd(context)) == nullptr ||
        (channel_ = calls_.ibv_create_comp_channel(context)) == nullptr) {
      fail_errno(fmt::format("cannot open {}", context->device->name));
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
    const bool is_local = peer.is_loopback() || peer.host() == local.host();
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

rdma_conn_param Device::terms(std::span<const std::byte> private_data) const {
  const auto reads = [](int limit) {
    return static_cast<uint8_t>(std::min<int>(limit, most_reads));
  };
  return {.private_data = private_data.empty() ? nullptr : private_data.data(),
          .private_data_len = static_cast<uint8_t>(private_data.size()),
          .responder_resources = reads(limits_.max_qp_rd_atom),
          .initiator_depth = reads(limits_.max_qp_init_rd_atom),
          .retry_count = most_retries,
          .rnr_retry_count = most_retries};
}

// A request is given up after eight waits of 4.096 us times two to some power. iWARP has no such
// option, and needs none.
void Device::set_peer_timeout(rdma_cm_id& id, Timeout peer_timeout) const {
  const auto units = static_cast<uint64_t>(peer_timeout / (most_retries + 1) / 4096ns);
  auto power = static_cast<uint8_t>(std::clamp(static_cast<int>(std::bit_width(units)) - 1, 1, 31));
  calls_.rdma_set_option(&id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &power, sizeof power);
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
       context_->device->name, errno_text(code),
       may_be_limit ? "; the limit on locked memory (ulimit -l) may be too low" : "");
}

Stack::Stack(const Calls& calls, Provider provider)
    : calls_(calls), provider_(provider), channel_(calls.rdma_create_event_channel()) {
  if (channel_ == nullptr) fail_errno("cannot open the RDMA connection manager");
  Service::get().watch(channel_->fd, [this] { take_events(); });
}

std::vector<Stack*> Stack::candidates(Provider wanted, const Address& address) {
  if (wanted == Provider::automatic) wanted = provider_from_environment();
  // rdma_cm gives loopback to any device, though most cannot carry it.
  if (wanted == Provider::automatic && address.is_loopback()) wanted = Provider::builtin;

  Stacks& stacks = process_wide<Stacks>();
  const std::lock_guard lock(stacks.lock);
  std::vector<Stack*> found;
  if (wanted != Provider::builtin) {
    if (!stacks.has_looked_for_system) {
      if (const auto calls = load_system_libraries()) {
        stacks.system.emplace(*calls, Provider::system);
      }
      stacks.has_looked_for_system = true;
    }
    if (stacks.system) found.push_back(&*stacks.system);
  }
  if (wanted != Provider::system) {
    if (!stacks.builtin) stacks.builtin.emplace(load_engine(), Provider::builtin);
    found.push_back(&*stacks.builtin);
  }
  if (found.empty()) {
    fail(Errc::unreachable,
         "the system provider was asked for, but there is no RDMA device, librdmacm is not "
         "installed, or 'farwire run' hides them");
  }
  return found;
}

CmId Stack::create_id(Service::Token token) {
  rdma_cm_id* id = nullptr;
  if (calls_.rdma_create_id(channel_, &id, reinterpret_cast<void*>(token), RDMA_PS_TCP) != 0) {
    fail_errno("cannot create an rdma_cm id");
  }
  return {id, {&calls_}};
}

Device& Stack::device_of(const rdma_cm_id& id) {
  ibv_context* context = id.verbs;
  if (context == nullptr) {
    ibv_context** all = calls_.rdma_get_devices(nullptr);
    if (all == nullptr) fail_errno("cannot list the devices");
    context = all[0];
    calls_.rdma_free_devices(all);
  }
  const std::lock_guard lock(lock_);
  auto& device = devices_[context];
  if (!device) device = std::make_unique<Device>(*this, context);
  return *device;
}

void Stack::take_events() {
  rdma_cm_event* raw = nullptr;
  const auto take_one = [&] {
    std::unique_lock lock(process_wide<QpOfAnId>().lock, std::defer_lock);
    if (provider_ == Provider::system) lock.lock();  // The engine has locks of its own.
    return calls_.rdma_get_cm_event(channel_, &raw) == 0;
  };
  while (take_one()) {
    const bool is_request = raw->event == RDMA_CM_EVENT_CONNECT_REQUEST;
    const auto token =
        reinterpret_cast<Service::Token>((is_request ? raw->listen_id : raw->id)->context);
    const rdma_conn_param& terms = raw->param.conn;
    const auto* data = static_cast<const std::byte*>(terms.private_data);
    const CmEvent event{this,
                        token,
                        raw->id,
                        raw->event,
                        raw->status,
                        terms.responder_resources,
                        terms.initiator_depth,
                        {data, data + (data != nullptr ? terms.private_data_len : 0)}};
    calls_.rdma_ack_cm_event(raw);
    if (!Service::get().deliver(token, &event) && is_request) {
      calls_.rdma_reject(event.id, nullptr, 0);
      calls_.rdma_destroy_id(event.id);
    }
  }
}

}  // namespace farwire::detail
