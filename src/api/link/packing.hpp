// Transfers of many small runs. One request for each would cost far more than copying them.
#pragma once

#include "api/link/link.hpp"

namespace farwire::detail {

// Runs of one length, equally far apart. All in bytes.
struct Row {
  uint64_t address;
  uint32_t key;
  size_t remote_stride;
  std::byte* local;
  size_t local_stride;
  size_t run;
  size_t count;
};

// The size of a transfer. A stretch is a series of runs that are contiguous at the peer.
struct Census {
  size_t bytes = 0;
  size_t runs = 0;
  size_t stretches = 0;
};

// Moves the rows of one transfer, in their order, by the cheapest means.
class Packer {
 public:
  Packer(Link& link, Job::Action action, const Census& census, Arithmetic arithmetic = {});

  void add(Row row);
  // The ticket after which the local buffers are free.
  Ticket finish();

 private:
  enum class Means {
    run_by_run,
    by_stretch,  // Through a buffer here, with a request for each stretch.
    by_job,      // The peer's library spreads or collects them.
  };

  void move_batch();
  void move_stretches();
  void send_job();
  std::byte* pack(std::byte* to) const;
  void unpack(const std::byte* from) const;

  Link& link_;
  Job job_;
  Means means_;
  size_t capacity_;
  std::vector<Row> rows_;
  size_t size_ = 0;
  // Two halves, so that one is packed while the other travels.
  std::unique_ptr<std::byte[]> buffer_;
  size_t batches_ = 0;
  Ticket ticket_ = 0;
};

// The peer's side of Kind::job and Kind::atomic. Both throw if it is not allowed, and return the
// answer.
Message do_job(const Device& device, std::span<const std::byte> job);
uint64_t do_atomic(const Device& device, const Atomic& atomic);

}  // namespace farwire::detail
