#include "device/engine.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <thread>

#include "base/cancellation.hpp"
#include "base/log.hpp"
#include "cm/ib_connector.hpp"
#include "cm/iwarp_connector.hpp"
#include "memory/backing.hpp"

namespace farwire {
namespace {

std::mutex creation_lock;  // Not a Mutex, whose waiters would leave it locked in a child.
Engine* latest = nullptr;
bool latest_is_ours = false;
// No fork handler runs in the child of a vfork or a _Fork, so only its pid tells it from its
// parent.
std::atomic<pid_t> latest_owner{0};
std::atomic<int> settling_threads{0};
std::atomic<bool> verbose{false};
std::atomic<inspect::Inspector*> own_inspector{nullptr};

// The holder of the engine lock may be waiting for a lock whose holder a signal has interrupted.
constexpr Duration patience_at_exit = 1s;

// A handler that is registered this late runs after those of the program and the destructors of
// all its libraries, which may still use their connections.
[[gnu::destructor]] void unload() {
  Engine::at_unload();
  const auto last = [](int /*status*/, void* /*argument*/) { Engine::before_exit(); };
  if (on_exit(last, nullptr) != 0) Engine::before_exit();
}

template <size_t Size>
void set_text(char (&field)[Size], const std::string& text) {  // NOLINT(modernize-avoid-c-arrays)
  text.copy(field, Size - 1);
}

// It outlasts every engine, as lists of devices do. With the creation lock held.
ibv_device* handle_for(const Settings& settings) {
  static ibv_device handle{};
  const bool is_iwarp = settings.wire == Wire::iwarp;
  ibv_device wanted{.node_type = is_iwarp ? IBV_NODE_RNIC : IBV_NODE_CA,
                    .transport_type = is_iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB};
  set_text(wanted.name, settings.device_name);
  set_text(wanted.dev_name, "uverbs0");
  set_text(wanted.dev_path, "/sys/class/infiniband_verbs/uverbs0");
  set_text(wanted.ibdev_path, "/sys/class/infiniband/" + settings.device_name);
  // Other threads may be reading it.
  if (handle.node_type != wanted.node_type || std::strcmp(handle.name, wanted.name) != 0) {
    handle = wanted;
  }
  return &handle;
}

Result<Settings> read_settings() {
  auto settings = Settings::from_environment();
  if (settings) set_quiet(settings->quiet);
  return settings;
}

// Most programs would only report that they found no device.
Failure no_device(Error error) {
  warn("there is no device: {}", error.cause);
  error.is_expected = true;
  return Failure(std::move(error));
}

}  // namespace

Engine::Engine(std::unique_ptr<core::Device> device,
               std::unique_ptr<shm::ShmTransport> shared_memory)
    : handle_(handle_for(device->settings())),
      device_(std::move(device)),
      shared_memory_(std::move(shared_memory)),
      inherited_(latest) {
  if (device_->is_iwarp()) {
    iwarp_ = std::make_unique<iwarp::IwarpTransport>(*device_);
  } else if (device_->settings().wire != Wire::shm) {
    // After shared memory, which takes the destinations that both reach.
    roce_ = std::make_unique<roce::RoceTransport>(*device_);
  }
  inspector_ = inspect::Inspector::create(*device_, hands());
}

inspect::Faults::Hands Engine::hands() {
  const auto raise = [this](ibv_event_type type) {
    for (const auto& context : contexts_) {
      context->events().push({.element = {.port_num = core::limits::port}, .event_type = type},
                             nullptr);
    }
  };
  const auto disconnect = [this](uint32_t qp_number) {
    if (manager_) manager_->disconnect(qp_number);
  };
  return {raise, disconnect};
}

Result<Engine*> Engine::create() {
  auto device = read_settings().and_then(core::Device::create);
  if (!device) return pass_on(device);
  const Wire wire = (*device)->settings().wire;
  if (wire == Wire::roce || wire == Wire::iwarp) return new Engine(std::move(*device), nullptr);
  auto shared_memory = shm::ShmTransport::create(**device);
  if (!shared_memory) return pass_on(shared_memory);
  return new Engine(std::move(*device), std::move(*shared_memory));
}

std::unique_lock<std::mutex> Engine::lock_creation() {
  // Before the lock, which a fork by another thread would otherwise leave held in the child.
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once,
               [] { pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child); });
  return std::unique_lock(creation_lock);
}

Result<Engine*> Engine::find_or_create() {
  if (latest_is_ours) return latest;
  auto engine = create();
  if (!engine) return no_device(engine.error());
  latest = *engine;
  latest_is_ours = true;
  latest_owner = getpid();
  verbose = latest->device_->settings().verbose;
  own_inspector = latest->inspector_.get();
  return engine;
}

// With rdma-core nothing stays open after the last context, and daemons go on to close all of their
// descriptors. But the progress thread cannot be stopped, the tools and kept counters follow the
// whole process, and moved pages may still need the handlers of fork.
void Engine::take_apart_if_unused() {
  const Settings& settings = latest->device_->settings();
  if (latest->is_given_out_ || !latest->contexts_.empty() ||
      latest->device_->progress().thread_count() != 0 || latest->inspector_ ||
      !settings.counter_folder.empty() || settings.shm_tier == ShmTier::map) {
    return;
  }
  // A thread that is ending the process counts itself first, so one of us sees the other.
  const pid_t owner = latest_owner.exchange(0);
  if (settling_threads != 0) {
    latest_owner = owner;
    return;
  }
  latest_is_ours = false;
  delete std::exchange(latest, latest->inherited_);
}

Result<Engine*> Engine::get() {
  const auto lock = lock_creation();
  auto engine = find_or_create();
  if (engine) latest->is_given_out_ = true;
  return engine;
}

Result<ibv_device*> Engine::handle() {
  const auto lock = lock_creation();
  if (latest_is_ours) return handle_for(latest->device_->settings());
  const auto settings = read_settings();
  const auto identity = settings.and_then(host::PortIdentity::read);
  if (!identity) return no_device(identity.error());
  return handle_for(*settings);
}

Result<uint64_t> Engine::guid() {
  const auto lock = lock_creation();
  if (latest_is_ours) return latest->device_->identity().guid;
  return read_settings().and_then(host::PortIdentity::read).map([](const auto& identity) {
    return identity.guid;
  });
}

bool Engine::is_of_this_process() { return latest_owner != 0 && latest_owner == getpid(); }

bool Engine::is_verbose() { return verbose; }

Result<> Engine::admit_call(const char* verb) {
  // The call that would start the engine counts too.
  const std::string_view name = verb;
  if (own_inspector == nullptr && (name.starts_with("rdma_create_") || name == "ibv_open_device") &&
      std::getenv("FARWIRE_FAULT") != nullptr) {
    if (auto engine = get(); !engine) return pass_on(engine);
  }
  inspect::Inspector* inspector = own_inspector;
  return inspector != nullptr ? inspector->admit_call(verb) : Result<>();
}

void Engine::at_unload() {
  if (inspect::Inspector* inspector = own_inspector) {
    inspector->at_exit(latest->manager_ ? latest->manager_->default_domain() : nullptr);
  }
}

Result<core::Context*> Engine::open_context(FillTables fill_tables) {
  const auto creation = lock_creation();
  if (auto engine = find_or_create(); !engine) return pass_on(engine);
  auto context = [&] {
    const Lock lock(latest->device_->engine_lock());
    return latest->open_context_locked(fill_tables);
  }();
  if (!context) take_apart_if_unused();
  return context;
}

Result<core::Context*> Engine::open_context_locked(FillTables fill_tables) {
  auto context = core::Context::open(*device_);
  if (!context) return pass_on(context);
  (*context)->context.device = handle_;
  fill_tables(**context);
  return contexts_.emplace_back(std::move(*context)).get();
}

void Engine::close_context(core::Context& context) {
  Engine& engine = *latest;  // It stays while it has a context.
  {
    // Some programs close the context that rdma_cm gave them, which its other ids still use.
    const Lock lock(engine.device_->engine_lock());
    if (engine.manager_ && &engine.manager_->context() == &context) return;
  }
  context.destroy_all();
  const auto creation = lock_creation();
  {
    const Lock lock(engine.device_->engine_lock());
    std::erase_if(engine.contexts_, [&](const auto& known) { return known.get() == &context; });
  }
  take_apart_if_unused();
}

Result<cm::Manager*> Engine::connection_manager(FillTables fill_tables) {
  const Lock lock(device_->engine_lock());
  if (!manager_) {
    auto context = open_context_locked(fill_tables);
    if (!context) return pass_on(context);
    manager_ = std::make_unique<cm::Manager>(**context, make_connector());
  }
  return manager_.get();
}

std::unique_ptr<cm::Connector> Engine::make_connector() {
  if (iwarp_) return std::make_unique<cm::IwarpConnector>(*iwarp_);
  return std::make_unique<cm::IbConnector>(*device_, roce_ ? &roce_->management_port() : nullptr);
}

memory::PageSharing* Engine::page_sharing() {
  return latest->shared_memory_ ? latest->shared_memory_->page_sharing() : nullptr;
}

// A program may end as soon as it has seen a Write in its memory, or a completion. Says whether the
// engine is this process's, and able to work.
bool Engine::settle_debts(iwarp::Input input) {
  if (!is_of_this_process()) return false;
  struct Count {
    Count() { ++settling_threads; }
    ~Count() { --settling_threads; }
  } const count;
  if (latest_owner == 0 || !latest_is_ours) return false;
  const NoCancellation no_cancellation;
  Mutex& engine_lock = latest->device_->engine_lock();
  for (iwarp::Departure departure{.input = input};; std::this_thread::sleep_for(1ms)) {
    // Whoever places a request answers it before letting this lock go.
    if (!engine_lock.lock_within(patience_at_exit)) return false;
    const Lock lock(engine_lock, std::adopt_lock);
    if (!latest->iwarp_ || latest->iwarp_->can_leave(departure)) return true;
  }
}

void Engine::before_exit() {
  if (settle_debts(iwarp::Input::discarded)) cm::Farewell::run_at_exit();
}

void Engine::before_exec() { settle_debts(iwarp::Input::kept); }

void Engine::before_fork() {
  creation_lock.lock();
  if (!latest_is_ours) return;
  const NoCancellation no_cancellation;
  if (auto* sharing = page_sharing()) sharing->before_fork();
  latest->device_->engine_lock().lock();
}

void Engine::after_fork_in_parent() {
  if (latest_is_ours) {
    const NoCancellation no_cancellation;
    // First, so that peers are served while the child copies the moved pages.
    latest->device_->engine_lock().unlock();
    if (auto* sharing = page_sharing()) sharing->after_fork_in_parent();
  }
  creation_lock.unlock();
}

void Engine::after_fork_in_child() {
  if (latest_is_ours) {
    // First of all: until then, some of the heap may still be the parent's too.
    if (auto* sharing = page_sharing()) sharing->after_fork_in_child();
    latest->device_->mark_inherited();
    latest_is_ours = false;
    own_inspector = nullptr;
  }
  memory::reset_after_fork();
  Descriptor::close_all_after_fork();
  creation_lock.unlock();
}

}  // namespace farwire
