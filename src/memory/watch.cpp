#include "memory/watch.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <memory>

#include "memory/access_guard.hpp"
#include "memory/hooks.hpp"
#include "memory/lanes.hpp"
#include "util/mutex.hpp"

namespace farwire::memory {

using host::AddressRange;

struct Watch {
  Mutex lock;
  IntervalTree regions;
  std::atomic<uint64_t> registrations{0};
  MappingChange* changes = nullptr;
  // The child of _Fork, vfork or clone runs no fork handlers, and must leave all this alone.
  std::atomic<pid_t> process{0};
  Hole* spare_holes = nullptr;
  size_t holes_used = 0;

  template <class Visit>
  void for_each(AddressRange range, Visit visit) const {
    regions.for_each_overlapping(
        range, [&](IntervalTree::Node& node) { visit(static_cast<WatchedRegion&>(node)); });
  }

  Hole* take_hole();
  Obstacle obstacle_in(const RegionRecord& record, AddressRange range) const;
  bool has_sturdy_region(AddressRange range) const;
};

namespace {

constinit Watch watch;
constinit HeapMap heaps;
constinit std::array<Hole, 16384> hole_pool;

// A signal handler may change mappings while its thread holds the lock. That goes unwatched.
[[gnu::tls_model("initial-exec")]] thread_local bool is_in_watch = false;

class WatchLock {
 public:
  WatchLock() {
    is_in_watch = true;
    watch.lock.lock();
  }
  ~WatchLock() {
    watch.lock.unlock();
    is_in_watch = false;
  }
  WatchLock(const WatchLock&) = delete;
  WatchLock& operator=(const WatchLock&) = delete;
};

bool is_watching() { return !is_in_watch && watch.process == syscall(SYS_getpid); }

}  // namespace

void start_watching() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    watch.process = getpid();
    install_mapping_hooks();
    install_heap_hooks();
  });
}

void reset_watch_after_fork() {
  // The regions are the parent's. What they left in the heap map only costs a look here.
  std::construct_at(&watch);
  watch.process = getpid();
}

Hole* Watch::take_hole() {
  if (spare_holes != nullptr) return std::exchange(spare_holes, spare_holes->next);
  return holes_used < hole_pool.size() ? &hole_pool[holes_used++] : nullptr;
}

Obstacle Watch::obstacle_in(const RegionRecord& record, AddressRange range) const {
  const auto* region =
      static_cast<WatchedRegion*>(regions.find(record.address, as_address(&record)));
  if (region == nullptr) return {};
  for (const Hole* hole = &region->holes_; hole != nullptr; hole = hole->next) {
    if (hole->range.overlaps(range)) return {.hole = Hole{hole->range, hole->cause}};
  }
  for (const MappingChange* change = changes; change != nullptr; change = change->next_) {
    if (region->changes_ != 0 && change->range_.overlaps(range)) return {.is_changing = true};
  }
  return {};
}

bool Watch::has_sturdy_region(AddressRange range) const {
  bool found = false;
  for_each(range, [&](const WatchedRegion& region) { found |= !region.is_fragile_; });
  return found;
}

// Regions

WatchedRegion::WatchedRegion(KeyTable& keys, RegionRecord& record, Heap heap, bool is_fragile)
    : keys_(keys), record_(record), heap_(heap) {
  range = {record.address, record.address + record.length};
  tag = as_address(&record);
  const WatchLock lock;
  since_ = ++watch.registrations;
  watch.regions.insert(*this);
  heaps.add(heap_, range);
  if (is_fragile) make_fragile();
  publish();
}

WatchedRegion::~WatchedRegion() {
  const WatchLock lock;
  watch.regions.erase(*this);
  heaps.remove(heap_, range, is_fragile_);
  for (Hole* hole = holes_.next; hole != nullptr;) {
    hole = std::exchange(hole->next, std::exchange(watch.spare_holes, hole));
  }
}

void WatchedRegion::make_fragile() {
  if (!std::exchange(is_fragile_, true)) heaps.make_fragile(heap_, range);
}

void WatchedRegion::lose(AddressRange pages, const char* cause) {
  if (record_.is_on_demand()) return;  // It stands for whatever comes next.
  const AddressRange lost = pages.within(range);
  if (lost == range) heaps.remove(std::exchange(heap_, Heap::none), range, is_fragile_);
  if (holes_.range.empty()) {
    holes_ = {lost, cause};
    return;
  }

  const auto distance = [&](const Hole& hole) {
    const uintptr_t begin = std::max(hole.range.begin, lost.begin);
    return begin - std::min({begin, hole.range.end, lost.end});
  };
  Hole* nearest = &holes_;
  for (Hole* hole = holes_.next; hole != nullptr; hole = hole->next) {
    if (distance(*hole) < distance(*nearest)) nearest = hole;
  }
  // With no room for another, a hole grows over pages that are still there. That errs safely.
  if (Hole* added = distance(*nearest) != 0 ? watch.take_hole() : nullptr) {
    *added = {lost, cause, std::exchange(holes_.next, added)};
  } else {
    // Another thread can map the address again before the call that freed it has said so.
    if (nearest->cause == lost_unseen) nearest->cause = cause;
    nearest->range = {std::min(nearest->range.begin, lost.begin),
                      std::max(nearest->range.end, lost.end)};
  }
}

void WatchedRegion::publish() {
  const Condition unchanged = is_fragile_ ? Condition::fragile : Condition::intact;
  keys_.set_condition(record_,
                      changes_ != 0 || !holes_.range.empty() ? Condition::changed : unchanged);
}

// Changes

template <class Visit>
void MappingChange::for_each_region(AddressRange part, Visit visit) const {
  watch.for_each(part.within(range_), [&](WatchedRegion& region) {
    if (region.since_ > static_cast<uint64_t>(moment_)) return;
    visit(region);
    region.publish();
  });
}

MappingChange::Moment MappingChange::now() { return Moment{watch.registrations.load()}; }

MappingChange::MappingChange(AddressRange range, Moment moment) : range_(range), moment_(moment) {
  if (range.empty() || !is_watching()) return;
  const KeptErrno kept;
  {
    const WatchLock lock;
    for_each_region(range_, [&](WatchedRegion& region) {
      ++region.changes_;
      has_regions_ = true;
    });
    if (!has_regions_) return;
    next_ = std::exchange(watch.changes, this);
  }
  AccessGuard::wait_for_others();
  PeerLanes::interrupt_all();
}

MappingChange::~MappingChange() {
  if (!has_regions_) return;
  const WatchLock lock;
  for_each_region(range_, [](WatchedRegion& region) { --region.changes_; });
  MappingChange** place = &watch.changes;
  while (*place != this) place = &(*place)->next_;
  *place = next_;
}

void MappingChange::lose(AddressRange part, const char* cause) const {
  if (!has_regions_) return;
  const WatchLock lock;
  for_each_region(part, [&](WatchedRegion& region) { region.lose(part.within(range_), cause); });
}

void MappingChange::make_fragile() const {
  if (!has_regions_) return;
  const WatchLock lock;
  for_each_region(range_, [](WatchedRegion& region) { region.make_fragile(); });
}

// Questions

Obstacle obstacle_in(const RegionRecord& region, AddressRange range) {
  if (region.condition.load() != Condition::changed) return {};
  const WatchLock lock;
  return watch.obstacle_in(region, range);
}

bool has_sturdy_region(AddressRange range) {
  if (!is_watching()) return false;
  const WatchLock lock;
  return watch.has_sturdy_region(range);
}

const HeapMap& heap_map() { return heaps; }

void notice_lower_break() {
  if (!is_watching()) return;
  const MappingChange::Moment moment = MappingChange::now();
  AddressRange released;
  {
    // Under the lock, so that no region on a heap that has grown again is overlooked later.
    const WatchLock lock;
    released = {program_break(), heaps.main_end()};
    heaps.lower_main_end(released.begin);
  }
  MappingChange(released, moment).lose("freed, and malloc gave its pages back to the kernel");
}

}  // namespace farwire::memory
