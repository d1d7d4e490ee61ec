// How a raw link connects and ends. The program's thread drives it.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "api/raw/link.hpp"

namespace farwire::detail {

RawLink::RawLink(const Options& options)
    : options_(options), token_(Service::get().subscribe([events = events_](const CmEvent* event) {
        if (event->type != RDMA_CM_EVENT_ADDR_CHANGE) events->put(*event);
      })) {}

RawLink::~RawLink() {
  close();
  Service::get().unsubscribe(token_);
  if (poller_ >= 0) ::close(poller_);
  if (completions_ != nullptr) device_->calls().ibv_destroy_cq(completions_);
  if (channel_ != nullptr) device_->calls().ibv_destroy_comp_channel(channel_);
  if (domain_ != nullptr) device_->calls().ibv_dealloc_pd(domain_);
}

CmEvent RawLink::next_event(Instant deadline) {
  auto event = events_->take(deadline);
  if (!event) {
    fail(Errc::timed_out, "cannot connect to {}: no answer has come in {:g} s",
         peer_address_.text(), std::chrono::duration<double>(options_.timeout).count());
  }
  return std::move(*event);
}

bool RawLink::try_way(Stack& stack, Address address, Instant deadline) {
  const Calls& calls = stack.calls();
  peer_address_ = address;
  id_ = stack.create_id(token_);
  return calls.rdma_resolve_addr(id_.get(), nullptr, address.raw(), resolve_milliseconds) == 0 &&
         next_event(deadline).type == RDMA_CM_EVENT_ADDR_RESOLVED &&
         calls.rdma_resolve_route(id_.get(), resolve_milliseconds) == 0 &&
         next_event(deadline).type == RDMA_CM_EVENT_ROUTE_RESOLVED;
}

void RawLink::note_route(Stack& stack) {
  device_ = &stack.device_of(*id_);
  local_address_ = Address(rdma_get_local_addr(id_.get()));
  peer_address_ = Address(rdma_get_peer_addr(id_.get()));
}

void RawLink::find_route(const std::vector<Address>& addresses) {
  const Instant deadline = after(options_.timeout);
  for (const Address& address : addresses) {
    for (Stack* stack : Stack::candidates(options_.provider, address)) {
      if (try_way(*stack, address, deadline)) return note_route(*stack);
    }
  }
  fail(Errc::unreachable, "cannot connect to {}: no provider has a route to it",
       addresses.front().text());
}

void RawLink::adopt(const CmEvent& request, CmId id) {
  state_ = State::requested;
  id_ = std::move(id);
  id_->context = reinterpret_cast<void*>(token_);
  private_data_ = request.private_data;
  reads_served_ = request.reads_served;
  reads_started_ = request.reads_started;
  note_route(*request.stack);
}

void RawLink::create_qp(size_t receives) {
  const Calls& calls = device_->calls();
  const auto most = std::min<size_t>(device_->limits().max_qp_wr,
                                     static_cast<size_t>(device_->limits().max_cqe) - send_depth);
  if (receives == 0 || receives > most) {
    fail(Errc::invalid_argument, "{} allows from 1 to {} receives, not {}", route().device, most,
         receives);
  }
  most_receives_ = receives;
  started_.resize(send_depth);
  free_ids_.resize(send_depth);
  std::iota(free_ids_.begin(), free_ids_.end(), 0);

  ibv_context* context = device_->context();
  const auto entries = static_cast<int>(send_depth + receives);
  if ((domain_ = calls.ibv_alloc_pd(context)) == nullptr ||
      (channel_ = calls.ibv_create_comp_channel(context)) == nullptr ||
      (completions_ = calls.ibv_create_cq(context, entries, nullptr, channel_, 0)) == nullptr) {
    fail_errno("cannot create a completion queue");
  }
  fcntl(channel_->fd, F_SETFL, O_NONBLOCK);
  device_->set_peer_timeout(*id_, options_.peer_timeout);
  ibv_qp_init_attr wanted{.send_cq = completions_,
                          .recv_cq = completions_,
                          .cap = {send_depth, static_cast<uint32_t>(receives), 1, 1, 0},
                          .qp_type = IBV_QPT_RC,
                          .sq_sig_all = 1};
  if (calls.rdma_create_qp(id_.get(), domain_, &wanted) != 0) {
    fail_errno("cannot create a queue pair");
  }
}

void RawLink::shake_hands(Bytes private_data) {
  const bool accepts = state_ == State::requested;
  rdma_conn_param terms = device_->terms(private_data);
  terms.responder_resources = std::min(terms.responder_resources, reads_served_);
  terms.initiator_depth = reads_started_ = std::min(terms.initiator_depth, reads_started_);
  const auto give_up = [&](Errc code, std::string_view cause) {
    fail(code, "cannot {} {}: {}", accepts ? "accept" : "connect to", peer_address_.text(), cause);
  };
  const Calls& calls = device_->calls();
  if ((accepts ? calls.rdma_accept : calls.rdma_connect)(id_.get(), &terms) != 0) {
    const int code = errno;
    const Errc other = accepts ? Errc::peer_lost : Errc::unreachable;
    give_up(code == ECONNREFUSED ? Errc::refused : other, errno_text(code));
  }
  state_ = State::routed;  // It is too late to reject.

  CmEvent event = next_event(after(options_.timeout));
  if (accepts) {
    if (event.type != RDMA_CM_EVENT_ESTABLISHED) give_up(Errc::peer_lost, "it has given up");
    return;
  }
  private_data_ = std::move(event.private_data);
  switch (event.type) {
    case RDMA_CM_EVENT_ESTABLISHED:
      // Linux's iWARP drivers disagree on whose depth that is.
      if (!device_->is_foreign_iwarp())
        reads_started_ = std::min(reads_started_, event.reads_started);
      return;
    case RDMA_CM_EVENT_REJECTED:
      return give_up(Errc::refused, "nobody listens there, or the listener has refused");
    case RDMA_CM_EVENT_UNREACHABLE: return give_up(Errc::unreachable, nothing_answers);
    default: return give_up(Errc::protocol, not_rdma);
  }
}

void RawLink::establish(Bytes private_data) {
  require(state_ != State::open, "establish() it again");
  const size_t room = state_ == State::requested ? 196 : 56;  // As on InfiniBand.
  if (private_data.size() > room) {
    fail(Errc::invalid_argument, "private data has at most {} bytes here, not {}", room,
         private_data.size());
  }
  try {
    shake_hands(private_data);
    state_ = State::open;
  } catch (const Error& error) {
    error_ = Error(error.code(), error.what());
    close();
    throw;
  }
}

// The QP is destroyed, so the program's buffers are free by the time it hears of the end.
void RawLink::close() noexcept {
  if (id_ && state_ == State::requested) {
    id_.get_deleter().calls->rdma_reject(id_.get(), nullptr, 0);
  }
  if (state_ == State::open) device_->calls().rdma_disconnect(id_.get());
  state_ = State::ended;
  // Some devices cannot destroy a QP that has windows bound.
  for (RawGrant* window : windows_) window->free_window();
  id_.reset();
  queued_.clear();
  events_->close();
}

Message RawLink::private_data() const {
  Message copy(private_data_.size());
  std::ranges::copy(private_data_, copy.begin());
  return copy;
}

}  // namespace farwire::detail
