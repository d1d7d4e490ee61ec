#include "transport/roce/endpoint.hpp"

#include <fmt/format.h>

#include <system_error>

#include "core/device/fabric_port.hpp"
#include "core/qp/qp_state.hpp"
#include "transport/roce/mad_log.hpp"
#include "util/log.hpp"

namespace farwire::roce {
namespace {

// One QP's share before the locks are let go and the next has its turn.
constexpr uint32_t packets_per_turn = 60;
// What no ACK paces goes at about 2 GB/s at most, so that a receiver has a chance.
constexpr Duration between_unpaced_bursts = 100us;
constexpr uint8_t ecn_congestion_experienced = 3;

}  // namespace

Endpoint::Endpoint(core::QueuePair& qp, const core::Transport& transport, Dispatcher& dispatcher,
                   Way way)
    : GatheringConnection(qp, &transport),
      dispatcher_(dispatcher),
      peer_(std::move(way.peer)),
      link_(std::move(way.link)),
      session_(qp, way.sink, way.route, peer_->flow),
      timer_(qp.device().worker(), *this) {}

Endpoint::~Endpoint() {
  if (is_waiting_for_window_) std::erase(peer_->waiting, this);
  dispatcher_.forget(*this);
}

void Endpoint::on_modified() {
  session_.on_modified();
  if (!peer_->waiting.empty()) dispatcher_.serve_waiters_soon();
}

void Endpoint::start_requests(bool is_batch) {
  const uint32_t packets_of_a_batch =
      Gathering::requests_of_a_batch +
      Gathering::bytes_of_a_batch / core::bytes_of(qp().attributes().path_mtu);
  pump(qp().device().worker().now(), false, is_batch ? packets_of_a_batch : 0);
}

void Endpoint::pump(Instant now, bool has_turn, uint32_t extra_packets) {
  last_active_ = now;
  Requester* requester = session_.requester();
  if (requester == nullptr || take_up_failure()) return;
  uint32_t allowance = packets_per_turn + extra_packets;
  if (qp().is_reliable()) {
    const bool may_send = has_turn || peer_->waiting.empty();
    allowance = may_send ? std::min(allowance, peer_->flow.allowance()) : 0;
  } else if (link_) {
    const uint32_t fit = LocalLink::room_bytes / core::bytes_of(qp().attributes().path_mtu);
    allowance = link_->is_congested(now) ? 0 : std::min(allowance, fit);
  }
  const bool wants_more = requester->transmit(now, allowance);
  if (take_up_failure()) return;
  timer_.schedule(requester->deadline());
  if (!wants_more) return;
  if (!qp().is_reliable()) return retry_at(now + between_unpaced_bursts);
  if (!is_waiting_for_window_) peer_->waiting.push_back(this);
  is_waiting_for_window_ = true;
  dispatcher_.note_waiters(peer_);
}

void Endpoint::take_turn(Instant now) {
  is_waiting_for_window_ = false;
  const Lock lock(qp().lock());
  pump(now, true);
}

bool Endpoint::is_from_peer(const Received& received) const {
  if (link_ || received.local_sender) {
    return link_ && received.local_sender && link_->leads_to(*received.local_sender);
  }
  // Within a host, the two ends may know each other by different addresses of it.
  const host::IpAddress& source = received.route.source;
  return source == session_.route().destination ||
         (qp().destination().local && qp().device().network().current()->owns(source));
}

bool Endpoint::on_packet(Instant now, const Received& received) {
  if (!is_from_peer(received)) return false;
  const Lock lock(qp().lock());
  if (has_failed() && qp().is_reliable() && qp().can_send())
    return true;  // The oldest request must stay the oldest.
  const bool is_taken = session_.on_packet(
      now, received.packet, (received.route.traffic_class & 3) == ecn_congestion_experienced);
  if (is_taken) failure_due_ = never;
  return is_taken;
}

void Endpoint::answer(Instant now) {
  const Lock lock(qp().lock());
  session_.receiver().answer();
  if (session_.receiver().owes_data()) timer_.schedule(now + between_unpaced_bursts);
}

void Endpoint::send_more(Instant now) {
  const Lock lock(qp().lock());
  pump(now, false);
}

bool Endpoint::is_timing_out(Instant now) {
  const Lock lock(qp().lock());
  const Requester* requester = session_.requester();
  return requester != nullptr && requester->times_out_at(now);
}

void Endpoint::on_timer(Instant now) {
  // It may be this process that was kept waiting, with the answer in its socket.
  if (is_timing_out(now)) dispatcher_.sockets().read_what_waits();
  const Lock lock(qp().lock());
  if (session_.receiver().owes_data()) {
    session_.receiver().answer();
    if (session_.receiver().owes_data()) timer_.schedule(now + between_unpaced_bursts);
  }
  if (Requester* requester = session_.requester(); requester != nullptr && qp().is_reliable()) {
    if (now >= failure_due_ && requester->is_waiting_for_peer()) fail(IBV_WC_RETRY_EXC_ERR);
    if (now >= failure_due_ || !requester->is_waiting_for_peer()) failure_due_ = never;
    timer_.schedule(failure_due_);
    requester->on_deadline(now);
    pump(now, false);
    if (!peer_->waiting.empty()) dispatcher_.serve_waiters_soon();
  }
  dispatcher_.sockets().flush();
}

bool Endpoint::has_sent(Instant now, const PathError& error) {
  if (error.destination != session_.route().destination ||
      error.destination_qp != qp().attributes().dest_qp_num) {
    return false;
  }
  const Lock lock(qp().lock());
  if (now - last_active_ > longest_icmp_delay) return false;
  if (error.quote->is_response) return session_.receiver().has_answered(error.quote->psn);
  const Requester* requester = session_.requester();
  return requester != nullptr && requester->is_in_flight(error.quote->psn);
}

void Endpoint::on_path_error(const PathError& error) {
  const bool is_ours =
      error.destination == session_.route().destination &&
      (error.code == ECONNREFUSED || error.destination_qp == qp().attributes().dest_qp_num);
  if (!is_ours || link_) return;
  const Lock lock(qp().lock());
  const uint32_t mtu = core::bytes_of(qp().attributes().path_mtu);
  const bool is_too_large =
      error.code == EMSGSIZE &&
      (error.mtu == 0 || host::roce_mtu(error.mtu, error.destination.is_ipv4()) < mtu);
  if (is_too_large) {
    last_path_error_ =
        fmt::format("a path MTU of {} is too large for that path, whose MTU is {}", mtu, error.mtu);
  } else if (error.code == ECONNREFUSED) {
    last_path_error_ = "no process there has the UDP port open";
  } else {
    last_path_error_ = std::generic_category().message(error.code);
  }
  // A peer that we have never heard may not have opened the port yet. An MTU that a router reports
  // will not change by waiting, and may keep our responses from leaving too.
  const Requester* requester = session_.requester();
  const bool is_waiting = requester != nullptr && requester->is_waiting_for_peer() && !has_failed();
  if (is_waiting && is_too_large) {
    fail(IBV_WC_RETRY_EXC_ERR);
  } else if (is_waiting && error.code == ECONNREFUSED && requester->has_heard_peer()) {
    give_up_soon();
  } else if (is_too_large && !has_failed() && qp().can_receive()) {
    warn("QP {:#x} cannot send to {}: {}", qp().qp_num, error.destination.text(), last_path_error_);
  }
}

void Endpoint::on_link_lost(const LocalLink& link) {
  if (link_.get() != &link) return;
  const Lock lock(qp().lock());
  last_path_error_ = "its process has ended";
  give_up_soon();
}

void Endpoint::give_up_soon() {
  failure_due_ = std::min(failure_due_,
                          qp().device().worker().now() + core::parting_patience(qp().attributes()));
  timer_.schedule(failure_due_);
}

std::string Endpoint::why_failed(const core::SendRequest& /*request*/, ibv_wc_status status) {
  if (status != IBV_WC_RETRY_EXC_ERR) return {};
  constexpr const char* usual =
      "it is stopped, not in RTR, connected elsewhere or expects another PSN";
  const uint32_t peer = qp().attributes().dest_qp_num;
  std::string cause = last_path_error_;
  core::FabricPort* fabric = qp().device().fabric();
  if (fabric != nullptr && cause.empty()) {
    cause = fabric->why_cut(fabric->end(),
                            fabric->member_at(session_.route().destination, host::slot_of(peer)));
  }
  if (link_) {
    return fmt::format("no answer from QP {:#x}{}: {}", peer,
                       fabric != nullptr ? "" : ", of another user", cause.empty() ? usual : cause);
  }
  if (cause.empty()) cause = dispatcher_.sockets().obstacle();
  if (cause.empty()) cause = fmt::format("{}, or a firewall drops the packets", usual);
  const core::Destination& destination = qp().destination();
  const std::string advice =
      destination.global || destination.local
          ? ""
          : fmt::format(
                "; LID {:#x} means that address only within this subnet, so between subnets use "
                "--link ethernet",
                destination.lid);
  return fmt::format("no answer from QP {:#x} at {}, UDP port {}: {}{}", peer,
                     session_.route().destination.text(), qp().device().settings().udp_port, cause,
                     advice);
}

}  // namespace farwire::roce
