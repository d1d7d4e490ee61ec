#pragma once

#include <functional>
#include <unordered_map>

#include "inspect/capture_file.hpp"
#include "inspect/ledger.hpp"
#include "wire/ib_packet.hpp"

namespace farwire::inspect {

// Shared memory has no packets, so this makes up the ones that RoCEv2 would have had.
class SharedMemoryCapture {
 public:
  SharedMemoryCapture(core::Device& device, CaptureFile& file) : device_(device), file_(file) {}

  void on_created(const core::QueuePair& qp);
  void on_reset(const core::QueuePair& qp) { sequences_.erase(qp.qp_num); }
  void on_send_retired(const core::QueuePair& qp, const core::SendRequest& request,
                       ibv_wc_status status);
  void on_received(const core::QueuePair& qp, const ibv_wc& completion, const Pending& receive);

 private:
  struct Sequence {
    wire::Psn sent;
    wire::Psn received;
    uint32_t messages;
  };
  using Gather = std::function<void(uint32_t offset, std::span<std::byte> into)>;

  bool has_shared_memory() const;
  Sequence& sequence_of(const core::QueuePair& qp);
  // Returns the PSN after the message.
  wire::Psn record_message(const core::QueuePair& qp, uint32_t from_qp, wire::Headers headers,
                           uint32_t length, const Gather& gather);

  core::Device& device_;
  CaptureFile& file_;
  std::unordered_map<uint32_t, Sequence> sequences_;  // By QP number.
};

}  // namespace farwire::inspect
