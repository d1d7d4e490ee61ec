#include "workload.hpp"

#include <gtest/gtest.h>

namespace farwire::roce::simulated {
namespace {

// A station's memory is slots of the longest message: for its requests, for its receives, and for
// its peer's Writes, Reads and atomics.
constexpr uint32_t request_slots = 16;
constexpr uint32_t receive_slots = 6;
constexpr uint32_t target_slots = 4;

// At the least MTU, enough for a Read to be asked for in three pieces.
uint32_t longest_message(ibv_mtu mtu) { return std::max(70 * 256U, 5 * (128U << mtu)); }

bool is_send(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}
bool is_write(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}
bool is_atomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}
bool has_immediate(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool overlap(Extent left, Extent right) {
  return left.offset < right.offset + right.size && right.offset < left.offset + left.size;
}

bool same(std::span<const std::byte> left, std::span<const std::byte> right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

}  // namespace

size_t Workload::memory_for(ibv_mtu mtu) {
  return size_t{request_slots + receive_slots + target_slots} * longest_message(mtu);
}

Workload::Workload(Simulation& simulation, Station& from, Station& to, const QpOptions& options,
                   uint32_t count)
    : simulation_(simulation),
      dice_(simulation.dice),
      from_(from),
      to_(to),
      is_reliable_(options.type == IBV_QPT_RC),
      mtu_(128U << options.mtu),
      longest_(longest_message(options.mtu)),
      count_(count),
      model_(target().size) {
  dice_.fill(model_);
  initial_ = model_;
  std::ranges::copy(model_, to_.memory(target()).begin());
  for (uint64_t id = 0; id < receive_slots; ++id) to_.post_receive(id, receive_slot(id));
}

Extent Workload::receive_slot(uint64_t id) const {
  return slot(request_slots + static_cast<uint32_t>(id));
}

Extent Workload::target() const {
  return {slot(request_slots + receive_slots).offset, target_slots * longest_};
}

uint32_t Workload::choose_size() {
  const uint32_t about_whole_packets = (1 + dice_.below(3)) * mtu_ + dice_.below(3) - 1;
  return dice_.one_of({0U, dice_.below(64), dice_.below(mtu_), about_whole_packets,
                       about_whole_packets, dice_.below(longest_)});
}

Request Workload::choose_request() {
  Request request{.id = posted_.size(),
                  .opcode = dice_.one_of({IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
                                          IBV_WR_RDMA_WRITE_WITH_IMM}),
                  .local = {slot(posted_.size() % request_slots).offset, choose_size()},
                  .immediate = static_cast<uint32_t>(dice_.bits())};
  if (is_reliable_ && dice_.chance(0.45)) {
    request.opcode = dice_.one_of({IBV_WR_RDMA_READ, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP,
                                   IBV_WR_ATOMIC_FETCH_AND_ADD});
  }
  request.remote_offset = target().offset + dice_.below(target().size - request.local.size);
  if (is_atomic(request.opcode)) {
    const uint32_t word = dice_.below(3) * sizeof(uint64_t);
    request.local.size = sizeof(uint64_t);
    request.remote_offset = target().offset + word;
    request.operands = {dice_.chance(0.5) ? load<uint64_t>(&model_[word]) : dice_.bits(),
                        dice_.bits()};
  }
  // Nothing else tells the bytes of an unreliable Send from those of another.
  if (!is_reliable_ && request.opcode == IBV_WR_SEND) {
    request.local.size = std::max(request.local.size, 8U);
  }

  // A Read that is repeated may see later changes, unless those wait behind a fence.
  const Extent remote{request.remote_offset, request.local.size};
  if (request.opcode == IBV_WR_RDMA_READ) {
    unfenced_reads_.push_back(remote);
  } else if (!is_send(request.opcode) && std::ranges::any_of(unfenced_reads_, [&](Extent read) {
               return overlap(read, remote);
             })) {
    request.fenced = true;
    unfenced_reads_.clear();
  }
  return request;
}

void Workload::apply(Posted& posted) {
  const Request& request = posted.request;
  const auto local = from_.memory(request.local);
  std::byte* remote = &model_[request.remote_offset - target().offset];
  dice_.fill(local);
  if (is_send(request.opcode) || is_write(request.opcode)) {
    posted.data.assign(local.begin(), local.end());
    if (is_write(request.opcode)) std::ranges::copy(local, remote);
    return;
  }
  posted.data.assign(remote, remote + local.size());
  if (!is_atomic(request.opcode)) return;
  const auto word = load<uint64_t>(remote);
  if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    store(remote, word + request.operands.compare_or_add);
  } else if (word == request.operands.compare_or_add) {
    store(remote, request.operands.swap);
  }
}

void Workload::post() {
  if (posted_.size() == count_ || posted_.size() - sent_ == request_slots) return;
  for (uint32_t burst = 1 + dice_.below(request_slots);
       burst != 0 && posted_.size() < count_ && posted_.size() - sent_ < request_slots; --burst) {
    Posted& posted = posted_.emplace_back(Posted{choose_request()});
    apply(posted);
    const Request& request = posted.request;
    if (is_send(request.opcode) || has_immediate(request.opcode)) messages_.push_back(request.id);
    // Some pauses end a burst, and some outlast the timer of the posts that it holds.
    sim_time() += dice_.one_of<Duration>({0us, 0us, 0us, 0us, 1us, 2us, 5us, 60us});
    ASSERT_TRUE(from_.post(request));
  }
  // UC completes as it sends, with no answer to wake the program.
  if (!is_reliable_) simulation_.at(simulation_.now() + 50us, [] {});
}

void Workload::on_sent(const ibv_wc& completion) {
  ASSERT_EQ(completion.wr_id, sent_);
  const Posted& posted = posted_.at(sent_++);
  ASSERT_TRUE(same(from_.memory(posted.request.local), posted.data))
      << "request " << completion.wr_id << ", opcode " << posted.request.opcode;
}

bool Workload::is_message(const Posted& posted, const ibv_wc& completion) {
  const Request& request = posted.request;
  const bool came_with_immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
  if (completion.byte_len != request.local.size ||
      came_with_immediate != has_immediate(request.opcode) ||
      (came_with_immediate && completion.imm_data != request.immediate)) {
    return false;
  }
  if (!is_send(request.opcode)) return completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
  return completion.opcode == IBV_WC_RECV &&
         same(to_.memory(receive_slot(completion.wr_id)).first(completion.byte_len), posted.data);
}

void Workload::on_received(const ibv_wc& completion) {
  const auto matches = [&](size_t index) { return is_message(posted_[index], completion); };
  auto found = std::find_if(messages_.begin() + next_message_, messages_.end(), matches);
  if (found == messages_.end()) {
    kept_order_ = false;
    found = std::ranges::find_if(messages_, matches);
  }
  ASSERT_NE(found, messages_.end()) << "message " << received_ << " is none that was sent";
  next_message_ = found - messages_.begin() + 1;
  ++received_;
  simulation_.at(simulation_.now() + (dice_.chance(0.3) ? dice_.up_to(2ms) : 0ms),
                 [this, id = completion.wr_id] { to_.post_receive(id, receive_slot(id)); });
}

void Workload::check_memory() {
  const auto memory = to_.memory(target());
  if (is_reliable_) {
    EXPECT_TRUE(same(memory, model_));
    return;
  }
  // Any part of any Write may have landed, but only where it belongs.
  std::vector<bool> is_explained(memory.size());
  const auto explain = [&](size_t offset, std::span<const std::byte> bytes) {
    for (size_t at = 0; at < bytes.size(); ++at) {
      if (memory[offset + at] == bytes[at]) is_explained[offset + at] = true;
    }
  };
  explain(0, initial_);
  for (const auto& [request, data] : posted_) {
    if (is_write(request.opcode)) explain(request.remote_offset - target().offset, data);
  }
  EXPECT_EQ(std::count(is_explained.begin(), is_explained.end(), false), 0);
}

}  // namespace farwire::roce::simulated
