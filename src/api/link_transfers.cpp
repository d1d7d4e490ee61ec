// One-sided operations.
#include <cstring>

#include "api/link.hpp"

namespace farwire::detail {
namespace {

// Copying less than this is quicker than looking for a region that holds it,
constexpr size_t worth_a_search = 512;
// and copying less than this is quicker than registering it.
constexpr size_t worth_registering = size_t{128} * 1024;

}  // namespace

void Link::refuse(const Place& place, size_t size, bool writes) const {
  if (place.owner == 0) fail(Errc::invalid_argument, "the remote pointer is null");
  if ((place.owner & ~1U) != peer_hello_.owner) {
    fail(Errc::invalid_argument, "the remote pointer was not shared by the peer at {}",
         peer_address_.text());
  }
  if (writes && (place.owner & 1U) != 0) {
    fail(Errc::invalid_argument, "the region at {:#x} of {} is read-only", place.base,
         peer_address_.text());
  }
  fail(Errc::out_of_range,
       "cannot {} {} bytes at offset {}: the region at {:#x} of {} has {} bytes",
       writes ? "write" : "read", size, static_cast<int64_t>(place.offset), place.base,
       peer_address_.text(), place.length);
}

inline void Link::make_room(size_t staged) {
  if (is_open() && queue_.has_room(1, staged)) [[likely]] {
    return;
  }
  ring();
  hub_.wait([&] { return has_ended() || (is_open() && queue_.has_room(1, staged)); });
  require_open();
}

// Empty if the memory is better staged, or cannot be registered.
template <class Add>
std::optional<Ticket> Link::transfer_in_place(std::span<const std::byte> local, unsigned access,
                                              Add add) {
  if (local.size() < worth_a_search) return std::nullopt;
  Registration temporary;
  std::optional<uint32_t> key = Block::local_key(*device_, local);
  if (!key) {
    if (local.size() >= worth_registering) temporary = device_->try_register(local, access);
    if (!temporary) return std::nullopt;
    key = temporary->lkey;
  }
  for (size_t offset = 0; offset < local.size(); offset += largest_request) {
    const size_t size = std::min(local.size() - offset, largest_request);
    make_room(0);
    if (temporary && offset + size == local.size()) queue_.keep(std::exchange(temporary, {}));
    add(offset, size, *key);
  }
  return queue_.posted();
}

Ticket Link::put(uint64_t address, uint32_t key, std::span<const std::byte> from) {
  if (from.empty()) return 0;
  if (from.size() <= queue_.inline_size()) [[likely]] {
    make_room(0);
    add_write(address, key, from, 0);
    return 0;
  }
  const auto ticket = transfer_in_place(from, 0, [&](size_t offset, size_t size, uint32_t local) {
    add_write(address + offset, key, from.subspan(offset, size), local, IBV_SEND_SIGNALED);
  });
  if (ticket) return *ticket;
  for (size_t offset = 0; offset < from.size(); offset += SendQueue::largest_staged) {
    const size_t size = std::min(from.size() - offset, SendQueue::largest_staged);
    make_room(size);
    const Staging staging = queue_.stage(size);
    std::memcpy(staging.data, from.data() + offset, size);
    add_write(address + offset, key, {staging.data, size}, staging.key);
  }
  return 0;
}

Ticket Link::add_read(uint64_t address, uint32_t key, std::span<std::byte> to, uint32_t local_key) {
  queue_.add(IBV_WR_RDMA_READ, to.data(), to.size(), local_key, IBV_SEND_SIGNALED).wr.rdma = {
      address, key};
  return last_fetch_ = queue_.posted();
}

Ticket Link::add_probe() {
  const Staging staging = queue_.stage(sizeof(uint64_t));
  return add_read(peer_hello_.probe_address, peer_hello_.probe_key,
                  {staging.data, sizeof(uint64_t)}, staging.key);
}

Ticket Link::get(uint64_t address, uint32_t key, std::span<std::byte> to) {
  if (to.empty()) return 0;
  const auto ticket = transfer_in_place(
      to, IBV_ACCESS_LOCAL_WRITE, [&](size_t offset, size_t size, uint32_t local) {
        add_read(address + offset, key, to.subspan(offset, size), local);
      });
  if (ticket) return *ticket;
  for (size_t offset = 0; offset < to.size(); offset += SendQueue::largest_staged) {
    const size_t size = std::min(to.size() - offset, SendQueue::largest_staged);
    make_room(size);
    const Staging staging = queue_.stage_for(to.subspan(offset, size));
    add_read(address + offset, key, {staging.data, size}, staging.key);
  }
  return queue_.posted();
}

Ticket Link::atomic(const Place& word, Block::Atomic operation, uint64_t& before) {
  operation.address = check(word, sizeof before, true);
  operation.key = word.key;
  if (operation.address % sizeof before != 0) {
    fail(Errc::invalid_argument, "an atomic word must be aligned to 8 bytes, and {:#x} is not",
         operation.address);
  }
  if (peer_hello_.has_atomics == 0 || device_->limits().atomic_cap == IBV_ATOMIC_NONE) {
    // The peer's library does it.
    const ExpectedReply reply(*this);
    tell({.kind = Kind::atomic, .tag = reply.tag()}, operation, true);
    before = take_reply(reply.tag(), never, Hub::Handlers::stay).as<uint64_t>();
    return 0;
  }
  make_room(sizeof before);
  const Staging staging = queue_.stage_for(std::as_writable_bytes(std::span(&before, 1)));
  const auto opcode =
      operation.is_swap != 0 ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD;
  queue_.add(opcode, staging.data, sizeof before, staging.key, 0).wr.atomic = {
      operation.address, operation.operand, operation.desired, operation.key};
  return last_fetch_ = queue_.posted();
}

bool Link::await(Ticket ticket, Instant deadline) {
  if (!hub_.wait([&] { return queue_.is_complete(ticket) || has_ended(); }, deadline)) return false;
  if (!queue_.is_complete(ticket)) throw_error();
  return true;
}

// A Write's completion does not show that it has landed: on iWARP it comes when TCP has the bytes.
// The answer to a later Read does.
Ticket Link::start_flush() {
  if (last_put_ > last_fetch_) {
    make_room(sizeof(uint64_t));
    add_probe();
    ring();
  }
  return last_fetch_;
}

void Link::flush(Instant deadline) {
  const auto can_start = [&] { return !is_open() || queue_.has_room(1, sizeof(uint64_t)); };
  if (!hub_.wait(can_start, deadline) || !await(start_flush(), deadline)) {
    fail(Errc::timed_out, "the peer at {} has not confirmed all operations in time",
         peer_address_.text());
  }
}

// Only Reads and atomics can be overtaken, except where Writes are placed out of order.
void Link::fence() { await(device_->is_foreign_iwarp() ? start_flush() : last_fetch_); }

}  // namespace farwire::detail
