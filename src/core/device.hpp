#pragma once

#include <infiniband/verbs.h>

#include <bit>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/index_pool.hpp"
#include "base/settings.hpp"
#include "core/groups.hpp"
#include "core/keys.hpp"
#include "core/observer.hpp"
#include "core/progress.hpp"
#include "core/transport.hpp"
#include "host/counters.hpp"
#include "host/network.hpp"
#include "host/port_identity.hpp"

namespace farwire::core {

inline ibv_gid to_gid(const host::IpAddress& ip) { return std::bit_cast<ibv_gid>(ip.bytes); }
inline host::IpAddress from_gid(const ibv_gid& gid) {
  return {std::bit_cast<decltype(host::IpAddress::bytes)>(gid)};
}

// Prints and returns the refusal to `action`, which names the wire to use.
Failure refuse_on_iwarp(std::string_view action);

// What all contexts of a process share: keys, QP numbers, transports and progress. It lasts as
// long as the process.
//
// Locks are taken in this order: the engine lock, a QP's, then one of an SRQ, a CQ or a transport,
// then an event queue's or the task queue's. Calls need the engine lock unless they are const.
class Device {
 public:
  struct QpIdentity {
    uint32_t number;
    host::CounterBlock* counters;
  };

  static Result<std::unique_ptr<Device>> create(Settings settings);

  const Settings& settings() const { return settings_; }
  bool is_iwarp() const { return settings_.wire == Wire::iwarp; }
  const host::PortIdentity& identity() const { return identity_; }
  Progress& progress() const { return *progress_; }
  Mutex& engine_lock() const { return progress_->engine_lock(); }
  const KeyTable& keys() const { return keys_; }
  KeyTable& keys() { return keys_; }

  // In the child of a fork. From then on the objects of this device must be left alone.
  void mark_inherited() { inherited_ = true; }
  bool is_inherited() const { return inherited_; }

  // Before any object is made. The observer is null unless a tool is on.
  void set_observer(Observer& observer) { observer_ = &observer; }
  Observer* observer() const { return observer_; }
  bool is_port_up() const { return is_port_up_; }
  void set_port_up(bool is_up) { is_port_up_ = is_up; }
  // What a queue gets that asks for `wanted` entries.
  uint32_t granted_depth(uint32_t wanted) const {
    return settings_.strict || wanted == 0 ? wanted : std::bit_ceil(wanted);
  }
  // Whether a QP has had all the inline data that there is, so the program is seeking the limit.
  bool has_granted_most_inline() const { return has_granted_most_inline_; }
  void note_most_inline() { has_granted_most_inline_ = true; }

  void add(Transport& transport) { transports_.push_back(&transport); }
  const std::vector<Transport*>& transports() const { return transports_; }
  Transport* transport_to(const Destination& destination) const {
    for (Transport* transport : transports_) {
      if (transport->reaches(destination)) return transport;
    }
    return nullptr;
  }
  std::string why_unreachable(const Destination& destination) const;

  // Checks an address vector, and finds where it leads.
  Result<Destination> resolve(const ibv_ah_attr& address);
  // The host's addresses, read again if `ip` is a wildcard, or may have joined them.
  const host::Network& network_knowing(const host::IpAddress& ip);

  const host::Network& network() { return network_; }
  Groups& groups() { return groups_; }
  // For what belongs to no QP.
  host::CounterBlock& counters() { return counters_.block(0); }
  host::CounterFile& published() { return counters_.header(); }

  // Claims the process's slot and starts the transports and the progress thread, the first time.
  Result<host::SlotNumber> slot();

  DomainId next_domain() { return static_cast<DomainId>(++last_domain_); }
  QpSerial next_qp_serial() { return static_cast<QpSerial>(++last_qp_serial_); }

  Result<QpIdentity> add_qp(QueuePair& qp);
  void remove_qp(uint32_t number) noexcept;
  QueuePair* find_qp(uint32_t number) {
    const uint32_t index = index_of(number);
    const bool is_ours = slot_ && host::slot_of(number) == slot_->number;
    return is_ours && index < qps_.size() ? qps_[index] : nullptr;
  }
  // With a null for each unused index.
  const std::vector<QueuePair*>& qps() { return qps_; }

 private:
  Device(Settings settings, host::Network network, host::PortIdentity identity,
         std::unique_ptr<Progress> progress, SharedMemory keys, host::PublishedCounters counters);

  Result<> start();
  uint32_t index_of(uint32_t qp_number) const { return host::within_slot(qp_number - first_qp_); }

  bool inherited_ = false;
  Observer* observer_ = nullptr;
  std::atomic<bool> is_port_up_{true};
  std::atomic<bool> has_granted_most_inline_{false};
  std::unique_ptr<Progress> progress_;
  KeyTable keys_;
  std::vector<Transport*> transports_;
  std::vector<QueuePair*> qps_;
  uint32_t first_qp_;  // Random, so that a slot's next holder has other QP numbers.
  std::optional<host::Slot> slot_;
  bool started_ = false;
  IndexPool qp_indexes_{limits::queue_pairs};
  uint32_t last_domain_ = 0;
  uint64_t last_qp_serial_ = 0;

  Settings settings_;
  host::Network network_;
  host::PortIdentity identity_;
  host::PublishedCounters counters_;
  Groups groups_{*this};
};

}  // namespace farwire::core
