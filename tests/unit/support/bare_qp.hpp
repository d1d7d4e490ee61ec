#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/mr/memory_region.hpp"
#include "core/qp/queue_pair.hpp"

namespace farwire::simulated {

using Bytes = std::vector<std::byte>;

// What the worker of every BareQp takes for the time. It starts afresh with their device, which
// lasts as long as any of them.
Instant& sim_time();

struct QpOptions {
  ibv_qp_type type = IBV_QPT_RC;
  ibv_mtu mtu = IBV_MTU_256;
  uint32_t first_psn = 0;  // Of both directions.
  uint8_t timeout = 18;
  uint8_t rnr_retry = 7;
  uint8_t reads_in_flight = 16;
  size_t memory_bytes = 1 << 16;
};

// A range of a station's memory.
struct Extent {
  uint32_t offset;
  uint32_t size;
};

struct Request {
  uint64_t id;
  ibv_wr_opcode opcode;
  Extent local;
  uint32_t remote_offset;
  uint32_t immediate;
  core::AtomicOperands operands;
  bool fenced;
};

// One real QP with its CQ and its registered memory, and no transport. A test gives it a protocol
// engine.
class BareQp {
 public:
  static constexpr uint32_t queue_depth = 64;

  explicit BareQp(const QpOptions& options);
  ~BareQp() { destroy_objects(); }
  static std::shared_ptr<core::Device> shared_device();

  // The program's side. The first byte of the memory has the address 0.
  std::span<std::byte> memory() { return memory_; }
  std::span<std::byte> memory(Extent extent) {
    return memory().subspan(extent.offset, extent.size);
  }
  uint32_t key() const { return region_->rkey; }
  uint32_t qp_number() const { return qp_->qp_num; }
  ibv_qp_state state() const { return qp_->current_state(); }
  // These two return false if the queue is full.
  bool post(const Request& request);
  bool post_receive(uint64_t id, Extent extent);
  std::optional<ibv_wc> poll();
  // From SQE.
  void resume_sending();

 protected:
  using MakeConnection = std::function<std::unique_ptr<core::Connection>(const core::Transport&)>;
  // To RTS. Without a connection of its own, the QP leaves its send queue to the test.
  void bring_up(const BareQp& peer, MakeConnection make = {});
  // For a connection that must not outlive the subclass.
  void destroy_objects() { context_->destroy_all(); }
  core::QueuePair& qp() const { return *qp_; }

 private:
  std::array<ibv_sge, 2> segments_of(Extent extent) const;

  QpOptions options_;
  Bytes memory_;
  std::shared_ptr<core::Device> device_;
  std::unique_ptr<core::Context> context_;
  core::MemoryRegion* region_;
  core::CompletionQueue* completions_;
  core::QueuePair* qp_;
  uint32_t peer_key_ = 0;
};

}  // namespace farwire::simulated
