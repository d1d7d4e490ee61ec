#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "process.hpp"

// Just enough plain verbs for the measurements. Every failure is an exception.
namespace bench {

using Region = std::unique_ptr<ibv_mr, decltype(&ibv_dereg_mr)>;

// What a peer needs to write to a region.
struct RemoteBuffer {
  uint64_t address;
  uint32_t key;

  static RemoteBuffer of(const Region& region) {
    return {reinterpret_cast<uintptr_t>(region->addr), region->rkey};
  }
};

ibv_context* open_first_device();
// Private memory that has never been touched. It lasts as long as the process.
std::span<std::byte> fresh_memory(size_t size);

// A device with one CQ. Its objects last as long as the process.
class Endpoint {
 public:
  static constexpr uint32_t queue_depth = 16;

  Endpoint() : Endpoint(4 * queue_depth) {}
  explicit Endpoint(int cq_entries);

  // Null, with errno set, if the device refuses.
  Region try_register(std::span<std::byte> memory) const;
  Region register_memory(std::span<std::byte> memory) const;

  // An RC QP with a full receive queue, connected to the one that `peer` is making.
  ibv_qp* connect(Channel peer) const;

  // Each of these two waits for its completion.
  void send(ibv_qp* qp, RemoteBuffer message = {});
  void write(ibv_qp* qp, const Region& source, RemoteBuffer target);
  // Waits for a message, which must come on `qp`, and posts the next receive.
  RemoteBuffer receive(ibv_qp* qp);

  // For a caller that keeps many requests in flight, and takes their completions itself.
  static void start_write(ibv_qp* qp, const Region& source, RemoteBuffer target, uint64_t id);
  std::optional<ibv_wc> poll() const;

 private:
  struct Mailbox {
    RemoteBuffer outgoing;
    RemoteBuffer incoming;
  };

  void post_receive(ibv_qp* qp) const;
  void await(unsigned& completions);

  ibv_context* context_;
  ibv_pd* pd_;
  ibv_cq* cq_ = nullptr;
  ibv_ah_attr address_{};
  Mailbox* mailbox_ = nullptr;
  uint32_t mailbox_key_ = 0;
  unsigned sent_ = 0;  // Completions that have been polled and not yet awaited.
  unsigned received_ = 0;
};

}  // namespace bench
