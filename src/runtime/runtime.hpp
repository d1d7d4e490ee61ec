#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <memory>
#include <vector>

#include "cm/id/manager.hpp"
#include "core/device/context.hpp"
#include "inspect/inspector.hpp"
#include "transport/iwarp/iwarp_transport.hpp"
#include "transport/roce/roce_transport.hpp"
#include "transport/shm/shm_transport.hpp"

namespace farwire {

// A process's devices, put together with their wires, their tools and rdma_cm as the settings say.
// One thread at a time may use it, with no worker's lock held.
class Runtime {
 public:
  // Gives a new context the function tables that the inline calls of verbs.h go through.
  using FillTables = void (*)(verbs_context& context);
  enum class Ending : uint8_t { exit, exec };

  static Result<std::unique_ptr<Runtime>> create(Settings settings);
  ~Runtime();

  const Settings& settings() const { return settings_; }
  unsigned device_count() const { return static_cast<unsigned>(stacks_.size()); }
  core::Device& device(unsigned index) const { return *stacks_[index].device; }
  size_t thread_count() const { return workers_.size(); }

  Result<core::Context*> open_context(unsigned index, FillTables fill_tables);
  Result<cm::Manager*> connection_manager(FillTables fill_tables);
  bool is_connection_managers(const core::Context& context) const;
  // Whether it can be destroyed without the program or its peers noticing.
  bool is_unused() const;

  // Any thread may call these three at any time. The last is safe in a signal handler.
  Result<> admit_call(const char* verb);
  void report_leaks();
  // Lets out what the process owes its peers. An exec may fail, so it leaves connections open.
  void settle_debts(Ending ending) UNCHECKED_LOCKING;

  void before_fork() UNCHECKED_LOCKING;
  void after_fork_in_parent() UNCHECKED_LOCKING;
  // The child never uses or destroys the runtime again.
  void after_fork_in_child() UNCHECKED_LOCKING;

 private:
  // A device and what runs on it. Each of those is null unless the settings ask for it.
  struct Stack {
    std::unique_ptr<core::Device> device;
    std::unique_ptr<inspect::Inspector> inspector;
    std::unique_ptr<shm::ShmTransport> shared_memory;
    std::unique_ptr<roce::RoceTransport> roce;
  };

  explicit Runtime(Settings settings) : settings_(std::move(settings)) {}
  Result<> assemble();
  Result<> add_device(host::PortIdentity identity,
                      const std::shared_ptr<core::HostNetwork>& network);
  core::Capabilities capabilities() const;
  std::unique_ptr<cm::Connector> make_connector();

  Settings settings_;
  Workers workers_;
  std::unique_ptr<memory::PageSharing> page_sharing_;
  std::vector<Stack> stacks_;
  std::unique_ptr<iwarp::IwarpTransport> iwarp_;
  std::atomic<cm::Manager*> manager_{nullptr};  // Once there is one, the runtime stays.
};

}  // namespace farwire
