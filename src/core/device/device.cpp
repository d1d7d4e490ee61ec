#include "core/device/device.hpp"

#include <fmt/format.h>

#include "core/device/fabric_port.hpp"
#include "core/qp/queue_pair.hpp"
#include "util/log.hpp"
#include "util/random.hpp"
#include "worker/wait.hpp"

namespace farwire::core {

Result<std::unique_ptr<Device>> Device::create(Parts parts) {
  const Settings& settings = parts.settings;
  auto keys = SharedMemory::create("farwire-keys", KeyView::table_size);
  if (!keys) return pass_on(keys);
  const std::string& name = parts.identity.device_name;
  auto counters = host::PublishedCounters::create(name, 1 + limits::queue_pairs,
                                                  settings.counter_folder, settings.node);
  // The launcher's own folder may be out of reach, or gone.
  if (!counters && !settings.journal.empty()) {
    warn("the launcher will not see this process: {}", counters.error().cause);
    counters = host::PublishedCounters::create(name, 1 + limits::queue_pairs, {}, settings.node);
  }
  if (!counters) return pass_on(counters);
  return std::unique_ptr<Device>(
      new Device(std::move(parts), std::move(*keys), std::move(*counters)));
}

Device::Device(Parts parts, SharedMemory keys, host::PublishedCounters counters)
    : worker_(std::move(parts.worker)),
      keys_(std::move(keys), static_cast<uint32_t>(random_bits())),
      first_qp_(static_cast<uint32_t>(random_bits())),
      settings_(std::move(parts.settings)),
      capabilities_(parts.capabilities),
      network_(std::move(parts.network)),
      port_(std::move(parts.identity),
            [this](ibv_event_type type) { raise_in_every_context(type); }),
      counters_(std::move(counters)) {
  network_->add(port_);
}

Device::~Device() = default;

Result<> Device::join_fabric() {
  return FabricPort::join(*this).map([&](auto joined) { fabric_ = std::move(joined); });
}

// Contexts

Result<Context*> Device::open_context() {
  auto context = Context::open(*this);
  if (!context) return pass_on(context);
  const Lock lock(contexts_lock_);
  return contexts_.emplace_back(std::move(*context)).get();
}

void Device::close_context(Context& context) {
  const Lock lock(contexts_lock_);
  std::erase_if(contexts_, [&](const auto& known) { return known.get() == &context; });
}

bool Device::has_contexts() const {
  const Lock lock(contexts_lock_);
  return !contexts_.empty();
}

void Device::raise_in_every_context(ibv_event_type type) {
  const Lock lock(contexts_lock_);
  for (const auto& context : contexts_) {
    context->events().push({.element = {.port_num = limits::port}, .event_type = type}, nullptr);
  }
}

// Addresses

Result<Destination> Device::resolve(const ibv_ah_attr& address) const {
  if (address.port_num != limits::port) {
    return fail(EINVAL, "the address names port {}; the only port is 1", address.port_num);
  }
  const auto port = port_.identity();
  Destination destination{.lid = address.dlid,
                          .source_gid_index = port->index_of(port->address.ip).value_or(0),
                          .service_level = uint8_t(address.sl & 0xf)};
  destination.local = network_->owns_lid(address.dlid);
  if (destination.local) {
    destination.gid = port->address.ip;
  } else if (const auto neighbour = port->address_of(address.dlid)) {
    destination.gid = *neighbour;
  }
  if (address.is_global == 0) {
    if (port->is_ethernet) return fail(EINVAL, "an address on an Ethernet link needs a GRH");
    return destination;
  }

  const host::PortIdentity::Gid* source = port->gid_at(address.grh.sgid_index);
  if (source == nullptr) return fail(EINVAL, "GID index {} is empty", address.grh.sgid_index);
  destination.global = true;
  destination.flow_label = address.grh.flow_label & 0xfffff;
  destination.source_gid_index = address.grh.sgid_index;
  destination.traffic_class = address.grh.traffic_class;
  destination.hop_limit = address.grh.hop_limit;
  const host::IpAddress gid = from_gid(address.grh.dgid);
  if (gid.is_wildcard()) return destination;
  destination.gid = gid;
  destination.local = !gid.is_multicast() && network_->owns(gid);
  if (!destination.local && !gid.is_multicast() && source->ip.is_ipv4() != gid.is_ipv4()) {
    return fail(EINVAL, "GID {} is {}, which cannot reach {}", address.grh.sgid_index,
                source->ip.text(), gid.text());
  }
  return destination;
}

std::string Device::why_unreachable(const Destination& destination) const {
  const std::string address =
      destination.global ? destination.gid.text()
                         : fmt::format("LID {:#x} (ours is {:#x})", destination.lid, port_.lid());
  if (destination.gid.is_multicast()) {
    return address + " is a multicast group, which only a datagram for QP 0xffffff reaches";
  }
  if (destination.local) return "its QP belongs to another user";
  if (!capabilities_.why_only_local.empty()) {
    return fmt::format("{} is outside this network namespace, {}", address,
                       capabilities_.why_only_local);
  }
  if (destination.global) return address + " is not the address of a host";
  return address + " is no host of this subnet; between subnets, use --link ethernet";
}

// QPs

Result<std::unique_ptr<Connection>> Device::connect(QueuePair& qp, const Destination& destination) {
  const host::SlotNumber peer = host::slot_of(qp.attributes().dest_qp_num);
  for (Transport* transport : transports_) {
    if (destination.local && transport->is_linked_to(peer))
      return transport->connect(qp, destination);
  }
  std::string cause;
  for (Transport* transport : transports_) {
    if (!transport->reaches(destination)) continue;
    auto connection = transport->connect(qp, destination);
    if (connection || connection.error().code != EACCES || !destination.local) return connection;
    cause = connection.error().cause;
  }
  return make_dead_end(qp, cause.empty() ? why_unreachable(destination) : cause);
}

void Device::wait_for_peers_of(uint32_t qp_number, const char* call) {
  if (peer_access_ == nullptr) return;
  wait_out(call, [&] {
    const WorkerLock lock(*worker_);
    return peer_access_->fence_qp(qp_number);
  });
}

Result<> Device::start() {
  if (!slot_) {
    auto slot = host::Slot::claim();
    if (!slot) return pass_on(slot);
    slot_ = std::move(*slot);
  }
  for (Transport* transport : transports_) {
    if (auto started = transport->start(*slot_); !started) return started;
  }
  slot_->packet_listener = {};
  started_ = true;
  return {};
}

Result<host::SlotNumber> Device::slot() {
  return (started_ ? Result<>() : start()).map([&] { return slot_->number; });
}

Result<Device::QpIdentity> Device::add_qp(QueuePair& qp) {
  if (auto claimed = slot(); !claimed) return pass_on(claimed);
  if (auto reserved = counters_.reserve(qps_.size() + 2); !reserved) return pass_on(reserved);
  const auto index = qp_indexes_.take();
  if (!index) return fail(ENOMEM, "the device has {} QPs, which is the limit", limits::queue_pairs);
  if (*index >= qps_.size()) qps_.resize(*index + 1);
  qps_[*index] = &qp;
  const uint32_t number = static_cast<uint32_t>(slot_->number) << host::qp_bits_within_slot |
                          host::within_slot(first_qp_ + *index);
  return QpIdentity{number, &counters_.block(1 + *index)};
}

void Device::remove_qp(uint32_t number) noexcept {
  counters_.retire(1 + index_of(number));
  qps_[index_of(number)] = nullptr;
  qp_indexes_.give_back(index_of(number));
}

}  // namespace farwire::core
