#include "runtime/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "memory/backing.hpp"
#include "runtime/device_handles.hpp"
#include "runtime/last_thread.hpp"
#include "settings/variables.hpp"
#include "util/cancellation.hpp"
#include "util/log.hpp"

namespace farwire::process {
namespace {

std::mutex creation_lock;  // Not a Mutex, whose waiters would leave it locked in a child.
Runtime* runtime = nullptr;
// No fork handler runs in the child of a vfork or a _Fork, so only its pid tells it from its
// parent.
std::atomic<pid_t> runtime_owner{0};
std::atomic<int> ending_threads{0};
std::atomic<bool> verbose{false};
std::atomic<Runtime*> with_tools{nullptr};  // The same, if a tool keeps it for good.

// Keeps the runtimes of parents from looking like leaks.
struct Inherited {
  const Runtime* runtime;
  const Inherited* earlier;
};
const Inherited* inherited = nullptr;

void before_fork() {
  creation_lock.lock();
  const NoCancellation no_cancellation;
  if (runtime != nullptr) runtime->before_fork();
}

void after_fork_in_parent() {
  const NoCancellation no_cancellation;
  if (runtime != nullptr) runtime->after_fork_in_parent();
  creation_lock.unlock();
}

void after_fork_in_child() {
  if (runtime != nullptr) {
    runtime->after_fork_in_child();
    inherited = new (std::nothrow) Inherited{std::exchange(runtime, nullptr), inherited};
  }
  runtime_owner = 0;
  with_tools = nullptr;
  memory::reset_after_fork();
  Descriptor::close_all_after_fork();
  last_thread::watch_main_thread();
  creation_lock.unlock();
}

// This is the main thread, unless another has called dlopen.
[[gnu::constructor]] void load() {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  last_thread::watch_main_thread();
}

// A handler that is registered this late runs after those of the program and the destructors of
// all its libraries, which may still use their connections.
[[gnu::destructor]] void unload() {
  if (Runtime* watched = with_tools) watched->report_leaks();
  const auto last = [](int /*status*/, void* /*argument*/) { before_exit(); };
  if (on_exit(last, nullptr) != 0) before_exit();
}

Result<Settings> read_settings() {
  auto settings = Settings::from_environment();
  if (!settings) return settings;
  set_quiet(settings->quiet);
  insist_on_failures(settings->verbose);
  if (static bool has_warned = false; !std::exchange(has_warned, true)) {
    for (const UnknownVariable& variable : unknown_variables()) warn("{}", variable.warning);
  }
  return settings;
}

// Most programs would only report that they found no device.
Failure no_device(SystemError error) {
  warn_of_failure("there is no device: {}", error.cause);
  error.is_expected = true;
  return Failure(std::move(error));
}

Failure no_such_device() { return fail(EINVAL, "the device is not from ibv_get_device_list"); }

// These two need the creation lock.
Result<> create_runtime_if_none() {
  if (runtime != nullptr) return {};
  auto made = read_settings().and_then(Runtime::create);
  if (!made) return no_device(made.error());
  runtime = made->release();
  runtime_owner = getpid();
  verbose = runtime->settings().verbose;
  if (runtime->device(0).observer() != nullptr) with_tools = runtime;
  last_thread::set_own_threads(runtime->thread_count());
  return {};
}

void destroy_runtime_if_unused() {
  if (!runtime->is_unused()) return;
  // A thread that is ending the process counts itself first, so one of us sees the other.
  const pid_t owner = runtime_owner.exchange(0);
  if (ending_threads != 0) {
    runtime_owner = owner;
    return;
  }
  last_thread::set_own_threads(0);
  delete std::exchange(runtime, nullptr);
}

void settle_debts(Runtime::Ending ending) {
  if (!has_runtime()) return;
  const NoCancellation no_cancellation;
  ++ending_threads;
  if (runtime_owner != 0) runtime->settle_debts(ending);
  --ending_threads;
}

}  // namespace

Result<std::vector<ibv_device*>> list_devices() {
  const std::scoped_lock lock(creation_lock);
  const auto settings = runtime != nullptr ? runtime->settings() : read_settings();
  // Without a runtime, the list is a promise that the devices can be opened.
  const auto count = runtime != nullptr
                         ? size_t{runtime->device_count()}
                         : settings.and_then(host::PortIdentity::read).map([](const auto& ports) {
                             return ports.size();
                           });
  if (!count) return no_device(count.error());
  std::vector<ibv_device*> handles;
  for (unsigned index = 0; index < *count; ++index)
    handles.push_back(device_handle(*settings, index));
  return handles;
}

Result<uint64_t> guid_of(const ibv_device* handle) {
  const unsigned index = index_of_handle(handle).value_or(Settings::most_devices);
  const std::scoped_lock lock(creation_lock);
  if (runtime != nullptr && index < runtime->device_count())
    return runtime->device(index).port().guid();
  auto ports = read_settings().and_then(host::PortIdentity::read);
  if (!ports) return pass_on(ports);
  if (index >= ports->size()) return no_such_device();
  return (*ports)[index].guid;
}

Result<core::Context*> open_context(const ibv_device* handle, Runtime::FillTables fill_tables) {
  const unsigned index = index_of_handle(handle).value_or(Settings::most_devices);
  const std::scoped_lock lock(creation_lock);
  if (auto created = create_runtime_if_none(); !created) return pass_on(created);
  auto context = index < runtime->device_count() ? runtime->open_context(index, fill_tables)
                                                 : no_such_device();
  if (!context) destroy_runtime_if_unused();
  return context;
}

void close_context(core::Context& context) {
  // Some programs close the context that rdma_cm gave them, which its other ids still use.
  if (runtime->is_connection_managers(context)) return;
  context.destroy_all();
  const std::scoped_lock lock(creation_lock);
  context.device().close_context(context);
  destroy_runtime_if_unused();
}

Result<cm::Manager*> connection_manager(Runtime::FillTables fill_tables) {
  const std::scoped_lock lock(creation_lock);
  if (auto created = create_runtime_if_none(); !created) return pass_on(created);
  auto manager = runtime->connection_manager(fill_tables);
  if (!manager) destroy_runtime_if_unused();
  return manager;
}

bool is_verbose() { return verbose; }

Result<> admit_call(const char* verb) {
  // The call that would make the runtime counts too.
  const std::string_view name = verb;
  if (with_tools == nullptr && (name.starts_with("rdma_create_") || name == "ibv_open_device") &&
      std::getenv("FARWIRE_FAULT") != nullptr) {
    const std::scoped_lock lock(creation_lock);
    if (auto created = create_runtime_if_none(); !created) return created;
  }
  Runtime* watched = with_tools;
  return watched != nullptr ? watched->admit_call(verb) : Result<>();
}

bool has_runtime() { return runtime_owner != 0 && runtime_owner == getpid(); }

void before_exit() { settle_debts(Runtime::Ending::exit); }

void before_exec() { settle_debts(Runtime::Ending::exec); }

}  // namespace farwire::process
