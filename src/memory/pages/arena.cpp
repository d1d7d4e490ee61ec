#include "memory/pages/arena.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <new>
#include <optional>

#include "memory/access_guard.hpp"
#include "memory/proc_files.hpp"

namespace farwire::memory {
namespace {

using host::AddressRange;
using host::MemoryArea;

// A hole follows each run in the file. When realloc grows a mapping of the run with mremap, the
// new part is then zeros of its own: neither another run nor past the end of the file.
constexpr uint64_t room_to_grow = uint64_t{1} << 38;

// Pages exist twice while they move, and peers wait, so a large region moves in steps.
constexpr size_t step_size = size_t{8} << 20;

template <class Step>
bool take_step(const Workers& workers, Step step) {
  // A thread that was woken for a lock would not win it from the next step.
  const auto is_wanted = [](const auto& worker) { return worker->mutex().is_wanted(); };
  for (int naps = 0; naps < 100 && std::ranges::any_of(workers, is_wanted); ++naps) nap();
  std::array<std::unique_lock<Mutex>, Settings::most_devices> locks;
  for (size_t index = 0; index < workers.size(); ++index) {
    locks[index] = std::unique_lock(workers[index]->mutex());
  }
  return step();
}

AddressRange first_step(AddressRange range) {
  return {range.begin, range.begin + std::min(range.size(), step_size)};
}

Placement placement_of(const MemoryArea& area) { return {area.range, area.offset}; }

int protection_of(const MemoryArea& area) {
  return (area.readable ? PROT_READ : 0) | (area.writable ? PROT_WRITE : 0) |
         (area.executable ? PROT_EXEC : 0);
}

// Nothing while pages are pinned: a device would go on using the ones that we gave up.
std::optional<Company> company_for_moving_back(size_t worker_count) {
  const auto status = ProcessStatus::read();
  if (!status) return Company::threads;
  if (status->has_pinned_pages) return std::nullopt;
  // A program's only thread is its first, which counts even after it has exited.
  const bool alone = status->threads == worker_count + 1 && syscall(SYS_gettid) == getpid();
  return alone ? Company::alone : Company::threads;
}

}  // namespace

Result<std::vector<MemoryArea>> Arena::areas(AddressRange range) {
  if (map_) {
    // This fails on older kernels once the thread that opened the descriptor has exited.
    if (auto found = host::read_areas(map_.get(), range)) return found;
  }
  auto opened = open_for_reading(host::memory_map_path);
  if (!opened) return pass_on(opened);
  map_ = std::move(*opened);
  return host::read_areas(map_.get(), range);
}

bool Arena::make_room(AddressRange range, std::span<const MemoryArea> its_areas) {
  const auto is_ours_and_replaced = [&](const MemoryArea& area) {
    return backs(area) && area.range.within(range) == area.range;
  };
  if (mappings_ < max_mappings || std::ranges::any_of(its_areas, is_ours_and_replaced)) return true;
  const Instant start = Clock::now();
  if (!recounts_.allows(start)) return false;
  sweep();
  const Instant now = Clock::now();
  recounts_.charge(now, now - start);
  return mappings_ < max_mappings;
}

Result<uint64_t> Arena::reserve(size_t size) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0) return fail_errno("cannot read the file size limit");
  const uint64_t end = size_ + size + room_to_grow;
  // Going past the limit would raise SIGXFSZ.
  if (end > std::min<uint64_t>(limit.rlim_cur, std::numeric_limits<off_t>::max())) {
    return fail(EFBIG, "the arena cannot grow to {} bytes", end);
  }
  if (ftruncate(file(), static_cast<off_t>(end)) != 0) return fail_errno("cannot grow the arena");
  return std::exchange(size_, end);
}

Result<Arena::Hold> Arena::move_in(AddressRange range) {
  auto pagemap = open_for_reading("/proc/thread-self/pagemap");
  if (!pagemap) return pass_on(pagemap);
  auto offset = reserve(range.size());
  if (!offset) return pass_on(offset);
  Hold moved = hold({range, *offset});
  AddressRange rest = range;
  const auto move = [&] {
    return make_shared(moved.pages.part(first_step(rest)), file(), pagemap->get());
  };
  while (!rest.empty() && take_step(workers_, move)) rest.begin = first_step(rest).end;
  if (rest == range) return fail(ENOMEM, "cannot move the pages at {:#x}", range.begin);
  moved.pages.range.end = rest.begin;
  may_share_pages_ = true;
  ++mappings_;
  return moved;
}

void Arena::let_go(std::span<Hold> holds) noexcept {
  if (holds.empty()) return;
  for (Hold& ended : holds) ended.claim = {};
  try {
    bool all_in_place = true;
    for (const Hold& ended : holds) {
      if (held_.first_gap(ended.pages.offsets()).empty()) continue;
      if (!move_back_in_place(ended.pages)) all_in_place = false;
    }
    if (!all_in_place || held_.empty()) sweep();
  } catch (const std::bad_alloc&) {
    // Every page is whole, on one side or the other. The next sweep finds those that stayed.
  }
}

// Returns false if some of the pages are no longer where they were.
bool Arena::move_back_in_place(Placement pages) {
  const auto found = areas(pages.range);
  if (!found) return false;
  size_t bytes_in_place = 0;
  for (const MemoryArea& area : *found) {
    const AddressRange common = area.range.within(pages.range);
    if (shares(area) && placement_of(area).part(common).offset == pages.part(common).offset) {
      move_back(area, Punch::at_once);
      bytes_in_place += common.size();
    }
  }
  return bytes_in_place == pages.range.size();
}

// Moves back the parts of a shared area that nothing holds.
void Arena::move_back(const MemoryArea& area, Punch when) {
  const Placement whole = placement_of(area);
  const AddressRange offsets = whole.offsets();
  std::optional<Company> company;
  for (AddressRange gap = held_.first_gap(offsets); !gap.empty();
       gap = held_.first_gap({gap.end, offsets.end})) {
    const bool splits = gap.begin != offsets.begin && gap.end != offsets.end;
    if (splits && mappings_ >= max_mappings) return;
    if (!company) company = company_for_moving_back(workers_.size());
    if (!company) return;
    if (gap != offsets) mappings_ += splits ? 2 : 1;
    for (AddressRange rest = gap; !rest.empty(); rest.begin = first_step(rest).end) {
      const AddressRange step = first_step(rest);
      const auto move = [&] {
        return make_private(whole.part_at(step), protection_of(area), file(), *company);
      };
      if (!take_step(workers_, move)) return;
      if (when == Punch::at_once) punch(file(), step);
    }
  }
}

// Looks through the whole address space. It moves back pages that the program remapped, and frees
// those that it unmapped and those that faults in our private mappings have left in the file.
void Arena::sweep() {
  const auto before = areas(host::all_addresses);
  if (!before) return;
  for (const MemoryArea& area : *before) {
    // A connection within this process maps the same offsets a second time.
    if (shares(area)) move_back(area, Punch::later);
  }

  const auto after = areas(host::all_addresses);
  if (!after) return;
  std::vector<Hold> still_shared;
  for (const MemoryArea& area : *after) {
    if (shares(area)) still_shared.push_back(hold(placement_of(area)));
  }
  for (AddressRange gap = held_.first_gap({0, size_}); !gap.empty();
       gap = held_.first_gap({gap.end, size_})) {
    punch(file(), gap);
  }
  may_share_pages_ = !held_.empty();
  mappings_ = std::ranges::count_if(*after, [this](const MemoryArea& area) { return backs(area); });
}

void Arena::copy_for_child() const noexcept {
  if (!may_share_pages_) return;
  // With no descriptor to spare, the parent's map serves: the parent is waiting for us.
  const long own_map = syscall(SYS_openat, AT_FDCWD, host::memory_map_path, O_RDONLY | O_CLOEXEC);
  host::AreaReader reader(own_map >= 0 ? static_cast<int>(own_map) : map(), host::all_addresses);
  while (const auto area = reader.next()) {
    if (!shares(*area) || !host::is_mapped(area->range)) continue;
    if (!make_private(placement_of(*area), protection_of(*area), file(), Company::alone)) {
      // A child that faults is better than one that writes to its parent's memory.
      syscall(SYS_mprotect, area->range.begin, area->range.size(), PROT_NONE);
    }
  }
  if (own_map >= 0) syscall(SYS_close, own_map);
}

}  // namespace farwire::memory
