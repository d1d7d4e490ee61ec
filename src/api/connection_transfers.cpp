// The one-sided calls of Connection. Each checks all of its ranges before it sends anything.
#include <algorithm>

#include "api/arithmetic.hpp"
#include "api/endpoint.hpp"
#include "api/link/packing.hpp"
#include "farwire/connection.hpp"

namespace farwire {
namespace detail {
namespace {

template <class Part>
constexpr bool is_put = std::is_same_v<Part, PutPart>;

template <class Part>
constexpr Job::Action action_of = is_put<Part> ? Job::Action::put : Job::Action::get;

Handle handle_for(Link& link, Ticket ticket) {
  return ticket == 0 ? Handle() : Handle(link.shared(), ticket);
}

template <class Part>
Row row_of(const Part& part) {
  return {.address = part.remote.base + part.remote.offset,
          .key = part.remote.key,
          .local = const_cast<std::byte*>(part.local.data()),
          .run = part.local.size(),
          .count = 1};
}

template <class Part>
Handle start_parts(Link& link, std::span<const Part> parts) {
  const Hub::Guard guard(link.hub());
  link.require_open();
  Census census{.runs = parts.size()};
  uint64_t end = 0;
  for (const Part& part : parts) {
    const uint64_t address = link.transfers().check(part.remote, part.local.size(), is_put<Part>);
    if (std::exchange(end, address + part.local.size()) != address) ++census.stretches;
    census.bytes += part.local.size();
  }
  Packer packer(link, action_of<Part>, census);
  for (const Part& part : parts) packer.add(row_of(part));
  return handle_for(link, packer.finish());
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

Shape sorted_by(Shape shape, size_t Stride::*side) {
  std::ranges::sort(shape.strides, {},
                    [&](const Stride& it) { return std::pair(it.count == 1, it.*side); });
  return shape;
}

bool has_no_overlap(const Shape& shape, size_t Stride::*side) {
  size_t extent = shape.run;
  for (const Stride& stride : sorted_by(shape, side).strides) {
    if (stride.count != 1 && stride.*side < extent) return false;
    extent += (stride.count - 1) * stride.*side;
  }
  return true;
}

// In the order of the peer's memory, unless the order decides which element stays. Dimensions that
// are contiguous on both sides become part of the run.
Shape simplified(Shape shape, size_t Stride::*destination) {
  if (has_no_overlap(shape, destination)) shape = sorted_by(shape, &Stride::remote);
  auto* const first = std::ranges::find_if_not(shape.strides, [&](Stride& stride) {
    if (stride.count != 1 && (stride.local != shape.run || stride.remote != shape.run))
      return false;
    shape.run *= std::exchange(stride.count, 1);
    return true;
  });
  std::rotate(shape.strides.begin(), first, shape.strides.end());
  return shape;
}

Census census_of(const Shape& shape, size_t element_size) {
  Census census{.runs = 1, .stretches = 1};
  size_t stretch = shape.run;
  for (const Stride& stride : shape.strides) {
    if (__builtin_mul_overflow(census.runs, stride.count, &census.runs) ||
        __builtin_mul_overflow(census.runs, shape.run * element_size, &census.bytes)) {
      fail(Errc::invalid_argument, "the shape repeats its elements too often");
    }
    const bool joins = census.stretches == 1 && stride.remote == stretch;
    (joins ? stretch : census.stretches) *= stride.count;
  }
  return census;
}

template <class Part>
Handle start_shape(Link& link, const Part& whole, const Shape& given, size_t element_size,
                   Job::Action action = action_of<Part>, Arithmetic arithmetic = {}) {
  const size_t local_extent = extent_of(given, &Stride::local, element_size);
  if (local_extent > whole.local.size()) {
    fail(Errc::out_of_range, "the shape covers {} bytes of a local buffer that has {}",
         local_extent, whole.local.size());
  }
  const Hub::Guard guard(link.hub());
  link.require_open();
  link.transfers().check(whole.remote, extent_of(given, &Stride::remote, element_size),
                         is_put<Part>);
  if (local_extent == 0) return {};

  const Shape shape = simplified(given, is_put<Part> ? &Stride::remote : &Stride::local);
  Packer packer(link, action, census_of(shape, element_size), arithmetic);
  Row row = row_of(whole);
  row.run = shape.run * element_size;
  row.count = shape.strides[0].count;
  row.local_stride = shape.strides[0].local * element_size;
  row.remote_stride = shape.strides[0].remote * element_size;
  std::array<size_t, Shape::max_dimensions> counters{};
  for (size_t carry = 1; carry < counters.size();) {
    packer.add(row);
    for (carry = 1; carry < counters.size(); ++carry) {
      const Stride& stride = shape.strides[carry];
      const bool wraps = ++counters[carry] == stride.count;
      const size_t steps = wraps ? 1 - stride.count : 1;  // Backwards, modulo 2^64.
      row.local += static_cast<ptrdiff_t>(steps * stride.local * element_size);
      row.address += steps * stride.remote * element_size;
      if (!wraps) break;
      counters[carry] = 0;
    }
  }
  return handle_for(link, packer.finish());
}

Handle start_atomic(Link& link, const Place& word, const Atomic& atomic, uint64_t& before) {
  const Hub::Guard guard(link.hub());
  link.require_open();
  const Ticket ticket = link.transfers().atomic(word, atomic, before);
  link.ring();
  return handle_for(link, ticket);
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
  const detail::Ticket ticket =
      link.transfers().put(link.transfers().check(to, from.size(), true), to.key, from);
  link.ring();
  if (ticket != 0) link.transfers().await(ticket);
}

Handle Connection::start_put(std::span<const PutPart> parts) {
  Handle handle = detail::start_parts(*endpoint().out, parts);
  if (std::ranges::any_of(parts, [](const PutPart& it) { return it.owned != nullptr; }))
    handle.wait();
  return handle;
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

// By compare-and-swap, which is atomic against the device's own operations.
uint64_t Connection::update(const detail::Place& place,
                            std::optional<detail::Arithmetic> arithmetic, uint64_t operand) {
  const RemotePtr<uint64_t> word(place);
  if (arithmetic) detail::check_arithmetic(*arithmetic);
  if (arithmetic && arithmetic->op == Op::sum &&
      arithmetic->type.kind != detail::NumberType::Kind::real) {
    return fetch_add(word, operand);
  }
  for (uint64_t expected = 0;;) {
    uint64_t desired = operand;
    if (arithmetic) {
      detail::combine(*arithmetic, reinterpret_cast<std::byte*>(&desired), Bytes(expected));
    }
    const uint64_t found = compare_swap(word, expected, desired);
    if (std::exchange(expected, found) == found) return found;
  }
}

void Connection::accumulate_strided(const PutPart& whole, const Shape& shape,
                                    detail::Arithmetic arithmetic) {
  detail::check_arithmetic(arithmetic);
  detail::start_shape(*endpoint().out, whole, shape, arithmetic.type.size,
                      detail::Job::Action::accumulate, arithmetic)
      .wait();
}

void Connection::fence() {
  detail::Link& link = *endpoint().out;
  const detail::Hub::Guard guard(link.hub());
  link.require_open();
  link.transfers().fence();
}

void Connection::flush(Timeout timeout) {
  detail::Link& link = *endpoint().out;
  const detail::Hub::Guard guard(link.hub());
  link.require_open();
  link.transfers().flush(detail::after(timeout));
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
  return link_->transfers().await(ticket_, Instant{});
}

void Handle::wait(Timeout timeout) {
  if (!link_) return;
  {
    const detail::Hub::Guard guard(link_->hub());
    if (!link_->transfers().await(ticket_, detail::after(timeout))) {
      detail::fail(Errc::timed_out, "an operation on {} is not complete yet",
                   link_->peer_address().text());
    }
  }
  link_.reset();
}

}  // namespace farwire
