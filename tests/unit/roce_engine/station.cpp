#include "station.hpp"

namespace farwire::roce::simulated {

void Host::step() {
  Worker& worker = device_->worker();
  if (dispatcher.has_batch()) {
    const WorkerLock lock(worker);
    dispatcher.end_batch();
  }
  while (worker.poll()) {
  }
}

void Station::connect(const Station& peer) {
  bring_up(peer, [&](const core::Transport& transport) {
    return std::make_unique<Endpoint>(qp(), transport, host_.dispatcher,
                                      Endpoint::Way{*this, {}, host_.window});
  });
}

void Station::take(const wire::Packet& packet, bool congestion_experienced) {
  const Route route{.traffic_class = static_cast<uint8_t>(congestion_experienced ? 3 : 0)};
  const WorkerLock lock(qp().device().worker());
  host_.dispatcher.deliver(endpoint(), {.route = route, .packet = packet});
}

std::span<std::byte> Station::add(const Route& /*route*/, const wire::Headers& headers,
                                  size_t payload_size) {
  Bytes& packet =
      outbox_.emplace_back(headers.size() + (payload_size + 3) / 4 * 4 + wire::Packet::icrc_size);
  headers.emit(packet, payload_size);
  return std::span(packet).subspan(headers.size(), payload_size);
}

}  // namespace farwire::roce::simulated
