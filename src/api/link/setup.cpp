// How a link connects. The library's thread drives it, one event of rdma_cm at a time.
#include <algorithm>

#include "api/link/link.hpp"

namespace farwire::detail {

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
  dialler_.emplace(std::move(dialling));
  try_way();
  hub_.ask_for_turn(deadline_);
}

void Link::try_way() try {
  cm_.resolve(dialler_->way(), dialler_->dialling().source, subscribe());
} catch (const Error& error) {
  give_up_way(error);
}

void Link::give_up_way(const Error& error) try {
  if (error.code() == Errc::system) return abort(error.code(), error.what());
  release();
  retry_at_ = dialler_->give_up_way(error);
  hub_.ask_for_turn(retry_at_);
} catch (const Error& best) {
  abort(best.code(), best.what());
}

void Link::create_qp() {
  constexpr size_t receive_bytes = receive_slots * slot_size;
  seat_ = hub_.seats().take(*this, device());
  buffers_.emplace(receive_bytes + SendQueue::staging_size, Pages::Kind::ordinary);
  registration_ = device().register_memory(buffers_->bytes(), IBV_ACCESS_LOCAL_WRITE);

  // No verb tells how much a device can send inline, and some grant less than they were asked for.
  for (const uint32_t inline_size : {SendQueue::largest_inline, 64U, 32U, 0U}) {
    ibv_qp_init_attr attributes{.send_cq = seat_->queue,
                                .recv_cq = seat_->queue,
                                .cap = {SendQueue::depth, receive_slots, 1, 1, inline_size},
                                .qp_type = IBV_QPT_RC};
    if (!cm_.create_qp(device().domain(), attributes, hub_.options().peer_timeout)) continue;
    queue_.attach(cm_.qp(), seat_->name, std::min(inline_size, attributes.cap.max_inline_data),
                  {buffers_->data() + receive_bytes, registration_->lkey});
    return messages_.attach(cm_.qp(), seat_->name, {buffers_->data(), registration_->lkey});
  }
  device().calls().fail("cannot create a queue pair");
}

void Link::establish(Hello hello) {
  hello.has_atomics = device().limits().atomic_cap != IBV_ATOMIC_NONE;
  hello.message_bits = message_bits_for(hub_.options().max_message) % 64;
  hello.owner = device().owner();
  hello.probe_key = device().probe().rkey;
  hello.probe_address = reinterpret_cast<uintptr_t>(device().probe().addr);
  cm_.establish(Bytes(hello));
}

void Link::accept(Incoming& incoming, const Greeting& greeting) {
  reset();
  state_ = State::accepting;
  deadline_ = after(hub_.options().timeout);
  peer_hello_ = incoming.hello;
  try {
    const Service::Token token = subscribe();
    cm_.adopt(incoming.event, std::move(incoming.id), token);
    create_qp();
    establish(greeting.hello);
    hub_.ask_for_turn(Clock::now());
  } catch (const Error& error) {
    if (cm_) incoming.id = cm_.take_id();
    abort(error.code(), error.what());
  }
}

void Link::open() {
  state_ = State::open;
  was_open_ = true;
  if (dialler_) messages_.tell({.kind = Kind::ready}, {}, true);
  dialler_.reset();
  hub_.observer().on_open(*this);
}

void Link::on_ready() {
  if (state_ == State::accepting) open();
  // It may have been closed again before this side saw it open.
  if (!std::exchange(was_open_, true)) hub_.observer().on_open(*this);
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
  using Progress = CmConnection::Progress;
  if (event.type == RDMA_CM_EVENT_REJECTED) return give_up_way(dialler_->explain_rejection(event));
  try {
    const Progress progress = cm_.on_event(event);
    if (progress == Progress::routed) {
      dialler_->note_route();
      create_qp();
      establish(dialler_->dialling().greeting.hello);
    }
    if (progress != Progress::established) return;
  } catch (const Error& error) {
    return give_up_way(error);
  }
  peer_hello_ = Dialler::hello_in(event);
  open();
}

Instant Link::on_turn(Instant now) {
  if (state_ != State::dialling && state_ != State::accepting) return never;
  if (now >= deadline_) {
    abort(Errc::timed_out, dialler_ ? dialler_->why_late() : "it has not finished connecting");
    return never;
  }
  if (now >= retry_at_) {
    retry_at_ = never;
    try_way();
  }
  return std::min(deadline_, retry_at_);
}

}  // namespace farwire::detail
