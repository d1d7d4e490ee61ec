#pragma once

#include <infiniband/verbs.h>

#include <bit>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/device/capabilities.hpp"
#include "core/device/groups.hpp"
#include "core/device/host_network.hpp"
#include "core/device/observer.hpp"
#include "core/device/transport.hpp"
#include "core/mr/keys.hpp"
#include "host/counters.hpp"
#include "util/index_pool.hpp"

namespace farwire::core {

class Context;
class FabricPort;

// One adapter: its contexts, keys and QP numbers, a port, a worker and the transports.
//
// Locks are taken in this order: the first device's worker's, another worker's, a QP's, then one of
// an SRQ, a CQ or a transport, then a port's, then an event queue's or the task queue's.
class Device {
 public:
  struct Parts {
    Settings settings;
    Capabilities capabilities;
    host::PortIdentity identity;
    std::shared_ptr<HostNetwork> network;
    std::shared_ptr<Worker> worker;
  };
  struct QpIdentity {
    uint32_t number;
    host::CounterBlock* counters;
  };

  static Result<std::unique_ptr<Device>> create(Parts parts);
  ~Device();

  const Settings& settings() const { return settings_; }
  const Capabilities& capabilities() const { return capabilities_; }
  Port& port() { return port_; }
  const Port& port() const { return port_; }
  HostNetwork& network() const { return *network_; }
  Worker& worker() const { return *worker_; }
  const KeyTable& keys() const { return keys_; }
  KeyTable& keys() { return keys_; }
  Groups& groups() { return groups_; }

  // In the child of a fork. From then on the objects of this device must be left alone.
  void mark_inherited() { inherited_ = true; }
  bool is_inherited() const { return inherited_; }

  // These four come before any object is made. The observer is null unless a tool is on.
  void set_observer(Observer& observer) { observer_ = &observer; }
  void add_transport(Transport& transport) { transports_.push_back(&transport); }
  void add_datagram_service(DatagramService& service) { datagram_services_.push_back(&service); }
  void set_peer_access(PeerAccess& access) { peer_access_ = &access; }
  Observer* observer() const { return observer_; }
  const std::vector<DatagramService*>& datagram_services() const { return datagram_services_; }
  PeerAccess* peer_access() const { return peer_access_; }

  // After the transports have been added. Outside a fabric the port is null.
  Result<> join_fabric() REQUIRES(worker_lock);
  FabricPort* fabric() const { return fabric_.get(); }

  Result<Context*> open_context();
  // After Context::destroy_all().
  void close_context(Context& context);
  bool has_contexts() const;
  // For an event of the port or of the whole device.
  void raise_in_every_context(ibv_event_type type);

  // What a queue gets that asks for `wanted` entries.
  uint32_t granted_depth(uint32_t wanted) const {
    return settings_.strict.has(StrictRule::exact_sizes) || wanted == 0 ? wanted
                                                                        : std::bit_ceil(wanted);
  }
  // Whether a QP has had all the inline data that there is, so the program is seeking the limit.
  bool has_granted_most_inline() const { return has_granted_most_inline_; }
  void note_most_inline() { has_granted_most_inline_ = true; }

  // Checks an address vector, and finds where it leads.
  Result<Destination> resolve(const ibv_ah_attr& address) const;
  std::string why_unreachable(const Destination& destination) const;

  // After a QP has stopped, until no peer can touch memory through it. `call` names the verb.
  void wait_for_peers_of(uint32_t qp_number, const char* call) EXCLUDES(worker_lock);

  // For what belongs to no QP.
  host::CounterBlock& counters() { return counters_.block(0); }
  host::CounterFile& published() { return counters_.header(); }

  // The rest needs the worker's lock.
  // Claims the device's slot and starts the transports, the first time.
  Result<host::SlotNumber> slot() REQUIRES(worker_lock);
  Result<std::unique_ptr<Connection>> connect(QueuePair& qp, const Destination& destination)
      REQUIRES(worker_lock);
  DomainId next_domain() REQUIRES(worker_lock) { return static_cast<DomainId>(++last_domain_); }
  QpSerial next_qp_serial() REQUIRES(worker_lock) {
    return static_cast<QpSerial>(++last_qp_serial_);
  }
  Result<QpIdentity> add_qp(QueuePair& qp) REQUIRES(worker_lock);
  void remove_qp(uint32_t number) noexcept REQUIRES(worker_lock);
  QueuePair* find_qp(uint32_t number) REQUIRES(worker_lock) {
    const uint32_t index = index_of(number);
    const bool is_ours = slot_ && host::slot_of(number) == slot_->number;
    return is_ours && index < qps_.size() ? qps_[index] : nullptr;
  }
  // With a null for each unused index.
  const std::vector<QueuePair*>& qps() REQUIRES(worker_lock) { return qps_; }

 private:
  Device(Parts parts, SharedMemory keys, host::PublishedCounters counters);
  Result<> start() REQUIRES(worker_lock);
  uint32_t index_of(uint32_t qp_number) const { return host::within_slot(qp_number - first_qp_); }

  bool inherited_ = false;
  Observer* observer_ = nullptr;
  std::shared_ptr<Worker> worker_;
  KeyTable keys_;
  std::vector<QueuePair*> qps_;
  uint32_t first_qp_;  // Random, so that a slot's next holder has other QP numbers.
  std::optional<host::Slot> slot_;
  bool started_ = false;
  IndexPool qp_indexes_{limits::queue_pairs};
  uint32_t last_domain_ = 0;
  uint64_t last_qp_serial_ = 0;
  std::atomic<bool> has_granted_most_inline_{false};

  std::vector<Transport*> transports_;
  std::vector<DatagramService*> datagram_services_;
  PeerAccess* peer_access_ = nullptr;

  Settings settings_;
  Capabilities capabilities_;
  std::shared_ptr<HostNetwork> network_;
  Port port_;
  host::PublishedCounters counters_;
  Groups groups_{*this};
  mutable Mutex contexts_lock_;
  std::vector<std::unique_ptr<Context>> contexts_ GUARDED_BY(contexts_lock_);
  std::unique_ptr<FabricPort> fabric_;
};

}  // namespace farwire::core
