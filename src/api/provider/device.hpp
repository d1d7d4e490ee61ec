#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "api/provider/address.hpp"
#include "api/provider/calls.hpp"
#include "api/provider/service.hpp"
#include "farwire/options.hpp"

namespace farwire::detail {

class Stack;

// Every provider can move this much in one request.
inline constexpr size_t largest_request = size_t{1} << 30;

// Why a connection has ended.
std::string cause_of(ibv_wc_status status);

// A copy, so that no event is ever left to be acknowledged.
struct CmEvent {
  Stack* stack;
  Service::Token token;
  rdma_cm_id* id;
  rdma_cm_event_type type;
  int status;
  uint8_t reads_served;   // How many Reads the peer wants to have in flight,
  uint8_t reads_started;  // and how many it lets us have.
  std::vector<std::byte> private_data;
};

struct Deregister {
  const Calls* calls = nullptr;
  void operator()(ibv_mr* region) const { calls->ibv_dereg_mr(region); }
};
using Registration = std::unique_ptr<ibv_mr, Deregister>;

struct DestroyId {
  const Calls* calls = nullptr;
  void operator()(rdma_cm_id* id) const;
};
using CmId = std::unique_ptr<rdma_cm_id, DestroyId>;

// An open device, with what all connections on it share. It lasts as long as the process.
class Device {
 public:
  Device(Stack& stack, ibv_context* context);

  const Calls& calls() const { return calls_; }
  ibv_context* context() const { return context_; }
  ibv_pd* domain() const { return domain_; }
  ibv_comp_channel* channel() const { return channel_; }
  const ibv_device_attr& limits() const { return limits_; }
  // Marks the remote pointers of this process and device. It is even, and not 0.
  uint32_t owner() const { return owner_; }
  // A word that peers read, to learn that their earlier requests have been executed.
  const ibv_mr& probe() const { return *probe_; }

  // Linux's siw reports no solicited events and has no time limit for a silent peer. An iWARP
  // adapter may place Writes out of order.
  bool is_foreign_iwarp() const { return !is_builtin_ && is_iwarp(); }
  bool has_windows() const;
  bool can_invalidate() const;
  Route route(const Address& local, const Address& peer) const;

  // In domain() unless another is given. The first returns null on failure, with errno.
  Registration try_register(std::span<const std::byte> memory, unsigned access,
                            ibv_pd* domain = nullptr) const;
  Registration register_memory(std::span<const std::byte> memory, unsigned access,
                               ibv_pd* domain = nullptr) const;

 private:
  bool is_iwarp() const { return context_->device->transport_type == IBV_TRANSPORT_IWARP; }
  void take_events() const;

  const Calls& calls_;
  ibv_context* context_;
  bool is_builtin_;
  uint32_t owner_;
  ibv_device_attr limits_{};
  ibv_pd* domain_ = nullptr;
  ibv_comp_channel* channel_ = nullptr;
  Registration probe_;
};

// A provider that has been loaded. It lasts as long as the process.
class Stack {
 public:
  Stack(const Calls& calls, Provider provider);

  // The providers that may serve an address, the preferred one first. Never empty.
  static std::vector<Stack*> candidates(Provider wanted, const Address& address);

  const Calls& calls() const { return calls_; }
  Provider provider() const { return provider_; }
  // Its events go to that subscriber.
  CmId create_id(Service::Token token);
  // The device of a bound id. The engine has one, even for an id that is bound to none.
  Device& device_of(const rdma_cm_id& id);

 private:
  void take_events();

  Calls calls_;
  Provider provider_;
  rdma_event_channel* channel_;
  std::mutex lock_;
  std::map<ibv_context*, std::unique_ptr<Device>> devices_;
};

}  // namespace farwire::detail
