#include "transport/roce/requester.hpp"

#include "core/qp/qp_state.hpp"
#include "util/sequence.hpp"

namespace farwire::roce {
namespace {

using core::Opcode;
using core::SendRequest;
using wire::Psn;
using wire::Verb;

// A long Read is asked for in pieces, so that the window governs its responses too.
// The first and last response of each are longer than the rest, which ends a segmented send.
constexpr uint32_t least_packets_per_read = 32;
// The first packet of a Write is longer than the rest too, so each Write would take two segmented
// sends. Up to this length, each packet goes as a Write of its own, and all have one size.
constexpr uint32_t most_packets_in_pieces = 16;
constexpr uint32_t packets_per_ack = 30;

constexpr Duration longest_retry_interval = 500ms;
constexpr uint32_t least_timeouts = 3;  // This process may be the one that was descheduled.
constexpr Duration least_rest = 50us;

ibv_wc_status status_of(wire::NakCode code) {
  switch (code) {
    case wire::NakCode::invalid_request: return IBV_WC_REM_INV_REQ_ERR;
    case wire::NakCode::remote_access: return IBV_WC_REM_ACCESS_ERR;
    case wire::NakCode::remote_operation: return IBV_WC_REM_OP_ERR;
    default: return IBV_WC_BAD_RESP_ERR;
  }
}

}  // namespace

Requester::Requester(const Channel& channel, Flow& flow)
    : channel_(channel),
      flow_(flow),
      sends_(channel.qp.sends()),
      next_(sends_.head()),
      unnumbered_(next_) {
  continue_from(Psn(channel.qp.attributes().sq_psn));
}

bool Requester::WrittenRange::covers(const SendRequest& write) const {
  const uint64_t address = write.remote.address;
  return write.remote.key == key && address >= begin && address < end &&
         write.length <= end - address;
}

void Requester::WrittenRange::add(const SendRequest& request) {
  if (request.opcode != Opcode::write || request.length == 0) return;
  const uint64_t address = request.remote.address;
  if (request.remote.key != key || end == 0) *this = {request.remote.key, address, address};
  begin = std::min(begin, address);
  end = std::max(end, address + request.length);
}

// Sending

bool Requester::transmit(Instant now, uint32_t allowance) {
  resumes_at_ = never;
  if (failure() || mode_ == Mode::resting) return false;
  const bool is_paced = mode_ == Mode::streaming && channel_.qp.is_reliable() && flow_.is_paced();
  if (is_paced) allowance = now < next_burst_ ? 0 : std::min(allowance, flow_.paced_burst());
  const uint32_t sent_before = sent_;
  if (mode_ == Mode::probing) allowance = sent_ == acknowledged_ ? 1 : 0;
  bool wants_more = false;
  while (may_send_next()) {
    if (allowance == 0) {
      wants_more = mode_ == Mode::streaming;
      break;
    }
    const SendRequest& request = sends_.at(next_);
    const uint32_t packets =
        core::fetches(request.opcode) ? send_fetch(request) : send_data(request, allowance == 1);
    if (packets == 0) break;
    allowance -= std::min(allowance, packets);
    note_sent(now, packets);
    if (sent_ == request.ticket.end) ++next_;
    if (!channel_.qp.is_reliable()) advance(now, sent_);
  }
  charge();
  if (!is_paced) return wants_more;
  if (sent_ != sent_before) next_burst_ = now + flow_.time_to_send(sent_ - sent_before);
  if (wants_more && now < next_burst_) resumes_at_ = next_burst_;
  return wants_more && resumes_at_ == never;
}

bool Requester::may_send_next() {
  if (next_ == sends_.tail()) return false;
  SendRequest& request = sends_.at(next_);
  if (request.fenced && sent_ == highest_ && next_ == unnumbered_ && !fetch_ends_.empty()) {
    return false;
  }
  if (next_ == unnumbered_ && !number(request)) return false;
  return !core::fetches(request.opcode) || fetches_in_flight() < most_fetches();
}

uint32_t Requester::fetches_in_flight() const {
  const auto is_sent = [&](uint32_t end) { return !is_before(sent_, end); };
  return static_cast<uint32_t>(std::ranges::partition_point(fetch_ends_, is_sent) -
                               fetch_ends_.begin());
}

// A piece is answered in one burst. One that is repeated must not reach past the end of any earlier
// piece, which may be all that the responder has seen.
uint32_t Requester::choose_piece(const SendRequest& request) {
  const uint32_t most =
      std::clamp(flow_.window() / 4, least_packets_per_read, Channel::most_packets_per_read);
  uint32_t packets = std::min(request.ticket.end - sent_, most);
  if (flow_.is_paced()) {
    packets = std::min(packets, std::max(flow_.paced_burst(), flow_.window() / most_fetches() + 1));
  }
  const auto next_end = fetch_ends_.begin() + fetches_in_flight();
  if (next_end != fetch_ends_.end() && *next_end - sent_ <= packets) return *next_end - sent_;
  fetch_ends_.insert(next_end, sent_ + packets);
  return packets;
}

bool Requester::number(SendRequest& request) {
  if (const auto status = channel_.qp.sends().check(request); status != IBV_WC_SUCCESS) {
    sends_.fail_in_turn(next_, status);
    return false;
  }
  request.path = host::Path::roce;
  request.ticket.first = numbered_;
  request.ticket.end = numbered_ += channel_.packets_for(request.length);
  // A Write that is refused must land nothing, so its range has to be known to be good.
  request.ticket.is_in_pieces =
      request.opcode == Opcode::write && !request.has_immediate &&
      request.ticket.end - request.ticket.first <= most_packets_in_pieces &&
      written_.covers(request);
  ++unnumbered_;
  return true;
}

// Whether the request after this one will leave in the same batch, so that one ACK can serve both.
bool Requester::is_followed_at_once() const {
  if (next_ + 1 == sends_.tail()) return false;
  const SendRequest& following = sends_.at(next_ + 1);
  return !following.fenced && !core::fetches(following.opcode) &&
         sends_.check(following) == IBV_WC_SUCCESS;
}

uint32_t Requester::send_data(const SendRequest& request, bool ends_turn) {
  const uint32_t index = sent_ - request.ticket.first;
  const uint32_t offset = index * channel_.mtu();
  const bool is_write = request.opcode == Opcode::write;
  wire::Headers headers = channel_.headers(is_write ? Verb::write : Verb::send, Psn(sent_));
  headers.first = index == 0;
  headers.last = sent_ + 1 == request.ticket.end;
  headers.wants_ack = channel_.qp.is_reliable() && (ends_turn || sent_ % packets_per_ack == 0 ||
                                                    (headers.last && !is_followed_at_once()));
  if (headers.last && request.consumes_receive()) {
    headers.solicited = request.solicited;
    headers.has_immediate = request.has_immediate;
    headers.has_invalidate = request.has_invalidate;
    headers.immediate = request.has_immediate || request.has_invalidate ? request.immediate : 0;
  }
  const uint32_t size = std::min(request.length - offset, channel_.mtu());
  if (request.ticket.is_in_pieces) headers.first = headers.last = true;
  if (headers.first && is_write) {
    headers.address = request.remote.address + offset;
    headers.key = request.remote.key;
    headers.length = headers.last ? size : request.length;
  }
  const auto payload = channel_.sink.add(channel_.route, headers, size);
  if (channel_.qp.sends().buffers_of(request).gather(offset, payload)) return 1;
  channel_.sink.take_back();
  sends_.fail_in_turn(next_, IBV_WC_LOC_PROT_ERR);
  return 0;
}

uint32_t Requester::send_fetch(const SendRequest& request) {
  const uint32_t index = sent_ - request.ticket.first;
  const uint32_t offset = index * channel_.mtu();
  const uint32_t packets = choose_piece(request);
  wire::Headers headers = channel_.headers(Verb::read, Psn(sent_));
  headers.wants_ack = true;
  headers.address = request.remote.address + offset;
  headers.key = request.remote.key;
  const core::AtomicOperands& operands = request.remote.operands;
  if (request.opcode == Opcode::read) {
    headers.length = std::min(request.length - offset, packets * channel_.mtu());
  } else if (request.opcode == Opcode::fetch_add) {
    headers.verb = Verb::fetch_add;
    headers.swap_or_add = operands.compare_or_add;
  } else {
    headers.verb = Verb::compare_swap;
    headers.compare = operands.compare_or_add;
    headers.swap_or_add = operands.swap;
  }
  channel_.sink.add(channel_.route, headers, 0);
  return packets;
}

void Requester::note_sent(Instant now, uint32_t packets) {
  if (is_before(sent_, highest_)) {
    channel_.qp.counters().count(host::Trouble::retransmitted);
  } else if (!timed_) {
    timed_.emplace(sent_, now);
  }
  if (highest_ == acknowledged_) silent_since_ = now;
  sent_ += packets;
  if (is_before(highest_, sent_)) highest_ = sent_;
  if (deadline_ == never) restart_timer(now);
}

// Probes are free, or QPs whose peers are gone could fill the window of those whose peers are not.
void Requester::charge() {
  const uint32_t in_flight = mode_ == Mode::streaming && !failure() ? sent_ - acknowledged_ : 0;
  flow_.account(std::exchange(charged_, in_flight), in_flight);
}

bool Requester::is_in_flight(Psn psn) const {
  const int32_t age = Psn(highest_) - psn;
  return age > 0 && age <= (channel_.qp.is_reliable() ? Psn(highest_) - Psn(acknowledged_)
                                                      : Channel::recent_packets);
}

// Responses

void Requester::on_response(Instant now, const wire::Packet& packet) {
  const wire::Headers& headers = packet.headers;
  const int32_t ahead = headers.psn - Psn(acknowledged_);
  if (failure() || ahead < 0 || static_cast<uint32_t>(ahead) >= highest_ - acknowledged_) return;
  const uint32_t sequence = acknowledged_ + ahead;
  has_heard_peer_ = true;

  const bool is_plain = headers.verb == Verb::acknowledge;
  const bool is_ack = is_plain && headers.aeth.kind == wire::Aeth::Kind::ack;
  if (!acknowledge(now, is_ack ? sequence + 1 : sequence)) {
    // It answers something beyond a Read or an atomic whose response we lack. So will the rest of
    // the responder's pass, which is no news.
    const auto previous = std::exchange(last_ahead_, sequence);
    if (!previous || !is_before(*previous, sequence)) on_loss(now);
  } else if (!is_plain) {
    on_fetched(now, sequence, packet);
  } else if (!is_ack) {
    on_nak(now, headers.aeth);
  }
  charge();
}

// Takes the packets before `end` as executed, unless one of them still owes us data.
bool Requester::acknowledge(Instant now, uint32_t end) {
  uint32_t reached = acknowledged_;
  for (uint32_t position = sends_.head(); is_before(reached, end); ++position) {
    const SendRequest& request = sends_.at(position);
    if (core::fetches(request.opcode)) break;
    reached = is_before(end, request.ticket.end) ? end : request.ticket.end;
  }
  if (reached != acknowledged_) advance(now, reached);
  return reached == end;
}

void Requester::advance(Instant now, uint32_t end) {
  if (channel_.qp.is_reliable()) flow_.on_acknowledged(now, end - acknowledged_);
  if (timed_ && is_before(timed_->first, end)) {
    if (channel_.qp.is_reliable()) flow_.on_round_trip(now - timed_->second);
    timed_.reset();
  }
  acknowledged_ = end;
  while (!fetch_ends_.empty() && !is_before(end, fetch_ends_.front())) {
    fetch_ends_.erase(fetch_ends_.begin());
  }
  while (sends_.head() != unnumbered_ && !is_before(end, sends_.front().ticket.end)) {
    if (channel_.qp.is_reliable()) written_.add(sends_.front());
    channel_.qp.sends().complete();
  }
  if (is_before(sent_, end)) go_back();  // Packets that we had given up on did arrive.

  mode_ = Mode::streaming;
  silent_since_ = now;
  timeouts_ = 0;
  ignores_losses_until_ = {};
  last_ahead_.reset();
  receive_wait_.reset();
  restart_timer(now);
}

void Requester::on_fetched(Instant now, uint32_t sequence, const wire::Packet& packet) {
  const SendRequest& request = sends_.front();
  const uint32_t offset = (sequence - request.ticket.first) * channel_.mtu();
  const bool is_atomic = packet.headers.verb == Verb::atomic_acknowledge;
  const auto data =
      is_atomic ? std::as_bytes(std::span(&packet.headers.original, 1)) : packet.payload;
  if (!core::fetches(request.opcode) || core::is_atomic(request.opcode) != is_atomic ||
      data.size() != std::min(request.length - offset, channel_.mtu())) {
    sends_.set_failure(IBV_WC_BAD_RESP_ERR);
  } else if (!channel_.qp.sends().buffers_of(request).scatter(offset, data)) {
    sends_.set_failure(IBV_WC_LOC_PROT_ERR);
  } else {
    advance(now, sequence + 1);
  }
}

void Requester::on_nak(Instant now, const wire::Aeth& aeth) {
  if (aeth.kind == wire::Aeth::Kind::nak) {
    const auto code = static_cast<wire::NakCode>(aeth.value);
    if (code == wire::NakCode::sequence) return on_loss(now);
    sends_.set_failure(status_of(code));
    return;
  }
  if (aeth.kind != wire::Aeth::Kind::rnr || mode_ == Mode::resting) return;
  // As on shared memory: sooner than an adapter tries again, but no sooner than it gives up.
  if (!receive_wait_.is_waiting()) channel_.qp.sends().note_receiver_not_ready(aeth.value);
  if (receive_wait_.waited(now) >= core::rnr_patience(channel_.qp.attributes(), aeth.value)) {
    sends_.set_failure(IBV_WC_RNR_RETRY_EXC_ERR);
    return;
  }
  go_back();
  mode_ = Mode::resting;
  deadline_ = receive_wait_.next_look(now) + least_rest;
  timeouts_ = 0;
}

// Recovery

// What is already on its way reports the same loss again for a round trip.
void Requester::on_loss(Instant now) {
  if (now < ignores_losses_until_ || mode_ == Mode::resting) return;
  ignores_losses_until_ = now + flow_.round_trip() * 3 / 4;
  flow_.on_congestion(now);
  go_back();
}

void Requester::go_back() {
  sent_ = acknowledged_;
  next_ = sends_.head();
  timed_.reset();
}

void Requester::restart_timer(Instant now) {
  if (highest_ == acknowledged_) {
    deadline_ = never;
    return;
  }
  const Duration first = flow_.retransmission_timeout();
  const Duration patience = core::retry_patience(channel_.qp.attributes());
  const Duration longest = std::max(first, std::min(patience / 16, longest_retry_interval));
  deadline_ = now + std::min(first * (1 << std::min(timeouts_, 16U)), longest);
}

void Requester::on_deadline(Instant now) {
  if (failure() || now < deadline_) return;
  if (mode_ == Mode::resting) {
    silent_since_ = now;
  } else if (++timeouts_ > least_timeouts &&
             now - silent_since_ >= core::retry_patience(channel_.qp.attributes())) {
    sends_.set_failure(IBV_WC_RETRY_EXC_ERR);
  } else if (timeouts_ == 1) {
    flow_.on_timeout(now, silent_since_);
  }
  go_back();
  mode_ = Mode::probing;
  restart_timer(now);
  charge();
}

}  // namespace farwire::roce
