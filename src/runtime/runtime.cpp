#include "runtime/runtime.hpp"

#include <algorithm>

#include "cm/ib/ib_connector.hpp"
#include "cm/iwarp/iwarp_connector.hpp"
#include "inspect/sanitizers.hpp"
#include "runtime/device_handles.hpp"
#include "worker/gathering.hpp"
#include "worker/wait.hpp"

namespace farwire {
namespace {

// The holder of a worker's lock may be waiting for a lock whose holder a signal has interrupted.
constexpr Duration patience_at_exit = 1s;
// Other threads may go on posting.
constexpr int most_naps_for_posts = 100;

}  // namespace

// Assembly

Result<std::unique_ptr<Runtime>> Runtime::create(Settings settings) {
  // A sanitizer sees only what its own process does.
  if (inspect::has_sanitizer(settings)) settings.shm_tier = ShmTier::ring;
  if (auto ready = inspect::prepare_findings(settings); !ready) return pass_on(ready);
  std::unique_ptr<Runtime> runtime(new Runtime(std::move(settings)));
  if (auto assembled = runtime->assemble(); !assembled) return pass_on(assembled);
  return runtime;
}

Runtime::~Runtime() {
  for (const auto& worker : workers_) worker->stop();
}

Result<> Runtime::assemble() {
  auto network = core::HostNetwork::read(settings_);
  if (!network) return pass_on(network);
  auto ports = host::PortIdentity::derive(settings_, *(*network)->current());
  if (!ports) return pass_on(ports);

  // An iWARP listener's connection can turn out to be for any device, so those share a worker.
  while (workers_.size() < (settings_.wire == Wire::iwarp ? 1 : ports->size())) {
    auto worker = Worker::create(settings_);
    if (!worker) return pass_on(worker);
    workers_.push_back(std::move(*worker));
  }
  if (settings_.shm_tier == ShmTier::map && settings_.has_shared_memory()) {
    auto sharing = memory::PageSharing::create(workers_);
    if (!sharing) return pass_on(sharing);
    page_sharing_ = std::move(*sharing);
  }
  for (host::PortIdentity& port : *ports) {
    if (auto added = add_device(std::move(port), *network); !added) return added;
  }

  if (auto watched = (*network)->watch_by(*workers_.front()); !watched) return watched;
  for (const auto& worker : workers_) {
    if (auto started = worker->start(); !started) return started;
  }
  return {};
}

core::Capabilities Runtime::capabilities() const {
  if (settings_.wire == Wire::iwarp) return iwarp::IwarpTransport::capabilities(settings_);
  if (settings_.wire == Wire::shm)
    return {.why_only_local = "which is as far as --wire shm reaches"};
  return {};
}

Result<> Runtime::add_device(host::PortIdentity identity,
                             const std::shared_ptr<core::HostNetwork>& network) {
  const auto& worker = workers_[identity.device_index % workers_.size()];
  auto made =
      core::Device::create({settings_, capabilities(), std::move(identity), network, worker});
  if (!made) return pass_on(made);
  Stack& stack = stacks_.emplace_back(Stack{std::move(*made)});
  core::Device& device = *stack.device;
  stack.inspector = inspect::Inspector::create(device, [this](uint32_t qp_number) {
    if (cm::Manager* manager = manager_) manager->disconnect_soon(qp_number);
  });

  // A destination goes to the first transport that reaches it.
  const WorkerLock lock(*worker);
  if (settings_.has_shared_memory()) {
    auto shared_memory = shm::ShmTransport::create(device, page_sharing_.get());
    if (!shared_memory) return pass_on(shared_memory);
    stack.shared_memory = std::move(*shared_memory);
  }
  if (settings_.has_roce() || settings_.has_local_packets())
    stack.roce = std::make_unique<roce::RoceTransport>(device);
  if (settings_.wire == Wire::iwarp) {
    if (!iwarp_) iwarp_ = std::make_unique<iwarp::IwarpTransport>(device);
    device.add_transport(*iwarp_);
  }
  if (settings_.fabric.empty() && settings_.node.empty()) return {};
  if (auto joined = device.join_fabric(); !joined) return joined;
  if (stack.roce) stack.roce->follow_fabric();
  if (iwarp_ && &iwarp_->device() == &device) iwarp_->follow_fabric();
  return {};
}

std::unique_ptr<cm::Connector> Runtime::make_connector() {
  if (iwarp_) return std::make_unique<cm::IwarpConnector>(*iwarp_);
  const auto& roce = stacks_.front().roce;
  return std::make_unique<cm::IbConnector>(
      device(0), settings_.has_roce() ? &roce->management_port() : nullptr);
}

// Contexts

Result<core::Context*> Runtime::open_context(unsigned index, FillTables fill_tables) {
  return device(index).open_context().map([&](core::Context* opened) {
    opened->context.device = device_handle(settings_, index);
    fill_tables(*opened);
    return opened;
  });
}

Result<cm::Manager*> Runtime::connection_manager(FillTables fill_tables) {
  if (cm::Manager* known = manager_) return known;
  std::vector<core::Context*> contexts;
  const auto give_up = [&](Failure failure) {
    for (core::Context* context : contexts) {
      context->destroy_all();
      context->device().close_context(*context);
    }
    return failure;
  };
  for (unsigned index = 0; index < device_count(); ++index) {
    auto context = open_context(index, fill_tables);
    if (!context) return give_up(pass_on(context));
    contexts.push_back(*context);
  }
  auto manager = cm::Manager::create(contexts, make_connector());
  if (!manager) return give_up(pass_on(manager));
  return manager_ = manager->release();
}

bool Runtime::is_connection_managers(const core::Context& context) const {
  const cm::Manager* manager = manager_;
  return manager != nullptr && std::ranges::any_of(manager->devices(), [&](const auto& open) {
           return &open.context == &context;
         });
}

// The tools and kept counters follow the whole process, and moved pages may still need the
// handlers of fork.
bool Runtime::is_unused() const {
  return settings_.counter_folder.empty() && !page_sharing_ &&
         std::ranges::none_of(stacks_, [](const Stack& stack) {
           return stack.inspector || stack.device->has_contexts();
         });
}

// Tools

// Calls are the process's, so the first device counts them all.
Result<> Runtime::admit_call(const char* verb) {
  const auto& inspector = stacks_.front().inspector;
  return inspector ? inspector->admit_call(verb) : Result<>();
}

void Runtime::report_leaks() {
  const cm::Manager* manager = manager_;
  for (unsigned index = 0; index < device_count(); ++index) {
    if (const auto& inspector = stacks_[index].inspector) {
      inspector->at_exit(manager != nullptr ? &manager->devices()[index].default_domain : nullptr);
    }
  }
}

// Exit and fork

// A program may end as soon as it has seen a Write in its memory, or a completion.
void Runtime::settle_debts(Ending ending) {
  iwarp::ExitFlush flush{ending == Ending::exit ? iwarp::Input::discarded : iwarp::Input::kept};
  for (const auto& worker : workers_) {
    for (int naps = 0;; ++naps, sleep_until(Clock::now() + 1ms)) {
      // Whoever places a request answers it before letting this lock go.
      if (!worker->mutex().lock_within(patience_at_exit)) return;
      const WorkerLock lock(*worker, std::adopt_lock);
      // The timer sends what is held. Doing so here would not be safe in a signal handler.
      if (worker->is_holding_posts() && naps < most_naps_for_posts) continue;
      if (!iwarp_ || iwarp_->can_leave(flush)) break;
    }
  }
  cm::Manager* manager = manager_;
  if (manager != nullptr && ending == Ending::exit) manager->connector().before_exit();
}

void Runtime::before_fork() {
  if (page_sharing_) page_sharing_->before_fork();
  for (const auto& worker : workers_) worker->mutex().lock();
  device(0).network().mutex().lock();
  for (const Stack& stack : stacks_) stack.device->port().mutex().lock();
}

void Runtime::after_fork_in_parent() {
  // First, so that peers are served while the child copies the moved pages.
  for (const Stack& stack : stacks_) stack.device->port().mutex().unlock();
  device(0).network().mutex().unlock();
  for (const auto& worker : workers_) worker->mutex().unlock();
  if (page_sharing_) page_sharing_->after_fork_in_parent();
}

void Runtime::after_fork_in_child() {
  // First of all: until then, some of the heap may still be the parent's too.
  if (page_sharing_) page_sharing_->after_fork_in_child();
  for (const Stack& stack : stacks_) {
    stack.device->mark_inherited();
    stack.device->port().mutex().unlock();
  }
}

}  // namespace farwire
