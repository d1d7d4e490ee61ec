// The operations of a raw link, and their completions.
#include "api/raw/link.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <array>

namespace farwire::detail {
namespace {

constexpr uint64_t id_of_a_receive = UINT64_MAX;
constexpr std::string_view peer_has_left = "the peer has disconnected, or has broken a rule";

RawCompletion::Kind kind_of(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE: return RawCompletion::Kind::write;
    case IBV_WR_RDMA_READ: return RawCompletion::Kind::read;
    default: return RawCompletion::Kind::send;
  }
}

ibv_sge segment_of(std::span<const std::byte> bytes, uint32_t key) {
  return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()), key};
}

}  // namespace

void RawLink::require(bool is_allowed, std::string_view what) const {
  if (error_) throw Error(error_->code(), error_->what());
  if (state_ == State::ended) {
    fail(Errc::closed, "the connection to {} was closed by this side", cm_.peer_address().text());
  }
  if (!is_allowed) {
    fail(Errc::invalid_argument, "the connection to {} is {}established, so cannot {}",
         cm_.peer_address().text(), state_ == State::open ? "" : "not yet ", what);
  }
}

void RawLink::post_receive(std::span<std::byte> to, uint64_t tag) {
  if (is_draining()) return;
  require(true, {});
  if (receive_tags_.size() == most_receives_) {
    fail(Errc::invalid_argument, "the connection was made for {} receives, and all are posted",
         most_receives_);
  }
  ibv_sge segment = segment_of(to, to.empty() ? 0 : grants_.registration_of(to).local_key());
  ibv_recv_wr request{.wr_id = id_of_a_receive, .sg_list = &segment, .num_sge = to.empty() ? 0 : 1};
  ibv_recv_wr* refused = nullptr;
  receive_tags_.push_back(tag);
  if (const int error = ibv_post_recv(cm_.qp(), &request, &refused)) {
    fail_with(Errc::peer_lost, "the provider refused a receive: " + errno_text(error));
    advance(false);
  }
}

void RawLink::post(const Operation& operation) {
  if (is_draining()) return;
  require(state_ == State::open, "send, write or read");
  if (operation.opcode == IBV_WR_RDMA_READ && !cm_.may_read()) {
    fail(Errc::protocol, "the peer at {} serves no Reads", cm_.peer_address().text());
  }
  if (operation.opcode == IBV_WR_SEND_WITH_INV && !device().can_invalidate()) {
    fail(Errc::invalid_argument, "{} has no Send with Invalidate", route().device);
  }
  const auto local = operation.local;
  queued_.push_back({operation, local.empty() ? 0 : grants_.registration_of(local).local_key()});
  start_queued();
  if (error_) advance(false);
}

void RawLink::start(ibv_send_wr& request, const RawCompletion& completion) {
  request.wr_id = free_ids_.back();
  free_ids_.pop_back();
  started_[request.wr_id] = completion;
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(cm_.qp(), &request, &refused)) {
    fail_with(Errc::peer_lost, "the provider refused a request: " + errno_text(error));
  }
}

void RawLink::start_queued() {
  for (; !queued_.empty() && !free_ids_.empty() && !error_; queued_.pop_front()) {
    const auto& [operation, key] = queued_.front();
    ibv_sge segment = segment_of(operation.local, key);
    ibv_send_wr request{.sg_list = &segment,
                        .num_sge = operation.local.empty() ? 0 : 1,
                        .opcode = operation.opcode};
    request.invalidate_rkey = operation.remote.key;
    request.wr.rdma = {operation.remote.address, operation.remote.key};
    start(request, {kind_of(operation.opcode), operation.tag, operation.local.size()});
  }
}

uint32_t RawLink::bind(ibv_mw& window, const ibv_mw_bind_info& where) {
  const auto is_idle = [&] { return free_ids_.size() == send_depth || state_ != State::open; };
  wait(is_idle, after(options_.timeout));
  if (prompt_) prompt_->set(true);  // A wait may take the channel's event.
  require(state_ == State::open, "open a window");
  if (!is_idle()) {
    fail(Errc::timed_out, "cannot open a window: earlier operations on {} have not completed",
         cm_.peer_address().text());
  }
  ibv_send_wr request{.opcode = IBV_WR_BIND_MW};
  request.bind_mw = {&window, ibv_inc_rkey(window.rkey), where};
  is_binding_ = true;
  start(request, {});
  wait(is_idle, never);
  is_binding_ = false;
  require(true, {});
  return request.bind_mw.rkey;
}

void RawLink::fail_with(Errc code, std::string_view cause) {
  if (error_) return;
  error_ = error_of(code, "the connection to {} has ended: {}", cm_.peer_address().text(), cause);
}

void RawLink::on_completion(const ibv_wc& done) {
  if (done.status == IBV_WC_WR_FLUSH_ERR) return fail_with(Errc::closed, peer_has_left);
  if (done.status != IBV_WC_SUCCESS) return fail_with(Errc::peer_lost, cause_of(done.status));
  if (done.wr_id != id_of_a_receive) {
    free_ids_.push_back(static_cast<uint32_t>(done.wr_id));
    if (!is_binding_) ready_.push_back(started_[done.wr_id]);
    return;
  }
  ready_.push_back({RawCompletion::Kind::receive, receive_tags_.front(), done.byte_len});
  receive_tags_.pop_front();
  if ((done.wc_flags & IBV_WC_WITH_INV) != 0) ready_.back().invalidated_key = done.invalidated_rkey;
}

// Says whether there was anything.
bool RawLink::reap() {
  std::array<ibv_wc, 16> batch;
  const int count = ibv_poll_cq(completions_, batch.size(), batch.data());
  if (count < 0) fail_with(Errc::system, "its completion queue has failed");
  for (int index = 0; index < count; ++index) on_completion(batch[index]);
  start_queued();
  return count > 0;
}

// With `will_sleep`, it either finds something or leaves the descriptor set to tell of the next.
void RawLink::advance(bool will_sleep) {
  if (state_ != State::open) return;
  if (!reap() && will_sleep) {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (is_armed_ && device().calls().ibv_get_cq_event(channel_, &queue, &context) == 0) {
      device().calls().ibv_ack_cq_events(queue, 1);
      is_armed_ = false;
    }
    if (!std::exchange(is_armed_, true)) {
      ibv_req_notify_cq(completions_, 0);
      reap();
    }
  }
  if (!error_ && !events_->has_news()) return;
  while (reap()) {
  }
  fail_with(Errc::closed, peer_has_left);
  close();
}

template <class Condition>
void RawLink::wait(Condition is_met, Instant deadline) {
  const Instant spin_end = std::min(after(options_.spin), deadline);
  while (!is_met() && Clock::now() < spin_end) advance(false);
  while (!is_met()) {
    const size_t known = ready_.size() + free_ids_.size();
    const Timeout left = until(deadline);
    advance(poller_ >= 0 || left > Timeout{});
    if (ready_.size() + free_ids_.size() != known || state_ != State::open) continue;
    if (left == Timeout{}) return;
    std::array<pollfd, 2> sources{{{channel_->fd, POLLIN}, {events_->descriptor(), POLLIN}}};
    const timespec timeout{left / 1s, (left % 1s).count()};
    ppoll(sources.data(), sources.size(), left == forever ? nullptr : &timeout, nullptr);
  }
}

std::optional<RawCompletion> RawLink::take_completion(Instant deadline) {
  if (ready_.empty()) wait([&] { return !ready_.empty() || state_ != State::open; }, deadline);
  if (ready_.empty()) {
    require(state_ == State::open, "have a completion");
    if (prompt_) prompt_->set(false);
    return std::nullopt;
  }
  const RawCompletion first = ready_.front();
  ready_.pop_front();
  return first;
}

// It starts readable, since nothing has asked for the next completion to be announced.
int RawLink::descriptor() {
  if (poller_ >= 0) return poller_;
  prompt_.emplace();
  prompt_->set(true);
  const int poller = epoll_create1(EPOLL_CLOEXEC);
  if (poller < 0) fail_errno("cannot create the connection's descriptor");
  for (const int source : {channel_->fd, events_->descriptor(), prompt_->descriptor()}) {
    if (epoll_event readable{EPOLLIN}; epoll_ctl(poller, EPOLL_CTL_ADD, source, &readable) != 0) {
      ::close(poller);
      fail_errno("cannot create the connection's descriptor");
    }
  }
  return poller_ = poller;
}

}  // namespace farwire::detail
