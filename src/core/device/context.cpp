#include "core/device/context.hpp"

namespace farwire::core {
namespace {

std::string_view users_of(Resource::Kind kind) {
  switch (kind) {
    case Resource::Kind::srq: return "the QPs of the SRQ";
    case Resource::Kind::cq: return "the QPs of the CQ";
    case Resource::Kind::channel: return "the CQs of the channel";
    case Resource::Kind::region: return "the windows that are bound to the region";
    case Resource::Kind::thread: return "its parent domains";
    default: return "the regions, QPs and other objects of the PD";
  }
}

}  // namespace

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
  // No commands go to a kernel, but programs duplicate `cmd_fd` before they try to import it.
  context.cmd_fd = context.async_fd = events_.fd();
  context.num_comp_vectors = limits::completion_vectors;
}

Result<> Context::adopt_resource(std::unique_ptr<Resource> resource) {
  auto& others = resources_[static_cast<size_t>(resource->kind_)];
  if (others.size() >= limits::other_objects) {
    return fail(ENOMEM, "the context has {} such objects, which is the limit", others.size());
  }
  if (Observer* observer = device_.observer()) {
    if (auto admitted = observer->on_created(*resource); !admitted) return admitted;
  }
  others.push_front(std::move(resource));
  others.front()->place_ = others.begin();
  return {};
}

Result<> Context::stop(Resource& resource, bool is_asked_for) {
  const WorkerLock lock(device_.worker());
  if (resource.users_ != 0) {
    return fail(EBUSY, "it is still in use; destroy {} first", users_of(resource.kind_));
  }
  if (is_asked_for && device_.observer() != nullptr) device_.observer()->on_destroying(resource);
  resource.stop();
  events_.withdraw(resource.async_debt_);
  return {};
}

void Context::finish(Resource& resource) {
  resource.wait_until_idle();
  const WorkerLock lock(device_.worker());
  if (Observer* observer = device_.observer()) observer->on_destroyed(resource);
  resources_[static_cast<size_t>(resource.kind_)].erase(resource.place_);
}

Result<> Context::destroy(Resource& resource, const char* call) {
  if (auto stopped = stop(resource, true); !stopped) return stopped;
  resource.wait_for_acknowledgements(call);
  finish(resource);
  return {};
}

void Context::destroy_all() {
  for (auto& kind : resources_) {
    while (!kind.empty() && stop(*kind.front(), false)) finish(*kind.front());
  }
}

Result<ThreadDomain*> ThreadDomain::create(Context& context, const ibv_td_init_attr& initial) {
  if (initial.comp_mask != 0) return fail(EINVAL, "comp_mask must be 0");
  const WorkerLock lock(context.device().worker());
  return context.adopt(std::unique_ptr<ThreadDomain>(new ThreadDomain(context)));
}

Result<ProtectionDomain*> ProtectionDomain::create(Context& context) {
  const WorkerLock lock(context.device().worker());
  return context.adopt(
      std::unique_ptr<ProtectionDomain>(new ProtectionDomain(context, nullptr, nullptr)));
}

Result<ProtectionDomain*> ProtectionDomain::create_parent(
    Context& context, const ibv_parent_domain_init_attr& initial) {
  const bool has_allocator = (initial.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) != 0;
  const bool has_context = (initial.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) != 0;
  if (initial.comp_mask >= IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT << 1) {
    return fail(EINVAL, "unknown attributes in comp_mask {:#x}", initial.comp_mask);
  }
  if (initial.pd == nullptr || initial.pd->context != &context.context ||
      (initial.td != nullptr && initial.td->context != &context.context)) {
    return fail(EINVAL, "a parent domain needs a PD, and any thread domain, of its own context");
  }
  if (has_allocator && (initial.alloc == nullptr) != (initial.free == nullptr)) {
    return fail(EINVAL, "an allocator needs both alloc and free");
  }
  const WorkerLock lock(context.device().worker());
  std::unique_ptr<ProtectionDomain> parent(new ProtectionDomain(
      context, static_cast<ProtectionDomain*>(initial.pd), static_cast<ThreadDomain*>(initial.td)));
  if (has_allocator) {
    parent->allocator_ = {parent.get(), has_context ? initial.pd_context : nullptr, initial.alloc,
                          initial.free};
  }
  return context.adopt(std::move(parent));
}

ProtectionDomain::ProtectionDomain(Context& owner, ProtectionDomain* base, ThreadDomain* thread)
    : ibv_pd{&owner.context,
             static_cast<uint32_t>(base != nullptr ? base->id() : owner.device().next_domain())},
      Resource(owner, Kind::domain),
      base_(base),
      thread_(thread) {}

}  // namespace farwire::core
