#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <mutex>
#include <vector>

#include "cm/manager.hpp"
#include "core/context.hpp"
#include "inspect/inspector.hpp"
#include "transport/iwarp/iwarp_transport.hpp"
#include "transport/roce/roce_transport.hpp"
#include "transport/shm/shm_transport.hpp"

namespace farwire {

// The process's one device, put together from the settings when it is opened. It is taken apart
// with its last context if the program has only looked at it, and otherwise never.
// The child of a fork leaves its parent's engine alone, and makes its own if it wants one.
class Engine {
 public:
  // Gives a new context the function tables that the inline calls of verbs.h go through.
  using FillTables = void (*)(verbs_context& context);

  // These two need no engine, and leave no descriptor open.
  static Result<ibv_device*> handle();
  static Result<uint64_t> guid();

  static Result<core::Context*> open_context(FillTables fill_tables);
  static void close_context(core::Context& context);
  // An engine that has been given out stays.
  static Result<Engine*> get();
  // Whether there is an engine, and not a parent's. Safe in a signal handler.
  static bool is_of_this_process();
  // Whether the settings ask for the cause of each failed call.
  static bool is_verbose();
  // Fails if --fault has chosen this call of the verb.
  static Result<> admit_call(const char* verb);
  // After the program and its libraries have tidied up.
  static void at_unload();
  // Both let out what the process owes its peers, and are safe in a signal handler. An exec may
  // fail, so the second leaves every connection as it is.
  static void before_exit();
  static void before_exec();

  core::Device& device() { return *device_; }
  Result<cm::Manager*> connection_manager(FillTables fill_tables);

 private:
  Engine(std::unique_ptr<core::Device> device, std::unique_ptr<shm::ShmTransport> shared_memory);
  static Result<Engine*> create();
  static std::unique_lock<std::mutex> lock_creation();
  // These two need that lock.
  static Result<Engine*> find_or_create();
  static void take_apart_if_unused();
  Result<core::Context*> open_context_locked(FillTables fill_tables);

  std::unique_ptr<cm::Connector> make_connector();
  inspect::Faults::Hands hands();

  static memory::PageSharing* page_sharing();
  static bool settle_debts(iwarp::Input input);
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();

  ibv_device* handle_;
  std::unique_ptr<core::Device> device_;
  std::unique_ptr<shm::ShmTransport> shared_memory_;  // Each is null on a wire without it.
  std::unique_ptr<roce::RoceTransport> roce_;
  std::unique_ptr<iwarp::IwarpTransport> iwarp_;
  std::vector<std::unique_ptr<core::Context>> contexts_;
  std::unique_ptr<cm::Manager> manager_;
  std::unique_ptr<inspect::Inspector> inspector_;  // Null unless a tool is on.
  bool is_given_out_ = false;
  // Keeps the engine of a parent from looking like a leak.
  Engine* inherited_ = nullptr;
};

}  // namespace farwire
