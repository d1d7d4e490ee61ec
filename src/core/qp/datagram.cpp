#include "core/qp/datagram.hpp"

#include <arpa/inet.h>

#include "core/qp/queue_pair.hpp"
#include "util/backoff.hpp"
#include "util/cancellation.hpp"
#include "util/log.hpp"

namespace farwire::core {
namespace {

using Sent = DatagramService::Sent;

// One destination must not hold up a QP's traffic to the others for ever.
constexpr Duration longest_wait = 1s;

class DatagramSender final : public Connection {
 public:
  explicit DatagramSender(QueuePair& qp) : Connection(qp, nullptr) {}

 private:
  void transmit() override {
    while (!qp().sends().empty()) {
      SendRequest& request = qp().sends().front();
      if (const auto status = qp().sends().check(request); status != IBV_WC_SUCCESS)
        return fail(status);
      switch (send(request)) {
        case Sent::yes: qp().sends().complete(); break;
        case Sent::not_yet:
          if (!has_worker_lock()) return await_worker_lock();
          if (const Instant now = Clock::now(); backoff_.waited(now) < longest_wait) {
            return retry_at(backoff_.next_look(now));
          }
          [[fallthrough]];
        case Sent::out_of_reach:
        case Sent::lost: qp().sends().complete_lost(); break;
        case Sent::bad_buffer: return fail(IBV_WC_LOC_PROT_ERR);
      }
      backoff_.reset();
    }
  }

  Sent send(SendRequest& request) {
    const Destination& destination = request.datagram.destination;
    if (destination.gid.is_multicast() && request.datagram.qp_number == multicast_qp) {
      if (!has_worker_lock()) return Sent::not_yet;
      assume_worker_lock();
      return send_to_group(request);
    }
    std::optional<NoCancellation> no_cancellation;
    if (has_worker_lock()) no_cancellation.emplace();
    for (DatagramService* service : qp().device().datagram_services()) {
      const Sent sent = service->send_datagram(qp(), request, has_worker_lock());
      if (sent != Sent::out_of_reach) return sent;
    }
    if (!std::exchange(warned_, true)) {
      warn("QP {:#x} drops datagrams: {}", qp().qp_num, qp().device().why_unreachable(destination));
    }
    return Sent::lost;
  }

  Sent send_to_group(SendRequest& request) REQUIRES(worker_lock) {
    const NoCancellation no_cancellation;
    auto outcome = Sent::lost;
    for (DatagramService* service : qp().device().datagram_services()) {
      const Sent sent = service->send_to_group(qp(), request);
      if (sent == Sent::not_yet || sent == Sent::bad_buffer) return sent;
      if (sent == Sent::yes) outcome = sent;
    }
    return outcome;
  }

  Backoff backoff_;
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<Connection> make_datagram_sender(QueuePair& qp) {
  return std::make_unique<DatagramSender>(qp);
}

// InfiniBand Architecture Specification, volume 1, 8.3.
ibv_grh global_route_header(const Device& device, const SendRequest& request) {
  constexpr uint32_t version = 6;
  constexpr uint8_t next_header_is_bth = 0x1b;
  constexpr uint32_t bth_deth_and_icrc = 12 + 8 + 4;
  const Destination& to = request.datagram.destination;
  const uint32_t padded = (request.length + 3) & ~3U;
  const uint32_t length = bth_deth_and_icrc + (request.has_immediate ? 4 : 0) + padded;
  return {
      .version_tclass_flow = htonl(version << 28 | to.traffic_class << 20 | to.flow_label),
      .paylen = htons(static_cast<uint16_t>(length)),
      .next_hdr = next_header_is_bth,
      .hop_limit = to.hop_limit,
      .sgid = to_gid(device.port().identity()->gids[to.source_gid_index].ip),
      .dgid = to_gid(to.gid),
  };
}

}  // namespace farwire::core
