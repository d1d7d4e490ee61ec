#pragma once

// A reference model of one RC connection: two arrays of bytes, and requests that take effect one
// after another. It also makes up those requests. It calls no verb.

#include <infiniband/verbs.h>

#include <array>
#include <deque>
#include <iosfwd>
#include <optional>
#include <random>
#include <vector>

namespace behaviour::model {

// A side's memory has the areas that its peer may reach, then a slice for each request of a batch,
// then one for each receive.
inline constexpr size_t slice_size = 20'000, open_size = 4 * slice_size;
inline constexpr size_t most_requests = 8, receive_slices = 12;
inline constexpr size_t memory_size = open_size + (most_requests + receive_slices) * slice_size;
inline constexpr size_t area_count = 4;

struct Area {
  size_t offset, size;
  unsigned access;
};

struct Receive {
  uint32_t id;
  size_t offset, size, segments;
};

enum class Mistake { none, local_key, stale_key, bounds, right, alignment, long_send };

struct Request {
  uint32_t id;
  ibv_wr_opcode opcode;
  size_t local, size, segments;
  size_t area, offset;  // At the peer.
  uint64_t operand;
  bool is_signalled, is_inline, is_fenced;
  Mistake mistake;

  bool is_send() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }
  bool is_atomic() const {
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
  }
  bool fetches() const { return is_atomic() || opcode == IBV_WR_RDMA_READ; }
  bool has_immediate() const {
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  }
};

struct Completion {
  uint32_t id;
  ibv_wc_status status;
  ibv_wc_opcode opcode;
  std::optional<size_t> size;
  std::optional<uint32_t> immediate;
};

// Requests that one side posts together, and all that must come of them.
struct Batch {
  int actor;
  std::optional<size_t> renewed_area;  // Both sides register it anew first.
  unsigned refused_call;
  std::vector<Receive> new_receives;
  std::vector<Request> requests;
  Mistake mistake;

  std::vector<Completion> actors_completions, targets_completions;
  size_t undefined_offset, undefined_size;  // What a failed request may have changed at the target.
};
std::ostream& operator<<(std::ostream& out, const Batch& batch);

struct Side {
  std::vector<uint8_t> memory;
  std::array<Area, area_count> areas;
  std::deque<Receive> receives;
};

class World {
 public:
  explicit World(unsigned seed);
  Side& side(int which) { return sides_[which]; }
  // The memory is then as it must be after the batch.
  Batch next_batch(bool has_send_with_immediate);

 private:
  size_t below(size_t limit) { return random_() % limit; }
  size_t some_size();
  Area make_area(size_t index);
  Request make_request(const Batch& batch, Mistake mistake, bool has_send_with_immediate);
  void execute(const Request& request, Batch& batch);
  void fail(const Request& request, Batch& batch);

  std::mt19937_64 random_;
  std::array<Side, 2> sides_;
  uint32_t last_id_ = 0;
  std::array<size_t, 2> receives_posted_{};
};

}  // namespace behaviour::model
