// The one-sided calls of Connection. Each checks all of its ranges before it sends anything.
#include <algorithm>

#include "api/endpoint.hpp"
#include "farwire/connection.hpp"

namespace farwire {
namespace detail {
namespace {

template <class Part>
constexpr bool is_put = std::is_same_v<Part, PutPart>;

Ticket add_transfer(Link& link, const Place& place, std::span<const std::byte> from) {
  return link.put(place.base + place.offset, place.key, from);
}

Ticket add_transfer(Link& link, const Place& place, std::span<std::byte> to) {
  return link.get(place.base + place.offset, place.key, to);
}

Handle finish(Link& link, Ticket ticket) {
  link.ring();
  return ticket == 0 ? Handle() : Handle(link.shared(), ticket);
}

template <class Part>
Handle start_parts(Link& link, std::span<const Part> parts) {
  const Hub::Guard guard(link.hub());
  link.require_open();
  for (const Part& part : parts) link.check(part.remote, part.local.size(), is_put<Part>);
  Ticket ticket = 0;
  for (const Part& part : parts) {
    ticket = std::max(ticket, add_transfer(link, part.remote, part.local));
  }
  return finish(link, ticket);
}

// The bytes from the first that a shape touches on one side to its last, or SIZE_MAX.
size_t extent_of(const Shape& shape, size_t Stride::*side, size_t element_size) {
  size_t extent = shape.run;
  bool overflows = false;
  for (const Stride& stride : shape.strides) {
    if (stride.count == 0 || shape.run == 0) return 0;
    size_t reach = 0;
    overflows |= __builtin_mul_overflow(stride.count - 1, stride.*side, &reach) ||
                 __builtin_add_overflow(extent, reach, &extent);
  }
  return overflows || __builtin_mul_overflow(extent, element_size, &extent) ? SIZE_MAX : extent;
}

// Dimensions that are contiguous on both sides become part of the run.
Shape simplified(Shape shape) {
  for (Stride& stride : shape.strides) {
    if (stride.count != 1 && (stride.local != shape.run || stride.remote != shape.run)) break;
    shape.run *= std::exchange(stride.count, 1);
  }
  return shape;
}

template <class Part>
Handle start_shape(Link& link, const Part& whole, const Shape& given, size_t element_size) {
  const size_t local_extent = extent_of(given, &Stride::local, element_size);
  if (local_extent > whole.local.size()) {
    fail(Errc::out_of_range, "the shape covers {} bytes of a local buffer that has {}",
         local_extent, whole.local.size());
  }
  const Hub::Guard guard(link.hub());
  link.require_open();
  link.check(whole.remote, extent_of(given, &Stride::remote, element_size), is_put<Part>);
  if (local_extent == 0) return {};

  const Shape shape = simplified(given);
  std::array<size_t, Shape::max_dimensions> counters{};
  Ticket ticket = 0;
  size_t local = 0;
  Place remote = whole.remote;
  for (size_t carry = 0; carry < counters.size();) {
    const auto run = whole.local.subspan(local, shape.run * element_size);
    ticket = std::max(ticket, add_transfer(link, remote, run));
    for (carry = 0; carry < counters.size(); ++carry) {
      const Stride& stride = shape.strides[carry];
      const bool wraps = ++counters[carry] == stride.count;
      const size_t steps = wraps ? 1 - stride.count : 1;  // Backwards, modulo 2^64.
      local += steps * stride.local * element_size;
      remote.offset += steps * stride.remote * element_size;
      if (!wraps) break;
      counters[carry] = 0;
    }
  }
  return finish(link, ticket);
}

Handle start_atomic(Link& link, const Place& word, const Block::Atomic& atomic, uint64_t& before) {
  const Hub::Guard guard(link.hub());
  link.require_open();
  return finish(link, link.atomic(word, atomic, before));
}

}  // namespace
}  // namespace detail

Shape::Shape(size_t run_length, std::span<const Stride> dimensions) : run(run_length) {
  if (dimensions.size() > max_dimensions) {
    detail::fail(Errc::invalid_argument, "a shape has at most {} dimensions, not {}",
                 max_dimensions, dimensions.size());
  }
  std::ranges::copy(dimensions, strides.begin());
}

detail::Place Connection::share_memory(const Memory& memory, Access access) {
  if (memory.block() == nullptr) {
    detail::fail(Errc::invalid_argument, "this Region is empty, or was moved from");
  }
  return memory.block()->share(endpoint().in->device(), access);
}

void Connection::put_bytes(const detail::Place& to, std::span<const std::byte> from) {
  detail::Link& link = *endpoint().out;
  const detail::Hub::Guard guard(link.hub());
  link.require_open();
  const detail::Ticket ticket = link.put(link.check(to, from.size(), true), to.key, from);
  link.ring();
  if (ticket != 0) link.await(ticket);
}

Handle Connection::start_put(std::span<const PutPart> parts) {
  return detail::start_parts(*endpoint().out, parts);
}

Handle Connection::start_get(std::span<const GetPart> parts) {
  return detail::start_parts(*endpoint().out, parts);
}

Handle Connection::start_strided(const PutPart& whole, const Shape& shape, size_t element_size) {
  return detail::start_shape(*endpoint().out, whole, shape, element_size);
}

Handle Connection::start_strided(const GetPart& whole, const Shape& shape, size_t element_size) {
  return detail::start_shape(*endpoint().out, whole, shape, element_size);
}

Handle Connection::start_fetch_add(RemotePtr<uint64_t> word, uint64_t addend, uint64_t& before) {
  return detail::start_atomic(*endpoint().out, word.place(), {.operand = addend}, before);
}

Handle Connection::start_compare_swap(RemotePtr<uint64_t> word, uint64_t expected, uint64_t desired,
                                      uint64_t& before) {
  return detail::start_atomic(*endpoint().out, word.place(),
                              {.operand = expected, .desired = desired, .is_swap = 1}, before);
}

uint64_t Connection::fetch_add(RemotePtr<uint64_t> word, uint64_t addend) {
  uint64_t before = 0;
  start_fetch_add(word, addend, before).wait();
  return before;
}

uint64_t Connection::compare_swap(RemotePtr<uint64_t> word, uint64_t expected, uint64_t desired) {
  uint64_t before = 0;
  start_compare_swap(word, expected, desired, before).wait();
  return before;
}

void Connection::fence() {
  detail::Link& link = *endpoint().out;
  const detail::Hub::Guard guard(link.hub());
  link.require_open();
  link.fence();
}

void Connection::flush(Timeout timeout) {
  detail::Link& link = *endpoint().out;
  const detail::Hub::Guard guard(link.hub());
  link.require_open();
  link.flush(detail::after(timeout));
}

Handle::Handle(std::shared_ptr<detail::Link> link, uint64_t ticket) noexcept
    : link_(std::move(link)), ticket_(ticket) {}

Handle& Handle::operator=(Handle&& other) noexcept {
  Handle taken(std::move(other));
  link_.swap(taken.link_);
  std::swap(ticket_, taken.ticket_);
  return *this;
}

Handle::~Handle() {
  try {
    wait();
  } catch (const std::exception&) {  // The connection has ended, and says so at its next use.
  }
}

bool Handle::test() {
  if (!link_) return true;
  const detail::Hub::Guard guard(link_->hub());
  return link_->await(ticket_, Instant{});
}

void Handle::wait(Timeout timeout) {
  if (!link_) return;
  {
    const detail::Hub::Guard guard(link_->hub());
    if (!link_->await(ticket_, detail::after(timeout))) {
      detail::fail(Errc::timed_out, "an operation on {} is not complete yet",
                   link_->peer_address().text());
    }
  }
  link_.reset();
}

}  // namespace farwire
