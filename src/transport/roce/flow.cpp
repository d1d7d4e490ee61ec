#include "transport/roce/flow.hpp"

#include <algorithm>

namespace farwire::roce {
namespace {

constexpr uint32_t least_window = 2;
constexpr uint32_t first_window = 16;
constexpr uint32_t least_burst = 15;  // As many packets of 4 KiB as one segmented send holds.

constexpr Duration first_timeout = 20ms;
constexpr Duration longest_timeout = 1s;
constexpr uint8_t most_doublings = 6;
// Hosts take this long to schedule a thread, whatever the network does.
constexpr Duration least_slack = 400us;

constexpr Duration shortest_paced_round_trip = 2ms;
constexpr Duration between_paced_bursts = 500us;

}  // namespace

Flow::Flow(uint32_t max_window)
    : max_window_(std::max(max_window, first_window)),
      window_(first_window),
      threshold_(max_window_) {}

uint32_t Flow::allowance() const {
  if (in_flight_ >= window_) return 0;
  return std::max(window_ - in_flight_, std::min(window_ / 4, least_burst));
}

Duration Flow::retransmission_timeout() const {
  const Duration expected =
      smoothed_ == Duration{} ? first_timeout
                              : smoothed_ + std::max({4 * variation_, smoothed_ / 2, least_slack});
  return std::min(expected * (1 << doublings_), longest_timeout);
}

bool Flow::is_paced() const {
  return smoothed_ != Duration{} && shortest_ >= shortest_paced_round_trip;
}

uint32_t Flow::paced_burst() const {
  return std::max(static_cast<uint32_t>(window_ * between_paced_bursts / smoothed_), least_window);
}

// A little ahead of the window, so that it is the window which sets the rate and can grow.
Duration Flow::time_to_send(uint32_t packets) const {
  const Duration evenly = smoothed_ * packets / window_;
  return window_ < threshold_ ? evenly / 2 : evenly * 3 / 4;
}

void Flow::on_acknowledged(Instant now, uint32_t packets) {
  last_heard_ = now;
  // A window that was not used has not been shown to fit.
  if (2 * in_flight_ < window_) return;
  if (window_ < threshold_) {
    window_ = std::min(window_ + packets, threshold_);
  } else if ((growth_ += packets) >= window_) {
    growth_ %= window_;
    window_ = std::min(window_ + 1, max_window_);
  }
}

// RFC 6298.
void Flow::on_round_trip(Duration sample) {
  // Any longer and the timer would have fired, unless this process was stopped meanwhile.
  sample = std::min(sample, 2 * retransmission_timeout());
  doublings_ = 0;
  shortest_ = std::min(shortest_, sample);
  if (smoothed_ == Duration{}) {
    smoothed_ = std::max<Duration>(sample, 1ns);
    variation_ = sample / 2;
    return;
  }
  variation_ += (std::chrono::abs(smoothed_ - sample) - variation_) / 4;
  smoothed_ += (sample - smoothed_) / 8;
}

void Flow::on_congestion(Instant now) {
  if (now < recovers_until_) return;
  recovers_until_ = now + smoothed_;
  // On a long path, CUBIC's gentler step makes up for the window that going back throws away.
  window_ = threshold_ = std::max(is_paced() ? window_ * 7 / 10 : window_ / 2, least_window);
  growth_ = 0;
}

void Flow::on_timeout(Instant now, Instant since) {
  if (last_heard_ > since) return;
  // A packet that is sent again gives no sample, so a timeout that is too short must grow by
  // itself.
  if (now >= doubles_again_at_ && doublings_ < most_doublings) {
    doubles_again_at_ = now + retransmission_timeout();
    ++doublings_;
  }
  if (window_ == least_window) return;
  on_congestion(now);
  window_ = least_window;
}

}  // namespace farwire::roce
