#include "core/device.hpp"

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/random.hpp"

namespace farwire::core {

Failure refuse_on_iwarp(std::string_view action) {
  Failure failure = fail(EOPNOTSUPP, "iWARP cannot {}; use --wire auto or roce", action);
  warn("{}", failure.value().cause);
  failure.value().is_expected = true;
  return failure;
}

Result<std::unique_ptr<Device>> Device::create(Settings settings) {
  auto network = host::Network::read();
  if (!network) return pass_on(network);
  auto identity = host::PortIdentity::derive(settings, *network);
  if (!identity) return pass_on(identity);
  auto progress = std::make_unique<Progress>();
  if (auto opened = progress->open(settings.progress); !opened) return pass_on(opened);
  auto keys = SharedMemory::create("farwire-keys", KeyView::table_size);
  if (!keys) return pass_on(keys);
  auto counters = host::PublishedCounters::create(1 + limits::queue_pairs, settings.counter_folder);
  // The launcher's own folder may be out of reach, or gone.
  if (!counters && !settings.journal.empty()) {
    warn("the launcher will not see this process: {}", counters.error().cause);
    counters = host::PublishedCounters::create(1 + limits::queue_pairs);
  }
  if (!counters) return pass_on(counters);
  return std::unique_ptr<Device>(new Device(std::move(settings), std::move(*network),
                                            std::move(*identity), std::move(progress),
                                            std::move(*keys), std::move(*counters)));
}

Device::Device(Settings settings, host::Network network, host::PortIdentity identity,
               std::unique_ptr<Progress> progress, SharedMemory keys,
               host::PublishedCounters counters)
    : progress_(std::move(progress)),
      keys_(std::move(keys), static_cast<uint32_t>(random_bits())),
      first_qp_(static_cast<uint32_t>(random_bits())),
      settings_(std::move(settings)),
      network_(std::move(network)),
      identity_(std::move(identity)),
      counters_(std::move(counters)) {}

std::string Device::why_unreachable(const Destination& destination) const {
  const std::string address =
      destination.global ? destination.gid.text()
                         : fmt::format("LID {:#x} (ours is {:#x})", destination.lid, identity_.lid);
  if (destination.gid.is_multicast()) {
    return address + " is a multicast group, which only a datagram for QP 0xffffff reaches";
  }
  if (settings_.wire == Wire::shm) {
    return address + " is outside this network namespace, which is as far as --wire shm reaches";
  }
  if (destination.global) return address + " is not the address of a host";
  return address + " is no host of this subnet; between subnets, use --link ethernet";
}

const host::Network& Device::network_knowing(const host::IpAddress& ip) {
  if (!network_.owns(ip) && (ip.is_wildcard() || host::may_be_local(ip))) {
    if (auto network = host::Network::read()) network_ = std::move(*network);
  }
  return network_;
}

Result<Destination> Device::resolve(const ibv_ah_attr& address) {
  if (address.port_num != limits::port) {
    return fail(EINVAL, "the address names port {}; the only port is 1", address.port_num);
  }
  Destination destination{.lid = address.dlid, .service_level = uint8_t(address.sl & 0xf)};
  destination.local = address.dlid == identity_.lid;
  if (destination.local) {
    destination.gid = identity_.address.ip;
  } else if (const auto neighbour = identity_.address_of(address.dlid)) {
    destination.gid = *neighbour;
  }
  if (address.is_global == 0) {
    if (identity_.is_ethernet) return fail(EINVAL, "an address on an Ethernet link needs a GRH");
    return destination;
  }

  if (address.grh.sgid_index >= identity_.gids.size()) {
    return fail(EINVAL, "GID index {} is empty; the last in use is {}", address.grh.sgid_index,
                identity_.gids.size() - 1);
  }
  destination.global = true;
  destination.flow_label = address.grh.flow_label & 0xfffff;
  destination.source_gid_index = address.grh.sgid_index;
  destination.traffic_class = address.grh.traffic_class;
  destination.hop_limit = address.grh.hop_limit;
  if (const host::IpAddress gid = from_gid(address.grh.dgid); !gid.is_wildcard()) {
    destination.gid = gid;
    destination.local = !gid.is_multicast() && network_knowing(gid).owns(gid);
  }
  return destination;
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
  auto started = progress_->start();
  started_ = started.has_value();
  return started;
}

Result<host::SlotNumber> Device::slot() {
  return (started_ ? Result<>() : start()).map([&] { return slot_->number; });
}

Result<Device::QpIdentity> Device::add_qp(QueuePair& qp) {
  if (auto claimed = slot(); !claimed) return pass_on(claimed);
  if (auto reserved = counters_.reserve(qps_.size() + 2); !reserved) return pass_on(reserved);
  const auto index = qp_indexes_.take();
  if (!index)
    return fail(ENOMEM, "the process has {} QPs, which is the limit", limits::queue_pairs);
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
