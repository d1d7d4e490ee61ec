// Random sequences of verbs calls, legal and illegal, against the model of harness/model.hpp. Both
// processes make the same choices from the seed, and each plays its own side's part of them.
// BEHAVIOUR_SEED=N replays one connection, and BEHAVIOUR_SEEDS=N runs more.
#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include "harness/end.hpp"
#include "harness/model.hpp"

namespace behaviour {
namespace {

using model::Batch;
using model::Completion;
using model::Mistake;
using Step = model::Request;

class Player {
 public:
  Player(const Link& link, int side, unsigned seed)
      : end_(link, {.buffer = model::memory_size}), side_(side), world_(seed) {
    std::memcpy(end_.buffer.bytes().data(), mine().memory.data(), model::memory_size);
    for (size_t index = 0; index < model::area_count; ++index) register_area(index);
  }

  // Until a mistake has ended the connection.
  void play() {
    for (bool is_alive = true; is_alive && !testing::Test::HasFailure();) {
      const Batch batch = world_.next_batch(/*has_send_with_immediate=*/!on_iwarp());
      if (batch.renewed_area) register_area(*batch.renewed_area);
      if (batch.actor != side_) post_receives(batch);
      make_refused_call(batch.refused_call);
      end_.sync();
      SCOPED_TRACE(testing::Message() << "\n" << batch);
      if (batch.actor == side_) act(batch);
      if (batch.actor != side_) serve(batch);
      end_.sync();
      compare_memory(batch);
      is_alive = batch.mistake == Mistake::none;
    }
    end_.sync();
  }

 private:
  model::Side& mine() { return world_.side(side_); }

  void register_area(size_t index) {
    const model::Area& area = mine().areas[index];
    stale_key_ = peers_areas_[index].rkey;
    areas_[index].reset();
    areas_[index].emplace(end_.pd.get(), end_.buffer.bytes(area.offset, area.size), area.access);
    peers_areas_[index] = end_.link.exchange(areas_[index]->remote());
  }

  Sges segments_of(size_t offset, size_t size, size_t count) const {
    Sges segments;
    for (size_t index = 0; index < count && size != 0; ++index) {
      const size_t from = size * index / count, to = size * (index + 1) / count;
      if (to > from) segments.push_back(end_.buffer.sge(offset + from, to - from));
    }
    return segments;
  }

  void post_receives(const Batch& batch) const {
    for (const model::Receive& receive : batch.new_receives) {
      end_.qp.post_receive(segments_of(receive.offset, receive.size, receive.segments), receive.id);
    }
  }

  // None of these may change anything.
  void make_refused_call(unsigned which) const {
    const Wr too_long = Wr::write({end_.buffer.sge(0, 5000)}, end_.remote).with(IBV_SEND_INLINE);
    switch (which) {
      case 0: EXPECT_NE(end_.qp.try_post(too_long), 0); return;
      case 1: EXPECT_NE(end_.qp.try_post(Wr::send(Sges(33, end_.buffer.sge(0, 1)))), 0); return;
      case 2: EXPECT_NE(end_.qp.try_post_receive(Sges(33, end_.buffer.sge(0, 1))), 0); return;
      case 3:
        EXPECT_EQ(end_.qp.try_modify({{.qp_state = IBV_QPS_INIT}, IBV_QP_STATE}), EINVAL);
        return;
      case 4: EXPECT_EQ(ibv_destroy_cq(end_.cq.get()), EBUSY); return;
      case 5: EXPECT_EQ(ibv_dealloc_pd(end_.pd.get()), EBUSY); return;
      case 6:
        EXPECT_EQ(ibv_reg_mr(end_.pd.get(), end_.buffer.bytes().data(), 9, IBV_ACCESS_REMOTE_WRITE),
                  nullptr);
        return;
      default: return;
    }
  }

  Wr request_for(const Step& request) const {
    Sges local = segments_of(request.local, request.size, request.segments);
    Remote remote = peers_areas_[request.area] + request.offset;
    if (request.mistake == Mistake::local_key) local.back().lkey ^= 1;
    if (request.mistake == Mistake::stale_key) remote.rkey = stale_key_;
    Wr made = Wr::write(local, remote);
    switch (request.opcode) {
      case IBV_WR_SEND:
      case IBV_WR_SEND_WITH_IMM: made = Wr::send(local); break;
      case IBV_WR_RDMA_READ: made = Wr::read(local, remote); break;
      case IBV_WR_ATOMIC_FETCH_AND_ADD:
        made = Wr::fetch_add(local[0], remote, request.operand);
        break;
      case IBV_WR_ATOMIC_CMP_AND_SWP:
        made = Wr::compare_swap(local[0], remote, request.operand, ~request.operand);
        break;
      default: break;
    }
    if (request.has_immediate()) made.immediate(request.id);
    if (request.is_inline) made.with(IBV_SEND_INLINE);
    if (request.is_fenced) made.with(IBV_SEND_FENCE);
    if (!request.is_signalled) made.unsignalled();
    return made.id(request.id);
  }

  void act(const Batch& batch) {
    for (const Step& request : batch.requests) end_.qp.post(request_for(request));
    // iWARP completes a Send or a Write before the peer has judged it, and so only the Read that
    // closes the batch is sure to fail.
    if (!on_iwarp() || batch.mistake == Mistake::none)
      return expect(batch.actors_completions, true);
    ibv_wc last = end_.completion();
    while (last.wr_id != batch.requests.back().id) last = end_.completion();
    EXPECT_NE(last.status, IBV_WC_SUCCESS);
  }

  void serve(const Batch& batch) {
    expect(batch.targets_completions, false);
    // On iWARP only the end of the connection shows that all before the mistake has landed.
    if (on_iwarp() && batch.mistake == Mistake::local_key) {
      EXPECT_EQ(end_.completion().status, IBV_WC_WR_FLUSH_ERR);
    }
  }

  // The actor's own receives are flushed too, in no fixed order with its requests.
  ibv_wc next_completion_of(bool is_actor) {
    for (;;) {
      const ibv_wc found = end_.completion();
      const bool is_receive =
          std::ranges::count(mine().receives, found.wr_id, &model::Receive::id) != 0;
      if (!is_actor || !is_receive || found.status != IBV_WC_WR_FLUSH_ERR) return found;
    }
  }

  void expect(const std::vector<Completion>& completions, bool is_actor) {
    for (const Completion& expected : completions) {
      const ibv_wc found = next_completion_of(is_actor);
      ASSERT_EQ(std::pair(found.wr_id, found.status),
                std::pair(uint64_t{expected.id}, expected.status));
      if (found.status != IBV_WC_SUCCESS) continue;
      EXPECT_EQ(found.opcode, expected.opcode);
      EXPECT_EQ(found.byte_len, expected.size.value_or(found.byte_len));
      const bool has_immediate = (found.wc_flags & IBV_WC_WITH_IMM) != 0;
      EXPECT_EQ(has_immediate ? std::optional(ntohl(found.imm_data)) : std::nullopt,
                expected.immediate);
    }
  }

  void compare_memory(const Batch& batch) {
    auto* real = reinterpret_cast<uint8_t*>(end_.buffer.bytes().data());
    auto& modelled = mine().memory;
    if (batch.actor != side_) {
      std::copy_n(real + batch.undefined_offset, batch.undefined_size,
                  &modelled[batch.undefined_offset]);
    }
    if (std::memcmp(real, modelled.data(), modelled.size()) != 0) {
      const auto differs = std::mismatch(modelled.begin(), modelled.end(), real).first;
      ADD_FAILURE() << "side " << side_ << " differs at " << differs - modelled.begin();
    }
    EXPECT_FALSE(batch.mistake == Mistake::none && poll_one(end_.cq.get()));
  }

  End end_;
  int side_;
  model::World world_;
  std::array<std::optional<Region>, model::area_count> areas_;
  std::array<Remote, model::area_count> peers_areas_{};
  uint32_t stale_key_ = 0;
};

TEST(Model, RandomCallsGiveTheCompletionsAndMemoryOfTheModel) {
  FARWIRE_ONLY("which calls a device refuses at once is its own choice");
  const std::string only = variable("BEHAVIOUR_SEED", "");
  const unsigned first = only.empty() ? 1 : std::stoul(only);
  const unsigned count =
      only.empty() ? std::stoul(variable("BEHAVIOUR_SEEDS", sanitized ? "8" : "40")) : 1;
  const auto role = [&](int side) {
    return [=](const Link& link) {
      for (unsigned seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
        SCOPED_TRACE("BEHAVIOUR_SEED=" + std::to_string(seed));
        Player(link, side, seed).play();
      }
    };
  };
  run(role(0), role(1));
}

}  // namespace
}  // namespace behaviour
