#include "api/link/send_queue.hpp"

#include <algorithm>
#include <cstring>

namespace farwire::detail {

void SendQueue::attach(ibv_qp* qp, uint32_t name, uint32_t inline_size, Staging staging) {
  qp_ = qp;
  name_ = uint64_t{name} << 32;
  inline_size_ = std::min(inline_size, largest_inline);
  error_ = 0;
  completed_ = reported_ = signalled_ = posted_;
  staging_ = staging;
  staged_ = released_ = 0;
  for (size_t index = 0; index < batch_.size(); ++index) {
    batch_[index].request = {
        .next = index + 1 < batch_.size() ? &batch_[index + 1].request : nullptr,
        .sg_list = &batch_[index].segment,
        .num_sge = 1};
  }
}

void SendQueue::detach() {
  qp_ = nullptr;
  batched_ = 0;
  chores_.clear();
  fetches_.clear();
}

Staging SendQueue::stage(size_t size) {
  const size_t left = staging_size - staged_ % staging_size;
  if (size > left) staged_ += left;
  std::byte* data = staging_.data + staged_ % staging_size;
  staged_ += rounded(size);
  chores_.push_back({.ticket = posted_ + 1, .staged = staged_, .from = data});
  return {data, staging_.key};
}

Staging SendQueue::stage_for(std::span<std::byte> to) {
  const Staging staging = stage(to.size());
  chores_.back().to = to;
  return staging;
}

void SendQueue::keep(std::shared_ptr<ibv_mr> region) {
  chores_.push_back({.ticket = posted_ + 1, .staged = staged_, .region = std::move(region)});
}

void SendQueue::note_fetch() { fetches_.push_back(posted_); }

void SendQueue::on_completion(uint64_t request_id) {
  const Ticket ticket = posted_ - static_cast<uint32_t>(posted_ - request_id);
  if (!fetches_.empty() && fetches_.front() == ticket) fetches_.pop_front();
  reported_ = std::max(reported_, ticket);
  completed_ = fetches_.empty() ? reported_ : std::min(reported_, fetches_.front() - 1);
  while (!chores_.empty() && chores_.front().ticket <= completed_) {
    const Chore& chore = chores_.front();
    if (!chore.to.empty()) std::memcpy(chore.to.data(), chore.from, chore.to.size());
    released_ = chore.staged;
    chores_.pop_front();
  }
  // Starting over keeps a queue that is seldom busy within a few cache lines.
  if (chores_.empty()) staged_ = released_ = 0;
}

}  // namespace farwire::detail
