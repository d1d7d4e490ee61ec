#include "core/context.hpp"

namespace farwire::core {

Resource::Resource(Context& owner, Kind kind)
    : device_(owner.device()), owner_(owner), kind_(kind) {}

Result<std::unique_ptr<Context>> Context::open(Device& device) {
  auto signal = EventSignal::create();
  if (!signal) return pass_on(signal);
  return std::unique_ptr<Context>(new Context(device, std::move(*signal)));
}

Context::Context(Device& device, EventSignal signal)
    : verbs_context{}, device_(device), events_(std::move(signal)) {
  sz = sizeof(verbs_context);
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)
  context.cmd_fd = -1;
  context.async_fd = events_.fd();
  context.num_comp_vectors = limits::completion_vectors;
}

Result<> Context::adopt_resource(std::unique_ptr<Resource> resource) {
  auto& others = resources_[static_cast<size_t>(resource->kind_)];
  if (others.size() >= limits::other_objects) {
    return fail(ENOMEM, "the context has {} such objects, which is the limit", others.size());
  }
  others.push_front(std::move(resource));
  others.front()->place_ = others.begin();
  return {};
}

Result<> Context::stop(Resource& resource) {
  const Lock lock(device_.engine_lock());
  if (resource.users_ != 0) return fail(EBUSY, "{} other object(s) still use it", resource.users_);
  resource.stop();
  events_.withdraw(resource.async_debt_);
  return {};
}

void Context::finish(Resource& resource) {
  resource.wait_until_idle();
  const Lock lock(device_.engine_lock());
  resources_[static_cast<size_t>(resource.kind_)].erase(resource.place_);
}

Result<> Context::destroy(Resource& resource, const char* call) {
  if (auto stopped = stop(resource); !stopped) return stopped;
  resource.wait_for_acknowledgements(call);
  finish(resource);
  return {};
}

void Context::destroy_all() {
  for (auto& kind : resources_) {
    while (!kind.empty() && stop(*kind.front())) finish(*kind.front());
  }
}

Result<ProtectionDomain*> ProtectionDomain::create(Context& context) {
  const Lock lock(context.device().engine_lock());
  return context.adopt(std::unique_ptr<ProtectionDomain>(new ProtectionDomain(context)));
}

ProtectionDomain::ProtectionDomain(Context& owner)
    : ibv_pd{&owner.context, static_cast<uint32_t>(owner.device().next_domain())},
      Resource(owner, Kind::domain) {}

}  // namespace farwire::core
