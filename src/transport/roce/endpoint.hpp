#pragma once

#include <memory>
#include <string>

#include "core/qp/gathering_connection.hpp"
#include "transport/roce/dispatcher.hpp"
#include "transport/roce/local_port.hpp"
#include "transport/roce/session.hpp"

namespace farwire::roce {

// The connection of an RC or UC QP. It drives the QP's session with the worker's timers and the
// window of its peer. All of it runs under the worker's lock, and public calls take the QP's.
class Endpoint final : public core::GatheringConnection {
 public:
  struct Way {
    PacketSink& sink;
    Route route;
    std::shared_ptr<PeerWindow> peer;
    std::shared_ptr<LocalLink> link{};  // The sink, if it leads to another user of this host.
  };

  Endpoint(core::QueuePair& qp, const core::Transport& transport, Dispatcher& dispatcher, Way way);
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
  void on_link_lost(const LocalLink& link);

  Session& session() { return session_; }

  // For the dispatcher's list.
  bool is_in_batch = false;

 private:
  void start_requests(bool is_batch) override REQUIRES(worker_lock);
  void flush() override REQUIRES(worker_lock) { dispatcher_.sockets().flush(); }
  bool is_backed_up() const override { return is_waiting_for_window_; }
  void on_modified() override;

  void pump(Instant now, bool has_turn, uint32_t extra_packets = 0);
  bool is_timing_out(Instant now);
  bool is_from_peer(const Received& received) const;
  void give_up_soon();
  void on_timer(Instant now) REQUIRES(worker_lock);
  std::string why_failed(const core::SendRequest& request, ibv_wc_status status) override;

  Dispatcher& dispatcher_;
  std::shared_ptr<PeerWindow> peer_;
  std::shared_ptr<LocalLink> link_;  // Null for UDP.
  Session session_;
  Timer<Endpoint, &Endpoint::on_timer> timer_;
  bool is_waiting_for_window_ = false;
  Instant failure_due_ = never;  // Once the peer's host has said that the peer is gone.
  Instant last_active_{};
  std::string last_path_error_;
};

}  // namespace farwire::roce
