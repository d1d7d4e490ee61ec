#pragma once

#include <deque>
#include <memory>
#include <string>

#include "transport/roce/session.hpp"
#include "transport/roce/udp/udp_port.hpp"

namespace farwire::roce {

class Endpoint;
class RoceTransport;

// A flow, and the QPs that wait for room in its window, in turn.
struct Neighbour {
  explicit Neighbour(uint32_t max_window) : flow(max_window) {}
  Flow flow;
  std::deque<Endpoint*> waiting;
};

// Drives the session of one connected QP with the clock, the socket and the locks. Everything here
// runs under the engine lock, which a posting thread borrows if it is free. Public calls take the
// QP's lock themselves.
class Endpoint final : public core::Connection {
 public:
  Endpoint(core::QueuePair& qp, RoceTransport& transport, const Route& route,
           std::shared_ptr<Neighbour> peer);
  ~Endpoint() override;

  // False for a packet that is not this QP's to take.
  bool on_packet(Instant now, const Received& received);
  // After a batch of packets: acknowledges them, and sends the requests that they have made room
  // for.
  void answer(Instant now);
  void send_more(Instant now);
  // The peer's window has room, and this QP is no longer queued for it.
  void take_turn(Instant now);
  // Whether an ICMP error quotes a packet that this QP sent lately.
  bool has_sent(Instant now, const PathError& error);
  void on_path_error(const PathError& error);

  // For the transport's list.
  bool is_in_batch = false;

 private:
  void transmit() override;
  void on_modified() override;

  void pump(Instant now, bool has_turn);
  bool is_timing_out(Instant now);
  void on_timer(Instant now);
  std::string why_failed(const core::SendRequest& request, ibv_wc_status status) override;

  RoceTransport& transport_;
  std::shared_ptr<Neighbour> peer_;
  Session session_;
  core::Timer<Endpoint, &Endpoint::on_timer> timer_;
  bool is_waiting_for_window_ = false;
  Instant failure_due_ = never;  // Once the peer's host has said that the peer is gone.
  Instant last_active_{};
  std::string last_path_error_;
};

}  // namespace farwire::roce
