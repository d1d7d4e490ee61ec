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
  if (completions_ != nullptr) device().calls().ibv_destroy_cq(completions_);
  if (channel_ != nullptr) device().calls().ibv_destroy_comp_channel(channel_);
  if (domain_ != nullptr) device().calls().ibv_dealloc_pd(domain_);
}

CmEvent RawLink::next_event(Instant deadline) {
  auto event = events_->take(deadline);
  if (!event) {
    fail(Errc::timed_out, "no answer has come in {:g} s",
         std::chrono::duration<double>(options_.timeout).count());
  }
  return std::move(*event);
}

void RawLink::find_route(const std::vector<Address>& addresses, std::optional<Address> source) {
  const Instant deadline = after(options_.timeout);
  const std::vector<Way> ways = ways_to(addresses, options_.provider);
  for (const Way& way : ways) {
    try {
      cm_.resolve(way, source, token_);
      while (cm_.on_event(next_event(deadline)) != CmConnection::Progress::routed) continue;
      return;
    } catch (const Error& error) {
      if (error.code() == Errc::unreachable && &way != &ways.back()) continue;
      fail(error.code(), "cannot connect to {}: {}", way.address.text(), error.what());
    }
  }
}

void RawLink::adopt(const CmEvent& request, CmId id) {
  private_data_ = request.private_data;
  cm_.adopt(request, std::move(id), token_);
}

void RawLink::create_qp(size_t receives) {
  const Calls& calls = device().calls();
  const auto most = std::min<size_t>(device().limits().max_qp_wr,
                                     static_cast<size_t>(device().limits().max_cqe) - send_depth);
  if (receives == 0 || receives > most) {
    fail(Errc::invalid_argument, "{} allows from 1 to {} receives, not {}", route().device, most,
         receives);
  }
  most_receives_ = receives;
  started_.resize(send_depth);
  free_ids_.resize(send_depth);
  std::iota(free_ids_.begin(), free_ids_.end(), 0);

  ibv_context* context = device().context();
  const auto entries = static_cast<int>(send_depth + receives);
  if ((domain_ = calls.ibv_alloc_pd(context)) == nullptr ||
      (channel_ = calls.ibv_create_comp_channel(context)) == nullptr ||
      (completions_ = calls.ibv_create_cq(context, entries, nullptr, channel_, 0)) == nullptr) {
    calls.fail("cannot create a completion queue");
  }
  fcntl(channel_->fd, F_SETFL, O_NONBLOCK);
  ibv_qp_init_attr wanted{.send_cq = completions_,
                          .recv_cq = completions_,
                          .cap = {send_depth, static_cast<uint32_t>(receives), 1, 1, 0},
                          .qp_type = IBV_QPT_RC,
                          .sq_sig_all = 1};
  if (!cm_.create_qp(domain_, wanted, options_.peer_timeout)) {
    calls.fail("cannot create a queue pair");
  }
}

void RawLink::shake_hands(Bytes private_data) {
  const bool accepts = cm_.is_request();
  try {
    cm_.establish(private_data);
    CmEvent event = next_event(after(options_.timeout));
    if (!accepts) {
      private_data_ = std::move(event.private_data);
      cm_.on_event(event);
    } else if (event.type != RDMA_CM_EVENT_ESTABLISHED) {
      fail(Errc::peer_lost, "it has given up");
    }
  } catch (const Error& error) {
    fail(error.code(), "cannot {} {}: {}", accepts ? "accept" : "connect to",
         cm_.peer_address().text(), error.what());
  }
}

void RawLink::establish(Bytes private_data) {
  require(state_ != State::open, "establish() it again");
  const size_t room = cm_.is_request() ? 196 : 56;  // As on InfiniBand.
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

void RawLink::refuse(Bytes private_data) {
  constexpr size_t room = 148;  // As on InfiniBand.
  if (private_data.size() > room) {
    fail(Errc::invalid_argument, "private data has at most {} bytes here, not {}", room,
         private_data.size());
  }
  cm_.close(private_data);
  close();
}

// The QP is destroyed, so the program's buffers are free by the time it hears of the end.
void RawLink::close() noexcept {
  if (state_ == State::open) cm_.disconnect();
  state_ = State::ended;
  // Some devices cannot destroy a QP that has windows bound.
  grants_.free_windows();
  cm_.close();
  queued_.clear();
  events_->close();
}

Message RawLink::private_data() const {
  Message copy(private_data_.size());
  std::ranges::copy(private_data_, copy.begin());
  return copy;
}

}  // namespace farwire::detail
