// Which provider serves an address, and its ids and events of rdma_cm.
#include "api/provider/device.hpp"

namespace farwire::detail {
namespace {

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

void DestroyId::operator()(rdma_cm_id* id) const {
  if (id->qp != nullptr) {
    const std::lock_guard lock(process_wide<QpOfAnId>().lock);
    calls->rdma_destroy_qp(id);
  }
  calls->rdma_destroy_id(id);
}

Stack::Stack(const Calls& calls, Provider provider)
    : calls_(calls), provider_(provider), channel_(calls.rdma_create_event_channel()) {
  if (channel_ == nullptr) calls_.fail("cannot open the RDMA connection manager");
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
    calls_.fail("cannot create an rdma_cm id");
  }
  return {id, {&calls_}};
}

Device& Stack::device_of(const rdma_cm_id& id) {
  ibv_context* context = id.verbs;
  if (context == nullptr) {
    ibv_context** all = calls_.rdma_get_devices(nullptr);
    if (all == nullptr) calls_.fail("cannot list the devices");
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
