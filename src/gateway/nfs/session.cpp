#include "gateway/nfs/session.hpp"

#include <poll.h>

#include <algorithm>

namespace farwire::nfs {
namespace {

// How long the calls in flight may take, once the session is to end.
constexpr std::chrono::seconds grace(5);
constexpr std::chrono::seconds time_until_idle(1);

size_t receives_for(const Settings& settings) {
  return settings.credits + BackChannel::most_in_flight;
}

RawPlace place_of(const Segment& segment) { return {segment.address, segment.key}; }

}  // namespace

Session::Session(Service& service, RawRequest request, Descriptor server)
    : service_(service),
      client_(std::move(request), receives_for(service.settings)),
      server_(std::move(server)),
      name_(client_.route().peer_address),
      clients_terms_(Terms::parse(client_.private_data())),
      send_size_(std::min(clients_terms_.receive_size, inline_size)),
      receives_(client_, receives_for(service.settings) * inline_size),
      sends_(client_, service.settings.credits * inline_size),
      pool_(client_, service),
      back_channel_(client_, server_, send_size_, service.settings.credits),
      exchanges_(service.settings.credits) {}

std::string Session::run() {
  for (size_t index = 0; index < receives_for(service_.settings); ++index) post_receive(index);
  client_.establish(Terms{client_.can_invalidate(), inline_size, inline_size}.emit());
  ++service_.counters.connections;
  const Route route = client_.route();
  service_.log.mention("{} has connected, by {} on {}", name_, route.wire, route.device);

  for (bool is_busy = true; !is_over();) {
    if (!is_busy) sleep();
    if (is_busy) idle_at_ = Clock::now() + time_until_idle;
    if (is_busy && ending_.empty()) deadline_ = Clock::now() + service_.settings.idle_timeout;
    is_busy = take_completions();
    is_busy |= start_calls();
    is_busy |= talk_to_server();
    if (service_.stop.is_raised()) begin_to_end("the gateway is stopping");
    if (Clock::now() >= deadline_ && (!is_busy || !ending_.empty())) break;
  }
  return ending_.empty() ? "nothing has passed for the time of --idle-timeout" : ending_;
}

bool Session::has(Stage stage) const {
  return std::ranges::count(exchanges_, stage, &Exchange::stage) != 0;
}

Session::Exchange* Session::awaiting(uint32_t xid) {
  const auto found = std::ranges::find_if(exchanges_, [&](const Exchange& it) {
    return it.stage == Stage::awaiting && it.call.xid == xid;
  });
  return found != exchanges_.end() ? &*found : nullptr;
}

bool Session::is_over() const {
  if (ending_.empty() || has(Stage::replying)) return false;
  return has_lost_server_ ||
         !(has(Stage::fetching) || has(Stage::forwarding) || has(Stage::awaiting));
}

void Session::begin_to_end(std::string cause) {
  if (!ending_.empty()) return;
  ending_ = std::move(cause);
  deadline_ = Clock::now() + grace;
}

void Session::sleep() {
  const bool can_read = !incoming_.empty() || pool_.has(1);
  const auto wanted =
      static_cast<short>((can_read ? POLLIN : 0) | (server_.has_output() ? POLLOUT : 0));
  std::array<pollfd, 3> sources{
      {{client_.descriptor(), POLLIN},
       {has_lost_server_ || wanted == 0 ? -1 : server_.descriptor(), wanted},
       {ending_.empty() ? service_.stop.descriptor() : -1, POLLIN}}};
  const auto wake_at = pool_.can_shrink() ? std::min(idle_at_, deadline_) : deadline_;
  poll(sources.data(), sources.size(), milliseconds_until(wake_at));
  if (pool_.can_shrink() && Clock::now() >= idle_at_) pool_.shrink();
}

// From the client

bool Session::take_completions() {
  size_t count = 0;
  // A client that never pauses must not keep the server waiting.
  for (std::optional<RawCompletion> done; count < 64 && (done = client_.try_completion());
       ++count) {
    if (done->kind == RawCompletion::Kind::receive) {
      on_receive(done->tag, done->size);
    } else if (back_channel_.owns(done->tag)) {
      back_channel_.on_sent(done->tag);
    } else if (Exchange& exchange = exchanges_[done->tag]; --exchange.operations != 0) {
      continue;
    } else if (exchange.stage == Stage::fetching) {
      forward(exchange);
    } else {
      pool_.give_back(exchange.buffer);
      exchange.stage = Stage::free;
    }
  }
  return count != 0;
}

void Session::post_receive(size_t receive) {
  client_.post_receive(receives_.message(receive), receive);
}

void Session::on_receive(size_t receive, size_t size) {
  using Procedure = Header::Procedure;
  auto envelope = Envelope::parse(receives_.message(receive).first(size));
  if (!envelope) {
    ++service_.counters.errors;
    throw std::runtime_error(fmt::format("it sent {} bytes, which are too few for a header", size));
  }
  const Header& header = envelope->header;
  const auto prefix = RpcPrefix::parse(envelope->payload);
  const bool is_reply = envelope->problem.empty() && !header.has_chunks() && prefix &&
                        !prefix->is_call && prefix->xid == header.xid;
  // An error is never answered by another, whatever its version. RDMA_DONE is of no more use.
  if (is_reply || header.procedure == Procedure::error) {
    if (!back_channel_.on_answer(*envelope)) {
      service_.log.mention("{} has answered callback {:#x}, which was not made", name_, header.xid);
    }
  } else if (!envelope->problem.empty() || header.procedure != Procedure::done) {
    return arrivals_.push_back({receive, std::move(*envelope)});
  }
  post_receive(receive);
}

// A call can arrive before the completion of the reply that gave its credit back. Calls leave one
// buffer to the server, which may read no more of them until it is rid of a reply.
bool Session::start_calls() {
  bool has_started = false;
  while (!arrivals_.empty() && ending_.empty()) {
    const auto exchange = std::ranges::find(exchanges_, Stage::free, &Exchange::stage);
    if (exchange == exchanges_.end() || !pool_.has(incoming_.empty() ? 2 : 1)) break;
    Arrival arrival = std::move(arrivals_.front());
    arrivals_.pop_front();
    exchange->call = arrival.envelope.header;
    exchange->buffer = pool_.take();
    Assembly assembly{.problem = arrival.envelope.problem};
    if (assembly.problem.empty()) assembly = assemble(arrival.envelope, exchange->buffer);
    post_receive(arrival.receive);
    fetch(*exchange, assembly);
    has_started = true;
  }
  return has_started;
}

void Session::fetch(Exchange& exchange, const Assembly& assembly) {
  if (!assembly.problem.empty()) return refuse(exchange, assembly.problem);
  exchange.stage = Stage::fetching;
  exchange.size = assembly.size;
  for (const auto& [offset, remote] : assembly.reads) {
    client_.post_read(place_of(remote), exchange.buffer.subspan(offset, remote.length),
                      tag_of(exchange));
    ++exchange.operations;
    service_.counters.bytes_read += remote.length;
  }
  if (assembly.reads.empty()) forward(exchange);
}

void Session::forward(Exchange& exchange) {
  const ByteView call = exchange.buffer.first(exchange.size);
  const auto prefix = RpcPrefix::parse(call);
  if (!prefix || !prefix->is_call || prefix->xid != exchange.call.xid) {
    return refuse(exchange, "it holds no RPC call with the XID of its header");
  }
  // Only now, since the call's header may have come in a Read chunk.
  if (const auto rejection = rejection_of(call)) return reject(exchange, *rejection);
  // A client that repeats a call has given up the chunks of the first.
  if (Exchange* earlier = awaiting(prefix->xid)) earlier->stage = Stage::free;
  exchange.stage = Stage::forwarding;
  exchange.shape = shape_of_reply_to(call);
  server_.queue(call, tag_of(exchange));
  ++service_.counters.calls;
  if (exchange.call.procedure == Header::Procedure::no_message) ++service_.counters.long_calls;
}

// From the server

bool Session::talk_to_server() try {
  if (has_lost_server_) return false;
  bool has_moved = false;
  while (const auto tag = server_.write()) {
    has_moved = true;
    if (back_channel_.owns(*tag)) {
      back_channel_.on_written(*tag);
    } else {
      pool_.give_back(exchanges_[*tag].buffer);
      exchanges_[*tag].stage = Stage::awaiting;
    }
  }
  if (incoming_.empty() && !pool_.has(1)) return has_moved;
  if (incoming_.empty()) incoming_ = pool_.take();
  const auto size = server_.read(incoming_);
  if (size) on_record(*size);
  if (!server_.is_within_record()) pool_.give_back(incoming_);
  return has_moved || size;
} catch (const StreamEnded& error) {
  has_lost_server_ = true;
  begin_to_end(fmt::format("the NFS server was lost: {}", error.what()));
  return true;
}

void Session::on_record(size_t size) {
  const ByteView record = incoming_.first(std::min(size, incoming_.size()));
  const auto prefix = RpcPrefix::parse(record);
  if (!prefix) throw StreamEnded("what it sends is not RPC");
  if (prefix->is_call) {
    // Only a new connection gives the credit of an unanswered callback back.
    const auto patience =
        std::min<Clock::duration>(std::chrono::minutes(1), service_.settings.idle_timeout);
    if (back_channel_.has_waited(patience)) begin_to_end("it has left a callback unanswered");
    const std::string_view problem = back_channel_.on_call(prefix->xid, record);
    if (problem.empty()) return void(++service_.counters.callbacks);
    ++service_.counters.errors;
    return service_.log.mention("callback {:#x} to {} was dropped: {}", prefix->xid, name_,
                                problem);
  }
  Exchange* exchange = awaiting(prefix->xid);
  if (exchange == nullptr) {
    ++service_.counters.errors;
    return service_.log.mention("reply {:#x} to {} was dropped: no call awaits it", prefix->xid,
                                name_);
  }
  if (size > record.size()) return refuse(*exchange, "its reply is longer than --max-message");
  exchange->buffer = std::exchange(incoming_, {});
  reply(*exchange, record);
}

void Session::reply(Exchange& exchange, ByteView record) {
  const Division division =
      divide(exchange.call, exchange.shape, record, send_size_, service_.settings.credits);
  if (!division.problem.empty()) return refuse(exchange, division.problem);
  ++service_.counters.replies;
  if (division.is_long) ++service_.counters.long_replies;
  deliver(exchange, record, division);
}

void Session::reject(Exchange& exchange, const Rejection& rejection) {
  // A Write to the client's Reply chunk needs it in registered memory.
  const Buffer record = exchange.buffer.first(rejection.reply.size());
  std::ranges::copy(rejection.reply, record.begin());
  const Division division =
      divide(exchange.call, ReplyShape::plain, record, send_size_, service_.settings.credits);
  if (!division.problem.empty()) return refuse(exchange, division.problem);
  ++service_.counters.errors;
  service_.log.mention("call {:#x} of {} is rejected: {}", exchange.call.xid, name_,
                       rejection.cause);
  deliver(exchange, record, division);
}

void Session::deliver(Exchange& exchange, ByteView record, const Division& division) {
  Counters& counters = service_.counters;
  for (const auto& [offset, remote] : division.writes) {
    client_.post_write(place_of(remote), record.subspan(offset, remote.length), tag_of(exchange));
    ++exchange.operations;
    counters.bytes_written += remote.length;
  }
  if (division.writes.empty()) pool_.give_back(exchange.buffer);
  const bool may_invalidate = clients_terms_.takes_invalidation && client_.can_invalidate();
  const auto key = may_invalidate ? key_to_invalidate(exchange.call) : std::nullopt;
  if (key) ++counters.invalidations;
  send(exchange, division.send, key);
}

void Session::refuse(Exchange& exchange, std::string_view problem) {
  const Header& call = exchange.call;
  ++service_.counters.errors;
  service_.log.mention("call {:#x} of {} gets RDMA_ERROR: {}", call.xid, name_, problem);
  const bool is_our_version = call.version == Header::our_version;
  const Header error{.xid = call.xid,
                     .version = call.version,
                     .credits = service_.settings.credits,
                     .procedure = Header::Procedure::error,
                     .refusal = is_our_version ? Header::Refusal::chunk : Header::Refusal::version};
  pool_.give_back(exchange.buffer);
  send(exchange, error.emit(), std::nullopt);
}

void Session::send(Exchange& exchange, ByteView message, std::optional<uint32_t> key) {
  const Buffer registered = sends_.message(tag_of(exchange)).first(message.size());
  std::ranges::copy(message, registered.begin());
  exchange.stage = Stage::replying;
  ++exchange.operations;
  client_.post_send(registered, tag_of(exchange), key);
}

}  // namespace farwire::nfs
