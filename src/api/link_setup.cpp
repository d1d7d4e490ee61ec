// How a link connects. The library's thread drives it, one event of rdma_cm at a time.
#include <algorithm>
#include <cstring>

#include "api/link.hpp"

namespace farwire::detail {
namespace {

constexpr size_t receive_bytes = receive_slots * slot_size;

std::string_view name_of(Use use) {
  switch (use) {
    case Use::connection: return "plain connections";
    case Use::reflective: return "a reflective memory";
    default: return "a group";
  }
}

std::string other_version(const Hello& hello) {
  return fmt::format("it speaks version {} of farwire's protocol, and this side version {}",
                     hello.version, protocol_version);
}

}  // namespace

Greeting::Greeting(Use use, Bytes private_data) : hello{.use = use} {
  if (private_data.size() > max_private_data) {
    fail(Errc::invalid_argument, "private data has at most {} bytes, not {}; send a message",
         max_private_data, private_data.size());
  }
  hello.data_size = static_cast<uint8_t>(private_data.size());
  std::ranges::copy(private_data, hello.data.begin());
}

std::vector<Dialling::Way> Dialling::ways_to(const std::vector<Address>& addresses,
                                             Provider provider) {
  std::vector<Way> ways;
  for (const Address& address : addresses) {
    for (Stack* stack : Stack::candidates(provider, address)) ways.push_back({stack, address});
  }
  return ways;
}

Service::Token Link::subscribe() {
  token_ = Service::get().subscribe([this, weak = hub_.weak_from_this()](const CmEvent* event) {
    const auto hub = weak.lock();
    if (!hub) return;
    const Hub::Guard guard(*hub);
    if (event->token != token_) return;
    on_event(*event);
    hub->ask_for_turn(Clock::now());
  });
  return token_;
}

void Link::dial(Dialling dialling) {
  reset();
  state_ = State::dialling;
  deadline_ = after(dialling.timeout);
  dialling_ = std::move(dialling);
  way_ = 0;
  pause_ = 1ms;
  was_answered_ = should_retry_ = false;
  try_way();
  hub_.ask_for_turn(deadline_);
}

void Link::try_way() {
  auto [stack, address] = dialling_->ways[way_];
  peer_address_ = address;
  has_route_ = false;
  try {
    id_ = stack->create_id(subscribe());
  } catch (const Error& error) {
    return abort(error.code(), error.what());
  }
  auto source = dialling_->source;
  if (stack->calls().rdma_resolve_addr(id_.get(), source ? source->raw() : nullptr, address.raw(),
                                       resolve_milliseconds) != 0) {
    give_up_way(Errc::unreachable, errno_text(errno));
  }
}

void Link::give_up_way(Errc code, std::string_view cause) {
  release();
  // What a host has answered says more than that another of its addresses has no route.
  if (!error_ || code != Errc::unreachable) error_ = Error(code, std::string(cause));
  should_retry_ |= dialling_->waits_for_listener && (code == Errc::refused || has_route_);
  // A real device that reaches the address is never passed over for the engine.
  const auto& ways = dialling_->ways;
  ++way_;
  if (has_route_ && way_ < ways.size() && ways[way_].address.text() == peer_address_.text()) ++way_;
  if (way_ < ways.size()) return try_way();

  if (!std::exchange(should_retry_, false)) {
    const Error best = *error_;
    return abort(best.code(), best.what());
  }
  retry_at_ = Clock::now() + pause_;
  pause_ = std::min<Timeout>(pause_ * 2, 100ms);
  hub_.ask_for_turn(retry_at_);
}

void Link::create_qp(Stack& stack) {
  device_ = &stack.device_of(*id_);
  const Calls& calls = device_->calls();
  local_address_ = Address(rdma_get_local_addr(id_.get()));
  peer_address_ = Address(rdma_get_peer_addr(id_.get()));
  seat_ = hub_.take_seat(*this, *device_);
  buffers_.emplace(receive_bytes + SendQueue::staging_size, Pages::Kind::ordinary);
  registration_ = device_->register_memory(buffers_->bytes(), IBV_ACCESS_LOCAL_WRITE);
  device_->set_peer_timeout(*id_, hub_.options().peer_timeout);

  // No verb tells how much a device can send inline.
  for (const uint32_t inline_size : {SendQueue::largest_inline, 64U, 32U, 0U}) {
    ibv_qp_init_attr wanted{.send_cq = seat_->queue,
                            .recv_cq = seat_->queue,
                            .cap = {SendQueue::depth, receive_slots, 1, 1, inline_size},
                            .qp_type = IBV_QPT_RC};
    if (calls.rdma_create_qp(id_.get(), device_->domain(), &wanted) != 0) continue;
    queue_.attach(id_->qp, seat_->name, inline_size,
                  {buffers_->data() + receive_bytes, registration_->lkey});
    received_ = receives_posted_ = 0;
    post_receives();
    credits_ = receive_slots;
    credits_owed_ = 0;
    return;
  }
  fail_errno("cannot create a queue pair");
}

rdma_conn_param Link::terms(Hello& hello) const {
  hello.has_atomics = device_->limits().atomic_cap != IBV_ATOMIC_NONE ? 1 : 0;
  hello.owner = device_->owner();
  hello.probe_key = device_->probe().rkey;
  hello.probe_address = reinterpret_cast<uintptr_t>(device_->probe().addr);
  return device_->terms(Bytes(hello));
}

void Link::accept(Incoming& incoming, const Greeting& greeting) {
  reset();
  state_ = State::accepting;
  deadline_ = after(hub_.options().timeout);
  peer_hello_ = incoming.hello;
  id_ = std::move(incoming.id);
  try {
    id_->context = reinterpret_cast<void*>(subscribe());
    create_qp(*incoming.event.stack);
    Hello hello = greeting.hello;
    rdma_conn_param ours = terms(hello);
    ours.responder_resources = std::min(ours.responder_resources, incoming.event.reads_served);
    ours.initiator_depth = std::min(ours.initiator_depth, incoming.event.reads_started);
    if (device_->calls().rdma_accept(id_.get(), &ours) != 0) fail_errno("cannot accept");
    hub_.ask_for_turn(Clock::now());
  } catch (const Error& error) {
    if (id_->qp != nullptr) device_->calls().rdma_destroy_qp(id_.get());
    incoming.id = std::move(id_);
    abort(error.code(), error.what());
  }
}

void Link::open() {
  state_ = State::open;
  was_open_ = true;
  error_.reset();
  if (dialling_) tell({.kind = Kind::ready}, {}, true);
  dialling_.reset();
  hub_.observer().on_open(*this);
}

void Link::on_event(const CmEvent& event) {
  if (is_dialling()) {
    try {
      on_dial_event(event);
    } catch (const Error& error) {
      abort(error.code(), error.what());
    }
  } else if (event.type != RDMA_CM_EVENT_ESTABLISHED && event.type != RDMA_CM_EVENT_ADDR_CHANGE) {
    abort(Errc::peer_lost, "the peer has died, or has broken the connection");
  }
}

void Link::on_dial_event(const CmEvent& event) {
  const Calls& calls = event.stack->calls();
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (calls.rdma_resolve_route(id_.get(), resolve_milliseconds) == 0) return;
      return give_up_way(Errc::unreachable, errno_text(errno));
    case RDMA_CM_EVENT_ROUTE_RESOLVED: {
      has_route_ = true;
      create_qp(*event.stack);
      Hello hello = dialling_->greeting.hello;
      rdma_conn_param ours = terms(hello);
      if (calls.rdma_connect(id_.get(), &ours) == 0) return;
      return give_up_way(errno == ECONNREFUSED ? Errc::refused : Errc::unreachable,
                         errno_text(errno));
    }
    case RDMA_CM_EVENT_ESTABLISHED: {
      const auto hello = Hello::parse(event.private_data);
      if (!hello) return abort(Errc::protocol, "what listens there does not use farwire's C++ API");
      if (hello->version != protocol_version) return abort(Errc::protocol, other_version(*hello));
      peer_hello_ = *hello;
      return open();
    }
    case RDMA_CM_EVENT_REJECTED: return on_rejection(event);
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return give_up_way(Errc::unreachable, "no provider has a route to it");
    case RDMA_CM_EVENT_UNREACHABLE: return give_up_way(Errc::unreachable, nothing_answers);
    case RDMA_CM_EVENT_ADDR_CHANGE: return;
    default: return give_up_way(Errc::protocol, not_rdma);
  }
}

void Link::on_rejection(const CmEvent& event) {
  constexpr int by_the_program = 28;  // A reason of the InfiniBand CM.
  const auto hello = Hello::parse(event.private_data);
  if (!hello) {
    if (event.status != by_the_program && event.status != -ECONNRESET) {
      return give_up_way(Errc::refused, "nobody listens there");
    }
    return give_up_way(Errc::refused,
                       "what listens there is closing, or does not use farwire's C++ API");
  }
  if (hello->version != protocol_version) return abort(Errc::protocol, other_version(*hello));
  switch (hello->verdict) {
    case Verdict::busy:
      was_answered_ = should_retry_ = true;
      return give_up_way(Errc::timed_out, "the listener is busy");
    case Verdict::other_use:
      return abort(Errc::protocol, fmt::format("that port is for {}, not {}", name_of(hello->use),
                                               name_of(dialling_->greeting.hello.use)));
    case Verdict::stranger:
      return abort(Errc::protocol, "what listens there belongs to another set of members");
    default: return give_up_way(Errc::refused, "the listener is closing, or is out of resources");
  }
}

}  // namespace farwire::detail
