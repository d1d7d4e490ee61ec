#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <vector>

#include "cm/manager.hpp"
#include "core/context.hpp"
#include "inspect/inspector.hpp"
#include "transport/iwarp/iwarp_transport.hpp"
#include "transport/roce/roce_transport.hpp"
#include "transport/shm/shm_transport.hpp"

namespace farwire {

// The process's one device, put together from the settings on first use and never taken apart.
// The child of a fork leaves its parent's engine alone, and makes its own if it wants one.
class Engine {
 public:
  // Gives a new context the function tables that the inline calls of verbs.h go through.
  using FillTables = void (*)(verbs_context& context);

  static Result<Engine*> get();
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

  ibv_device& handle() { return handle_; }
  core::Device& device() { return *device_; }
  Result<core::Context*> open_context(FillTables fill_tables);
  void close_context(core::Context& context);
  Result<cm::Manager*> connection_manager(FillTables fill_tables);

 private:
  Engine(std::unique_ptr<core::Device> device, std::unique_ptr<shm::ShmTransport> shared_memory);
  static Result<Engine*> create();
  Result<core::Context*> open_context_locked(FillTables fill_tables);

  std::unique_ptr<cm::Connector> make_connector();
  inspect::Faults::Hands hands();

  static memory::PageSharing* page_sharing();
  static bool settle_debts(iwarp::Input input);
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();

  ibv_device handle_{};
  std::unique_ptr<core::Device> device_;
  std::unique_ptr<shm::ShmTransport> shared_memory_;  // Each is null on a wire without it.
  std::unique_ptr<roce::RoceTransport> roce_;
  std::unique_ptr<iwarp::IwarpTransport> iwarp_;
  std::vector<std::unique_ptr<core::Context>> contexts_;
  std::unique_ptr<cm::Manager> manager_;
  std::unique_ptr<inspect::Inspector> inspector_;  // Null unless a tool is on.
  // Keeps the engine of a parent from looking like a leak.
  [[maybe_unused]] const Engine* inherited_ = nullptr;
};

}  // namespace farwire
