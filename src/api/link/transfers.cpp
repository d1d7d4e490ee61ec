#include <cstring>

#include "api/link/link.hpp"

namespace farwire::detail {
namespace {

// Copying less than this is quicker than looking for a region that holds it,
constexpr size_t worth_a_search = 512;
// and copying less than this is quicker than registering it.
constexpr size_t worth_registering = size_t{128} * 1024;

}  // namespace

void Transfers::refuse(const Place& place, size_t size, bool writes) const {
  if (place.owner == 0) fail(Errc::invalid_argument, "the remote pointer is null");
  if ((place.owner & ~1U) != link_.peer_hello().owner) {
    fail(Errc::invalid_argument, "the remote pointer was not shared by the peer at {}",
         link_.peer_address().text());
  }
  if (writes && (place.owner & 1U) != 0) {
    fail(Errc::invalid_argument, "the region at {:#x} of {} is read-only", place.base,
         link_.peer_address().text());
  }
  fail(Errc::out_of_range,
       "cannot {} {} bytes at offset {}: the region at {:#x} of {} has {} bytes",
       writes ? "write" : "read", size, static_cast<int64_t>(place.offset), place.base,
       link_.peer_address().text(), place.length);
}

uint64_t Transfers::check(const Place& place, size_t size, bool writes) const {
  const bool is_allowed = (writes ? place.owner : place.owner & ~1U) == link_.peer_hello().owner &&
                          place.offset <= place.length && size <= place.length - place.offset;
  if (!is_allowed) [[unlikely]] {
    refuse(place, size, writes);
  }
  return place.base + place.offset;
}

// A request would overtake the jobs that are under way.
inline void Transfers::make_room(size_t staged) {
  const auto has_room = [&, jobs = jobs_sent_] {
    return link_.is_open() && jobs_done_ >= jobs && link_.queue().has_room(1, staged);
  };
  if (has_room()) [[likely]] {
    return;
  }
  link_.ring();
  link_.hub().wait([&] { return link_.has_ended() || has_room(); });
  link_.require_open();
}

// Empty if the memory is better staged, or cannot be registered.
template <class Add>
std::optional<Ticket> Transfers::transfer_in_place(std::span<const std::byte> local,
                                                   unsigned access, Add add) {
  if (local.size() < worth_a_search) return std::nullopt;
  std::shared_ptr<ibv_mr> region = Block::local_registration(link_.device(), local);
  if (!region && local.size() >= worth_registering)
    region = link_.device().try_register(local, access);
  if (!region) return std::nullopt;
  for (size_t offset = 0; offset < local.size(); offset += largest_request) {
    const size_t size = std::min(local.size() - offset, largest_request);
    make_room(0);
    if (region.use_count() != 0) link_.queue().keep(region);
    add(offset, size, region->lkey);
  }
  return link_.queue().posted();
}

[[gnu::always_inline]] inline void Transfers::add_write(uint64_t address, uint32_t key,
                                                        std::span<const std::byte> from,
                                                        uint32_t local_key, unsigned flags) {
  link_.queue().add(IBV_WR_RDMA_WRITE, from.data(), from.size(), local_key, flags).wr.rdma = {
      address, key};
  last_put_ = link_.queue().posted();
}

void Transfers::add_copied_write(uint64_t address, uint32_t key, std::span<const std::byte> from) {
  if (from.size() <= link_.queue().inline_size())
    return add_write(address, key, from, 0, IBV_SEND_INLINE);
  const Staging staging = link_.queue().stage(from.size());
  std::memcpy(staging.data, from.data(), from.size());
  add_write(address, key, {staging.data, from.size()}, staging.key, 0);
}

Ticket Transfers::put(uint64_t address, uint32_t key, std::span<const std::byte> from) {
  if (from.empty()) return 0;
  if (from.size() <= link_.queue().inline_size()) [[likely]] {
    make_room(0);
    add_write(address, key, from, 0, IBV_SEND_INLINE);
    return 0;
  }
  const auto ticket = transfer_in_place(from, 0, [&](size_t offset, size_t size, uint32_t local) {
    add_write(address + offset, key, from.subspan(offset, size), local, IBV_SEND_SIGNALED);
  });
  if (ticket) return *ticket;
  for (size_t offset = 0; offset < from.size(); offset += SendQueue::largest_staged) {
    const size_t size = std::min(from.size() - offset, SendQueue::largest_staged);
    make_room(size);
    add_copied_write(address + offset, key, from.subspan(offset, size));
  }
  return 0;
}

Ticket Transfers::add_read(uint64_t address, uint32_t key, std::span<std::byte> to,
                           uint32_t local_key) {
  link_.queue().add(IBV_WR_RDMA_READ, to.data(), to.size(), local_key, IBV_SEND_SIGNALED).wr.rdma =
      {address, key};
  return last_fetch_ = link_.queue().posted();
}

Ticket Transfers::add_probe() {
  const Staging staging = link_.queue().stage(sizeof(uint64_t));
  return add_read(link_.peer_hello().probe_address, link_.peer_hello().probe_key,
                  {staging.data, sizeof(uint64_t)}, staging.key);
}

Ticket Transfers::get(uint64_t address, uint32_t key, std::span<std::byte> to) {
  if (to.empty()) return 0;
  const auto ticket = transfer_in_place(
      to, IBV_ACCESS_LOCAL_WRITE, [&](size_t offset, size_t size, uint32_t local) {
        add_read(address + offset, key, to.subspan(offset, size), local);
      });
  if (ticket) return *ticket;
  for (size_t offset = 0; offset < to.size(); offset += SendQueue::largest_staged) {
    const size_t size = std::min(to.size() - offset, SendQueue::largest_staged);
    make_room(size);
    const Staging staging = link_.queue().stage_for(to.subspan(offset, size));
    add_read(address + offset, key, {staging.data, size}, staging.key);
  }
  return link_.queue().posted();
}

Ticket Transfers::atomic(const Place& word, Atomic operation, uint64_t& before) {
  operation.address = check(word, sizeof before, true);
  operation.key = word.key;
  if (operation.address % sizeof before != 0) {
    fail(Errc::invalid_argument, "an atomic word must be aligned to 8 bytes, and {:#x} is not",
         operation.address);
  }
  if (link_.peer_hello().has_atomics == 0 ||
      link_.device().limits().atomic_cap == IBV_ATOMIC_NONE) {
    before = ask(Kind::atomic, Bytes(operation)).as<uint64_t>();
    return 0;
  }
  make_room(sizeof before);
  const Staging staging = link_.queue().stage_for(std::as_writable_bytes(std::span(&before, 1)));
  const auto opcode =
      operation.is_swap != 0 ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD;
  link_.queue().add(opcode, staging.data, sizeof before, staging.key, 0).wr.atomic = {
      operation.address, operation.operand, operation.desired, operation.key};
  return last_fetch_ = link_.queue().posted();
}

void Transfers::delegate(std::span<const std::byte> job) {
  constexpr uint64_t most_jobs = 1024;
  link_.hub().wait([&] { return jobs_sent_ - jobs_done_ < most_jobs || link_.has_ended(); });
  ++jobs_sent_;
  if (!link_.messages().send_while_open({.kind = Kind::job}, job, true)) link_.require_open();
}

void Transfers::on_job_done() {
  if (jobs_done_ == jobs_sent_)
    fail(Errc::protocol, "the peer confirms a job that it was not given");
  ++jobs_done_;
}

Message Transfers::ask(Kind kind, std::span<const std::byte> job) {
  const ExpectedReply reply(link_.replies());
  link_.messages().send_while_open({.kind = kind, .tag = reply.tag()}, job, true);
  return reply.take(never, Serving::no);
}

bool Transfers::await(Ticket ticket, Instant deadline) {
  if (!link_.hub().wait([&] { return link_.queue().is_complete(ticket) || link_.has_ended(); },
                        deadline))
    return false;
  if (!link_.queue().is_complete(ticket)) link_.throw_error();
  return true;
}

// A Write's completion does not show that it has landed: on iWARP it comes when TCP has the bytes.
// The answer to a later Read does.
Ticket Transfers::start_flush() {
  if (last_put_ > last_fetch_) {
    link_.hub().wait(
        [&] { return !link_.is_open() || link_.queue().has_room(1, sizeof(uint64_t)); });
    link_.require_open();
    add_probe();
    link_.ring();
  }
  return last_fetch_;
}

void Transfers::flush(Instant deadline) {
  const uint64_t jobs = jobs_sent_;
  const auto can_start = [&] {
    return !link_.is_open() || link_.queue().has_room(1, sizeof(uint64_t));
  };
  if (!link_.hub().wait(can_start, deadline) || !await(start_flush(), deadline) ||
      !link_.hub().wait([&] { return jobs_done_ >= jobs || link_.has_ended(); }, deadline)) {
    fail(Errc::timed_out, "the peer at {} has not confirmed all operations in time",
         link_.peer_address().text());
  }
  if (jobs_done_ < jobs) link_.throw_error();
}

// A peer that closed in good order had all that it wanted.
bool Transfers::needs_flush() const {
  return (last_put_ > last_fetch_ || !link_.queue().is_complete(last_fetch_) ||
          jobs_done_ != jobs_sent_) &&
         !link_.is_closed();
}

// Only Reads and atomics can be overtaken, except where Writes are placed out of order.
void Transfers::fence() { await(link_.device().is_foreign_iwarp() ? start_flush() : last_fetch_); }

}  // namespace farwire::detail
