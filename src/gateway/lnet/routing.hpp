#pragma once

#include <functional>

#include "gateway/common/log.hpp"
#include "gateway/common/subnet.hpp"
#include "gateway/lnet/intake.hpp"

namespace farwire::lnet {

// The router's rules: what is passed on, what is answered, what waits and what is refused.
class Routing final : public Intake {
 public:
  struct Counters {
    uint64_t forwarded = 0, forwarded_bytes = 0, pings = 0, dropped = 0;
  };
  // Queues a packet for its destination, which is a neighbour.
  using Send = std::function<void(Packet)>;

  Routing(const std::vector<Nid>& own, std::vector<gateway::Subnet> allowed, Buffers& buffers,
          gateway::Log& log, Send send, Instant now);

  Admission admit(Nid peer, const Header& header, Instant arrival, Instant now) override;
  void take(Nid peer, Packet packet) override;
  std::optional<std::vector<std::byte>> answer(Nid peer, const Header& get) override;

  // Now and then. A side is down if its interface is, or if none of its nodes has spoken for long.
  void review_sides(Instant now, const std::function<bool(Nid)>& has_interface);
  const Counters& counters() const { return counters_; }

 private:
  struct Side {
    Nid nid;
    Instant last_heard;
    bool has_interface = true;
  };

  Side* side_of(Nid nid);
  void check(Nid peer, const Header& header);
  void update_ping_data(Instant now);
  Admission drop(const Header& header, std::string_view cause);

  std::vector<Side> sides_;
  std::vector<gateway::Subnet> allowed_;
  Buffers& buffers_;
  gateway::Log& log_;
  Send send_;
  PingData ping_data_;
  Counters counters_;
};

}  // namespace farwire::lnet
