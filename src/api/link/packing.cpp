#include "api/link/packing.hpp"

#include "api/arithmetic.hpp"
#include "util/bytes.hpp"

namespace farwire::detail {
namespace {

constexpr size_t largest_job = size_t{64} * 1024;
constexpr size_t largest_batch = size_t{256} * 1024;
constexpr size_t most_rows = 4096;
// So few requests are no slower than a job.
constexpr size_t few = 4;

template <class Size>
void copy_each(std::byte* to, size_t to_stride, const std::byte* from, size_t from_stride, Size run,
               size_t count) {
  for (size_t index = 0; index < count; ++index) {
    std::memcpy(to + index * to_stride, from + index * from_stride, run);
  }
}

void copy_runs(std::byte* to, size_t to_stride, const std::byte* from, size_t from_stride,
               size_t run, size_t count) {
  const auto copy = [&](auto size) { copy_each(to, to_stride, from, from_stride, size, count); };
  switch (run) {
    case 4: return copy(std::integral_constant<size_t, 4>());
    case 8: return copy(std::integral_constant<size_t, 8>());
    case 16: return copy(std::integral_constant<size_t, 16>());
    default: return copy(run);
  }
}

void require_well_formed(bool is_so) {
  if (!is_so) fail(Errc::protocol, "the peer sent a malformed message");
}

}  // namespace

Packer::Packer(Link& link, Job::Action action, const Census& census, Arithmetic arithmetic)
    : link_(link), job_{action, arithmetic}, means_(Means::run_by_run) {
  const bool is_cheap = census.runs <= few || link.has_cheap_writes();
  // Copying more than this costs more than a request.
  const size_t worth_a_request = is_cheap ? 256 : 2048;
  if (action == Job::Action::accumulate ||
      (!is_cheap && census.stretches > few && census.bytes / census.stretches < worth_a_request)) {
    means_ = Means::by_job;
  } else if (census.runs > few && census.stretches <= census.runs / 2 &&
             census.bytes / census.runs < worth_a_request) {
    means_ = Means::by_stretch;
  }
  capacity_ = std::min(census.bytes, means_ == Means::by_job ? largest_job : largest_batch);
}

void Packer::add(Row row) {
  const auto step = [&](size_t count) {
    row.address += count * row.remote_stride;
    row.local += count * row.local_stride;
    row.count -= count;
  };
  while (row.count != 0 && row.run != 0) {
    if (means_ == Means::run_by_run) {
      const std::span local(row.local, row.run);
      Transfers& transfers = link_.transfers();
      ticket_ = std::max(ticket_, job_.action == Job::Action::put
                                      ? transfers.put(row.address, row.key, local)
                                      : transfers.get(row.address, row.key, local));
      step(1);
    } else if (row.run > capacity_) {
      for (size_t done = 0; done < row.run; done += capacity_) {
        add({row.address + done, row.key, 0, row.local + done, 0,
             std::min(row.run - done, capacity_), 1});
      }
      step(1);
    } else if (size_ + row.run > capacity_ || rows_.size() == most_rows) {
      move_batch();
    } else {
      Row& part = rows_.emplace_back(row);
      part.count = std::min(row.count, (capacity_ - size_) / row.run);
      size_ += part.count * part.run;
      step(part.count);
    }
  }
}

Ticket Packer::finish() {
  if (size_ != 0) move_batch();
  link_.ring();
  if (means_ == Means::run_by_run) return ticket_;
  link_.transfers().await(ticket_);
  return 0;
}

void Packer::move_batch() {
  means_ == Means::by_job ? send_job() : move_stretches();
  rows_.clear();
  size_ = 0;
}

std::byte* Packer::pack(std::byte* to) const {
  for (const Row& row : rows_) {
    copy_runs(to, row.run, row.local, row.local_stride, row.run, row.count);
    to += row.run * row.count;
  }
  return to;
}

void Packer::unpack(const std::byte* from) const {
  for (const Row& row : rows_) {
    copy_runs(row.local, row.local_stride, from, row.run, row.run, row.count);
    from += row.run * row.count;
  }
}

void Packer::move_stretches() {
  if (!buffer_) buffer_.reset(new std::byte[2 * capacity_]);
  std::byte* const start = &buffer_[batches_++ % 2 * capacity_];
  const bool is_put = job_.action == Job::Action::put;
  Transfers& transfers = link_.transfers();
  if (is_put) pack(start);
  transfers.await(ticket_);

  Row stretch{.local = start};
  const auto move = [&] {
    const std::span local(stretch.local, stretch.run);
    ticket_ = std::max(ticket_, is_put ? transfers.put(stretch.address, stretch.key, local)
                                       : transfers.get(stretch.address, stretch.key, local));
  };
  const auto extend = [&](uint64_t address, uint32_t key, size_t size) {
    if (key != stretch.key || address != stretch.address + stretch.run) {
      move();
      stretch = {.address = address, .key = key, .local = stretch.local + stretch.run};
    }
    stretch.run += size;
  };
  for (const Row& row : rows_) {
    const size_t joined = row.remote_stride == row.run ? row.count : 1;
    for (size_t index = 0; index < row.count; index += joined) {
      extend(row.address + index * row.remote_stride, row.key, joined * row.run);
    }
  }
  move();
  link_.ring();
  if (is_put) return;
  transfers.await(ticket_);
  unpack(start);
}

void Packer::send_job() {
  const bool is_get = job_.action == Job::Action::get;
  job_.rows = static_cast<uint32_t>(rows_.size());
  Message message(sizeof job_ + rows_.size() * sizeof(Job::Row) + (is_get ? 0 : size_));
  std::byte* next = message.data();
  store(std::exchange(next, next + sizeof job_), job_);
  for (const Row& row : rows_) {
    store(std::exchange(next, next + sizeof(Job::Row)),
          Job::Row{row.address, row.remote_stride, row.key, static_cast<uint32_t>(row.run),
                   row.count});
  }
  if (!is_get) {
    pack(next);
    return link_.transfers().delegate(Bytes(message));
  }
  const Message answer = link_.transfers().ask(Kind::job, Bytes(message));
  require_well_formed(answer.size() == size_);
  unpack(answer.data());
}

Message do_job(const Device& device, std::span<const std::byte> job) {
  require_well_formed(job.size() >= sizeof(Job));
  const auto [action, arithmetic, count] = load<Job>(job.data());
  require_well_formed(count <= (job.size() - sizeof(Job)) / sizeof(Job::Row));
  const auto row_at = [&](size_t index) {
    return load<Job::Row>(&job[sizeof(Job) + index * sizeof(Job::Row)]);
  };
  const bool is_get = action == Job::Action::get;
  size_t size = 0;
  for (size_t index = 0; index < count; ++index) {
    const Job::Row row = row_at(index);
    require_well_formed(row.run != 0 && row.count != 0 && row.count <= largest_job);
    size += row.run * row.count;
    require_well_formed(size <= largest_job);
  }
  const auto data = job.subspan(sizeof(Job) + count * sizeof(Job::Row));
  require_well_formed(data.size() == (is_get ? 0 : size));
  if (action == Job::Action::accumulate) check_arithmetic(arithmetic, Errc::protocol);

  Message answer(is_get ? size : 0);
  const SharedBlocks shared(device);
  const LikeDma like_dma;
  for (size_t index = 0, done = 0; index < count; ++index) {
    const Job::Row row = row_at(index);
    size_t extent = 0;
    require_well_formed(!__builtin_mul_overflow(row.count - 1, row.stride, &extent) &&
                        !__builtin_add_overflow(extent, row.run, &extent));
    std::byte* const ours = shared.find(row.key, row.address, extent, !is_get);
    if (is_get) {
      copy_runs(answer.data() + done, row.run, ours, row.stride, row.run, row.count);
    } else if (action == Job::Action::put) {
      copy_runs(ours, row.stride, &data[done], row.run, row.run, row.count);
    } else {
      require_well_formed(action == Job::Action::accumulate);
      const size_t joined = row.stride == row.run ? row.count : 1;
      for (size_t run = 0; run < row.count; run += joined) {
        combine(arithmetic, ours + run * row.stride,
                data.subspan(done + run * row.run, joined * row.run));
      }
    }
    done += row.run * row.count;
  }
  return answer;
}

uint64_t do_atomic(const Device& device, const Atomic& atomic) {
  require_well_formed(atomic.address % sizeof(uint64_t) == 0);
  const SharedBlocks shared(device);
  const std::atomic_ref word(*reinterpret_cast<uint64_t*>(
      shared.find(atomic.key, atomic.address, sizeof(uint64_t), true)));
  if (atomic.is_swap == 0) return word.fetch_add(atomic.operand);
  uint64_t before = atomic.operand;
  word.compare_exchange_strong(before, atomic.desired);
  return before;
}

}  // namespace farwire::detail
