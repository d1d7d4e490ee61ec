#include "core/qp/shared_receive_queue.hpp"

#include "core/qp/explanation.hpp"

namespace farwire::core {
namespace {

Result<> check_depth(uint32_t depth) {
  if (depth == 0 || depth > limits::shared_queue_depth) {
    return fail(EINVAL, "an SRQ has 1 to {} entries, not {}", limits::shared_queue_depth, depth);
  }
  return {};
}

}  // namespace

SharedReceiveQueue::SharedReceiveQueue(ProtectionDomain& domain, const ibv_srq_init_attr& initial)
    : ibv_srq{.context = domain.context, .srq_context = initial.srq_context, .pd = &domain},
      Resource(domain.owner(), Kind::srq),
      domain_(&domain),
      queue_(domain.allocator(), domain.device().granted_depth(initial.attr.max_wr),
             std::max(initial.attr.max_sge, 1U)) {}

Result<SharedReceiveQueue*> SharedReceiveQueue::create(ProtectionDomain& domain,
                                                       ibv_srq_init_attr& initial) {
  if (auto valid = check_depth(initial.attr.max_wr); !valid) return pass_on(valid);
  if (initial.attr.max_sge > limits::segments) {
    return fail(EINVAL, "max_sge {} is over the limit of {}", initial.attr.max_sge,
                limits::segments);
  }
  const WorkerLock lock(domain.device().worker());
  std::unique_ptr<SharedReceiveQueue> queue(new SharedReceiveQueue(domain, initial));
  initial.attr.max_wr = queue->queue_.depth();
  initial.attr.max_sge = queue->queue_.max_segments();
  return domain.owner().adopt(std::move(queue));
}

int SharedReceiveQueue::post(ibv_recv_wr* requests, ibv_recv_wr** failed) {
  const Lock lock(lock_);
  return post_chain(requests, failed, [&](const ibv_recv_wr& request) {
    const int error = queue_.post(request);
    if (error != 0 && !std::exchange(has_explained_, true)) [[unlikely]] {
      explain_refused_receive(device(), "ibv_post_srq_recv", queue_, request);
    }
    if (Observer* observer = device().observer(); observer != nullptr && error == 0) [[unlikely]] {
      queue_.show_last([&](auto& last) { observer->on_receive_posted(*this, domain(), last); });
    }
    return error;
  });
}

Result<> SharedReceiveQueue::modify(ibv_srq_attr& attributes, int mask) {
  if ((mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) != 0) {
    return fail(EINVAL, "unknown attributes in the mask {:#x}", mask);
  }
  const Lock lock(lock_);
  const uint32_t depth = (mask & IBV_SRQ_MAX_WR) != 0 ? attributes.max_wr : queue_.depth();
  const uint32_t limit = (mask & IBV_SRQ_LIMIT) != 0 ? attributes.srq_limit : limit_;
  if (auto valid = check_depth(depth); !valid) return valid;
  if (depth < queue_.size() || depth < limit) {
    return fail(EINVAL, "{} entries are too few for {} posted receives and a limit of {}", depth,
                queue_.size(), limit);
  }
  if ((mask & IBV_SRQ_MAX_WR) != 0) {
    ReceiveQueue resized(domain_->allocator(), device().granted_depth(depth),
                         queue_.max_segments());
    for (ClaimedReceive moved; queue_.claim(moved);) {
      resized.post({.wr_id = moved.id,
                    .sg_list = moved.segments.data(),
                    .num_sge = static_cast<int>(moved.segment_count)});
    }
    queue_ = std::move(resized);
    attributes.max_wr = queue_.depth();
  }
  limit_ = limit;
  return {};
}

ibv_srq_attr SharedReceiveQueue::query() {
  const Lock lock(lock_);
  return {queue_.depth(), queue_.max_segments(), limit_};
}

[[gnu::noinline]] bool SharedReceiveQueue::claim(ClaimedReceive& claimed) {
  const Lock lock(lock_);
  if (!queue_.claim(claimed)) return false;
  if (queue_.size() < limit_) [[unlikely]] {
    limit_ = 0;
    owner().raise({.element = {.srq = this}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED}, *this);
  }
  return true;
}

}  // namespace farwire::core
