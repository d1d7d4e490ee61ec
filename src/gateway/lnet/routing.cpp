#include "gateway/lnet/routing.hpp"

#include <algorithm>
#include <utility>

namespace farwire::lnet {
namespace {

using Verdict = Intake::Admission::Verdict;

// As a real router. Nodes ping their routers every minute.
constexpr Duration silence_of_a_dead_side = 110s;
// After this its sender would give up the whole connection.
constexpr Duration longest_wait_for_room = peers_patience - 9s;

}  // namespace

Routing::Routing(const std::vector<Nid>& own, std::vector<gateway::Subnet> allowed,
                 Buffers& buffers, gateway::Log& log, Send send, Instant now)
    : allowed_(std::move(allowed)),
      buffers_(buffers),
      log_(log),
      send_(std::move(send)),
      // Only with these do nodes notice a restart before their next check.
      ping_data_{PingData::has_statuses | PingData::is_multi_rail | PingData::discovers, 1} {
  for (const Nid nid : own) {
    sides_.push_back({nid, now});
    ping_data_.interfaces.push_back({nid, true});
  }
}

Routing::Side* Routing::side_of(Nid nid) {
  const auto found =
      std::ranges::find(sides_, nid.network(), [](const Side& side) { return side.nid.network(); });
  return found != sides_.end() ? &*found : nullptr;
}

void Routing::review_sides(Instant now, const std::function<bool(Nid)>& has_interface) {
  for (Side& side : sides_) side.has_interface = has_interface(side.nid);
  update_ping_data(now);
}

void Routing::update_ping_data(Instant now) {
  for (size_t index = 0; index < sides_.size(); ++index) {
    const Side& side = sides_[index];
    const bool is_up = side.has_interface && now - side.last_heard < silence_of_a_dead_side;
    if (std::exchange(ping_data_.interfaces[index].is_up, is_up) == is_up) continue;
    ++ping_data_.sequence;
    const char* cause = side.has_interface ? "down: none of its nodes has spoken for 110 s"
                                           : "down, as its interface is";
    log_.mention("{} is {}", side.nid.text(), is_up ? "up" : cause);
  }
}

// Lustre trusts the source, and whoever can connect could name any.
void Routing::check(Nid peer, const Header& header) {
  header.check();
  if (header.source != peer)
    throw ProtocolError("a message claims to be from {}", header.source.text());
  const Side* far = side_of(header.destination);
  const bool is_near = header.destination.network() == peer.network();
  if (far != nullptr && is_near != (header.destination == far->nid)) {
    throw ProtocolError(
        "a message is for {}, which is {}", header.destination.text(),
        is_near ? "on the sender's own network" : "the router's NID on another network");
  }
}

Intake::Admission Routing::drop(const Header& header, std::string_view cause) {
  ++counters_.dropped;
  log_.mention("a message from {} to {} is dropped: {}", header.source.text(),
               header.destination.text(), cause);
  return {Verdict::drop};
}

Intake::Admission Routing::admit(Nid peer, const Header& header, Instant arrival, Instant now) {
  check(peer, header);
  side_of(peer)->last_heard = now;
  update_ping_data(now);
  const Side* far = side_of(header.destination);
  if (far == nullptr) return drop(header, "the router is not on that network");
  const bool is_ours = header.destination == far->nid;
  if (is_ours && !header.is_for_ping_data()) return drop(header, "the router serves only pings");
  if (!is_ours && !gateway::admits(allowed_, header.destination.host()))
    return drop(header, "--allow does not name its destination");

  // What is for us needs room for its answer.
  const Nid next = is_ours ? peer : header.destination;
  if (buffers_.has_room(peer, next, header.payload_length)) {
    return {Verdict::take, buffers_.take(peer, next, header.payload_length)};
  }
  if (buffers_.is_share_full(next, header.payload_length) &&
      buffers_.is_stuck(next, header.payload_length, now)) {
    return drop(header, "that peer takes nothing, and its share of the buffers is full");
  }
  return now - arrival < longest_wait_for_room ? Admission{Verdict::wait}
                                               : drop(header, "the buffers stay full");
}

void Routing::take(Nid peer, Packet packet) {
  const Header header = packet.header;
  if (header.destination.network() != peer.network()) {
    ++counters_.forwarded;
    counters_.forwarded_bytes += header.payload_length;
    return send_(std::move(packet));
  }
  packet = {};
  if (header.type == Type::get) {
    const std::vector<std::byte> data = answer(peer, header).value();
    send_(buffers_.make_packet(header.answer(static_cast<uint32_t>(data.size())), data));
  } else if (header.handle != Header::wants_no_ack) {
    send_(buffers_.make_packet(header.answer(header.payload_length), {}));
  }
}

std::optional<std::vector<std::byte>> Routing::answer(Nid peer, const Header& get) {
  check(peer, get);
  if (get.destination != side_of(peer)->nid) {
    throw ProtocolError("a GET for {} asks the router to write its answer", get.destination.text());
  }
  if (!get.is_for_ping_data()) return std::nullopt;
  ++counters_.pings;
  std::vector<std::byte> data = ping_data_.emit();
  data.resize(std::min<size_t>(data.size(), get.wanted()));
  return data;
}

}  // namespace farwire::lnet
