#pragma once

#include <cstdint>

#include "util/time.hpp"

namespace farwire::roce {

// What all RC QPs to one process share: a congestion window in packets, which grows and shrinks as
// TCP Reno's does, and the round-trip time. So 256 QPs press on the network no harder than one.
class Flow {
 public:
  explicit Flow(uint32_t max_window);

  // How many packets one QP may send now. It may overshoot the window, so that bursts stay large
  // enough to share system calls.
  uint32_t allowance() const;
  uint32_t window() const { return window_; }
  Duration round_trip() const { return smoothed_; }
  Duration retransmission_timeout() const;

  // On a long path, a window that leaves all at once overflows the narrowest queue on the way. So
  // there it goes in small bursts, spread over the round trip.
  bool is_paced() const;
  uint32_t paced_burst() const;
  Duration time_to_send(uint32_t packets) const;

  // A QP's packets in flight have gone from `before` to `after`.
  void account(uint32_t before, uint32_t after) { in_flight_ += after - before; }
  // Before those packets are accounted for.
  void on_acknowledged(Instant now, uint32_t packets);
  void on_round_trip(Duration sample);
  // A loss or a congestion mark. Those of one round trip count once.
  void on_congestion(Instant now);
  // A QP has heard nothing since `since`. Only if no other has is the path to blame.
  void on_timeout(Instant now, Instant since);

 private:
  uint32_t max_window_;
  uint32_t window_;
  uint32_t threshold_;
  uint32_t growth_ = 0;
  uint32_t in_flight_ = 0;
  Duration smoothed_{};
  Duration variation_{};
  Duration shortest_ = Duration::max();
  uint8_t doublings_ = 0;  // Of the timeout, since the last sample.
  Instant doubles_again_at_{};
  Instant last_heard_{};
  Instant recovers_until_{};
};

}  // namespace farwire::roce
