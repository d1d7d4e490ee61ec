#pragma once

#include "api/link/protocol.hpp"
#include "api/link/send_queue.hpp"

namespace farwire::detail {

class Link;

// The one-sided operations of a link.
class Transfers {
 public:
  explicit Transfers(Link& link) : link_(link) {}

  // These may wait.

  // Throws unless `size` bytes at `place` may be accessed. Returns their address.
  uint64_t check(const Place& place, size_t size, bool writes) const;
  // These add to the batch, and return the ticket after which the local buffer is free.
  Ticket put(uint64_t address, uint32_t key, std::span<const std::byte> from);
  Ticket get(uint64_t address, uint32_t key, std::span<std::byte> to);
  Ticket atomic(const Place& word, Atomic operation, uint64_t& before);
  // Has the peer's library do what RDMA cannot. Later operations wait until it has.
  void delegate(std::span<const std::byte> job);
  // The same for a job that has an answer.
  Message ask(Kind kind, std::span<const std::byte> job);
  // False if the deadline came first.
  bool await(Ticket ticket, Instant deadline = never);
  // The ticket after which all earlier requests have been executed by the peer.
  Ticket start_flush();
  void flush(Instant deadline);
  void fence();

  // These never do. The first two need an open link with room.

  // An inline one needs its source until the link is rung.
  void add_copied_write(uint64_t address, uint32_t key, std::span<const std::byte> from);
  Ticket add_probe();
  bool needs_flush() const;
  // For a new connection, or once the loss of the last has been reported.
  void reset() { last_put_ = last_fetch_ = jobs_sent_ = jobs_done_ = 0; }
  void on_job_done();

 private:
  [[noreturn]] void refuse(const Place& place, size_t size, bool writes) const;
  void make_room(size_t staged);
  template <class Add>
  std::optional<Ticket> transfer_in_place(std::span<const std::byte> local, unsigned access,
                                          Add add);
  void add_write(uint64_t address, uint32_t key, std::span<const std::byte> from,
                 uint32_t local_key, unsigned flags);
  Ticket add_read(uint64_t address, uint32_t key, std::span<std::byte> to, uint32_t local_key);

  Link& link_;
  Ticket last_put_ = 0, last_fetch_ = 0;
  uint64_t jobs_sent_ = 0, jobs_done_ = 0;
};

}  // namespace farwire::detail
