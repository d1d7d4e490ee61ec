#include "memory/pages/page_sharing.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <new>
#include <vector>

#include "memory/pages/arena.hpp"
#include "memory/pages/coverage.hpp"
#include "memory/pages/fork_gate.hpp"
#include "memory/pages/hazards.hpp"
#include "memory/proc_files.hpp"
#include "util/mapping.hpp"

namespace farwire::memory {
namespace {

using host::AddressRange;
using host::MemoryArea;
using Areas = std::span<const MemoryArea>;

constexpr std::string_view arena_name = "farwire-pages";
// It comes before the worker's lock. It is not on the heap, whose pages move under it.
std::mutex moving_lock;
// How many stretches between other regions one registration looks at.
constexpr int max_gaps_examined = 16;

size_t size_of(const std::optional<SharedRange>& window) {
  return window ? window->range.size() : 0;
}

bool is_anonymous(const MemoryArea& area) {
  return area.inode == 0 &&
         (area.name.empty() || area.name == "[heap]" || area.name.starts_with("[anon:"));
}

}  // namespace

// Decides which window a region gets, and remembers what each lease keeps in place.
class PageSharing::State {
 public:
  State(Workers workers, Descriptor file, const struct stat& status)
      : arena_(std::move(workers), std::move(file), status.st_dev, status.st_ino) {}
  ~State() {
    while (!tenancies_.empty()) release(tenancies_.begin()->first);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  const Arena& arena() const { return arena_; }
  ForkGate& fork_gate() { return fork_gate_; }
  Lease acquire(AddressRange region, Areas areas);
  void release(LeaseId lease) noexcept;

 private:
  struct Tenancy {
    Coverage::Claim touched;
    std::vector<Arena::Hold> holds;
  };

  std::optional<SharedRange> hold_moved_pages(AddressRange pages, Areas areas, Tenancy& tenancy);
  void try_to_move(AddressRange region, Areas areas, Tenancy& tenancy,
                   std::optional<SharedRange>& best);
  AddressRange largest_movable(AddressRange pages, Areas areas) const;
  bool is_safe_to_move(AddressRange pages);
  SharedRange window_of(Placement pages) const {
    return {.range = pages.range, .fd = arena_.file(), .offset = pages.offset, .writable = true};
  }

  Arena arena_;
  Coverage touched_;  // The pages that any region touches, by address.
  std::map<LeaseId, Tenancy> tenancies_;
  uint64_t leases_made_ = 0;
  ForkGate fork_gate_;
};

PageSharing::Lease PageSharing::State::acquire(AddressRange region, Areas areas) {
  const AddressRange pages = host::pages_touching(region);
  const auto entry = tenancies_.try_emplace(tenancies_.end(), LeaseId{++leases_made_});
  Tenancy& tenancy = entry->second;
  try {
    std::optional<SharedRange> window = hold_moved_pages(pages, areas, tenancy);
    try {
      try_to_move(region, areas, tenancy, window);
    } catch (const std::bad_alloc&) {
      // The region works without a better window.
    }
    tenancy.touched = touched_.claim(pages);
    return {entry->first, window};
  } catch (const std::bad_alloc&) {
    release(entry->first);
    throw;
  }
}

void PageSharing::State::release(LeaseId lease) noexcept {
  if (auto entry = tenancies_.extract(lease)) arena_.let_go(entry.mapped().holds);
}

// Holds every page of the region that is on the arena, and returns the largest run of them.
std::optional<SharedRange> PageSharing::State::hold_moved_pages(AddressRange pages, Areas areas,
                                                                Tenancy& tenancy) {
  const auto is_moved = [this](const MemoryArea& area) { return arena_.shares(area); };
  if (!arena_.may_share_pages()) return std::nullopt;
  if (touched_.first_gap(pages) == pages && std::ranges::none_of(areas, is_moved)) {
    return std::nullopt;
  }
  // Another thread may have moved pages either way since our caller listed the areas.
  const auto current = arena_.areas(pages);
  std::optional<SharedRange> best;
  for (const MemoryArea& area : current ? Areas(*current) : areas) {
    if (!is_moved(area)) continue;
    const Placement part = Placement{area.range, area.offset}.part(area.range.within(pages));
    tenancy.holds.push_back(arena_.hold(part));
    if (current && part.range.size() > size_of(best)) {
      best = window_of(part);
    }
  }
  return best;
}

void PageSharing::State::try_to_move(AddressRange region, Areas areas, Tenancy& tenancy,
                                     std::optional<SharedRange>& best) {
  const AddressRange pages = largest_movable(host::pages_inside(region), areas);
  if (pages.size() <= size_of(best) || !arena_.make_room(pages, areas)) return;
  tenancy.holds.reserve(tenancy.holds.size() + 1);
  if (!is_safe_to_move(pages)) return;
  auto moved = arena_.move_in(pages);
  if (!moved) return;
  if (moved->pages.range.size() > size_of(best)) best = window_of(moved->pages);
  tenancy.holds.push_back(std::move(*moved));
}

// The longest run of `pages` that is ordinary private memory and that no region touches.
AddressRange PageSharing::State::largest_movable(AddressRange pages, Areas areas) const {
  AddressRange best;
  AddressRange run;
  int gaps_left = max_gaps_examined;
  for (const MemoryArea& area : areas) {
    if (area.shared || !area.readable || !area.writable || area.executable) continue;
    if (!is_anonymous(area) && !arena_.backs(area)) continue;
    AddressRange rest = area.range.within(pages);
    while (!rest.empty() && gaps_left > 0) {
      const AddressRange gap = touched_.first_gap(rest);
      if (gap.empty()) break;
      if (gap != rest) --gaps_left;
      run = {run.end == gap.begin ? run.begin : gap.begin, gap.end};
      if (run.size() > best.size()) best = run;
      rest.begin = gap.end;
    }
  }
  return best;
}

bool PageSharing::State::is_safe_to_move(AddressRange pages) {
  const auto status = ProcessStatus::read();
  if (!status || status->has_locked_pages || status->has_pinned_pages) return false;
  const auto current = arena_.areas(pages);
  return current && largest_movable(pages, *current) == pages &&
         !may_hold_a_stack(pages, arena_.map());
}

Result<std::unique_ptr<PageSharing>> PageSharing::create(Workers workers) {
  auto file = create_memory_file(arena_name.data(), 0);
  if (!file) return pass_on(file);
  struct stat status {};
  if (fstat(file->get(), &status) != 0) return fail_errno("cannot examine shared memory");
  auto state = std::make_unique<State>(std::move(workers), std::move(*file), status);
  return std::unique_ptr<PageSharing>(new PageSharing(std::move(state)));
}

bool PageSharing::is_arena(const MemoryArea& area) {
  constexpr std::string_view prefix = "/memfd:";
  return area.name.starts_with(prefix) && area.name.find(arena_name) == prefix.size();
}

PageSharing::PageSharing(std::unique_ptr<State> state) : state_(std::move(state)) {}
PageSharing::~PageSharing() = default;

int PageSharing::arena() const { return state_->arena().file(); }

PageSharing::Lease PageSharing::acquire(AddressRange region, Areas areas) {
  const std::lock_guard lock(moving_lock);
  return state_->acquire(region, areas);
}

void PageSharing::release(LeaseId lease) noexcept {
  const std::lock_guard lock(moving_lock);
  state_->release(lease);
}

void PageSharing::before_fork() noexcept {
  const KeptErrno kept;
  moving_lock.lock();
  state_->fork_gate() = state_->arena().may_share_pages() ? ForkGate::create() : ForkGate();
}

void PageSharing::after_fork_in_parent() noexcept {
  const KeptErrno kept;
  state_->fork_gate().wait_in_parent();
  moving_lock.unlock();
}

void PageSharing::after_fork_in_child() noexcept {
  const KeptErrno kept;
  state_->arena().copy_for_child();
  state_->fork_gate().open_in_child();
  moving_lock.unlock();
}

}  // namespace farwire::memory
