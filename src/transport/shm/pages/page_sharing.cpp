#include "transport/shm/pages/page_sharing.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <new>
#include <vector>

#include "base/mapping.hpp"
#include "base/time.hpp"
#include "transport/shm/pages/arena.hpp"
#include "transport/shm/pages/coverage.hpp"
#include "transport/shm/pages/fork_gate.hpp"
#include "transport/shm/pages/hazards.hpp"
#include "transport/shm/pages/proc_files.hpp"
#include "transport/shm/pages/shared_files.hpp"
#include "transport/shm/pages/time_budget.hpp"

namespace farwire::shm {
namespace {

using host::AddressRange;
using host::MemoryArea;
using Areas = std::span<const MemoryArea>;

// A region is short-lived unless it lasts this many times as long as its pages took to move.
constexpr int worthwhile_lifetime = 10;

// How many stretches between other regions one registration looks at.
constexpr int max_gaps_examined = 16;

size_t size_of(const std::optional<Window>& window) { return window ? window->range.size() : 0; }

bool is_anonymous(const MemoryArea& area) {
  return area.inode == 0 &&
         (area.name.empty() || area.name == "[heap]" || area.name.starts_with("[anon:"));
}

// The program reads errno after a fork that failed, and our handlers run in between.
class KeptErrno {
 public:
  KeptErrno() = default;
  ~KeptErrno() { errno = value_; }
  KeptErrno(const KeptErrno&) = delete;
  KeptErrno& operator=(const KeptErrno&) = delete;

 private:
  int value_ = errno;
};

}  // namespace

// Decides which window a region gets, and remembers what each lease keeps in place.
class PageSharing::State {
 public:
  State(Policy policy, Descriptor file, const struct stat& status)
      : policy_(policy), arena_(std::move(file), status.st_dev, status.st_ino) {}
  ~State() {
    while (!tenancies_.empty()) release(tenancies_.begin()->first);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  const Arena& arena() const { return arena_; }
  ForkGate& fork_gate() { return fork_gate_; }
  Lease acquire(AddressRange region, Areas areas, unsigned engine_threads);
  void release(LeaseId lease) noexcept;

 private:
  struct Move {
    Instant finished;
    Duration cost;
  };
  struct Tenancy {
    Coverage::Claim touched;
    std::vector<Arena::Hold> holds;
    std::shared_ptr<const SharedFiles::File> file;
    std::optional<Move> move;
  };

  std::optional<Window> hold_moved_pages(AddressRange pages, Areas areas, Tenancy& tenancy);
  void look_for_file(AddressRange pages, Areas areas, Tenancy& tenancy,
                     std::optional<Window>& best);
  void try_to_move(AddressRange region, Areas areas, Tenancy& tenancy, std::optional<Window>& best);
  AddressRange largest_movable(AddressRange pages, Areas areas) const;
  bool policy_allows_moving(Instant now);
  bool is_safe_to_move(AddressRange pages);

  Policy policy_;
  Arena arena_;
  SharedFiles files_;
  Coverage touched_;  // The pages that any region touches, by address.
  std::map<LeaseId, Tenancy> tenancies_;
  uint64_t leases_made_ = 0;
  unsigned engine_threads_ = 0;
  TimeBudget moves_;
  ForkGate fork_gate_;
  std::optional<bool> malloc_is_glibcs_;
};

PageSharing::Lease PageSharing::State::acquire(AddressRange region, Areas areas,
                                               unsigned engine_threads) {
  engine_threads_ = engine_threads;
  const AddressRange pages = host::pages_touching(region);
  const auto entry = tenancies_.try_emplace(tenancies_.end(), LeaseId{++leases_made_});
  Tenancy& tenancy = entry->second;
  try {
    std::optional<Window> window = hold_moved_pages(pages, areas, tenancy);
    try {
      look_for_file(pages, areas, tenancy, window);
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
  auto entry = tenancies_.extract(lease);
  if (!entry) return;
  Tenancy& tenancy = entry.mapped();
  if (std::exchange(tenancy.file, nullptr)) files_.close_unused();
  if (tenancy.holds.empty()) return;

  const Instant start = Clock::now();
  arena_.let_go(tenancy.holds, engine_threads_);
  if (!tenancy.move) return;
  const Instant now = Clock::now();
  const Duration cost = tenancy.move->cost + (now - start);
  if (start - tenancy.move->finished < cost * worthwhile_lifetime) moves_.charge(now, cost);
}

// Holds every page of the region that is on the arena, and returns the largest run of them.
std::optional<Window> PageSharing::State::hold_moved_pages(AddressRange pages, Areas areas,
                                                           Tenancy& tenancy) {
  const auto is_moved = [this](const MemoryArea& area) { return arena_.shares(area); };
  if (!arena_.may_share_pages()) return std::nullopt;
  if (touched_.first_gap(pages) == pages && std::ranges::none_of(areas, is_moved)) {
    return std::nullopt;
  }
  // Another thread may have moved pages either way since our caller listed the areas.
  const auto current = arena_.areas(pages);
  std::optional<Window> best;
  for (const MemoryArea& area : current ? Areas(*current) : areas) {
    if (!is_moved(area)) continue;
    const Placement part = Placement{area.range, area.offset}.part(area.range.within(pages));
    tenancy.holds.push_back(arena_.hold(part));
    if (current && part.range.size() > size_of(best)) {
      best = Window{part.range, arena_.file(), part.offset, true};
    }
  }
  return best;
}

void PageSharing::State::look_for_file(AddressRange pages, Areas areas, Tenancy& tenancy,
                                       std::optional<Window>& best) {
  for (const MemoryArea& area : areas) {
    if (!area.shared || arena_.backs(area)) continue;
    if (area.range.within(pages).size() <= size_of(best)) continue;
    auto file = files_.find(area);
    if (!file) continue;
    const AddressRange range = file->backed_part(area).within(pages);
    if (range.size() <= size_of(best)) continue;
    best = Window{range, file->descriptor.get(),
                  Placement{area.range, area.offset}.part(range).offset, file->writable};
    tenancy.file = std::move(file);
  }
}

void PageSharing::State::try_to_move(AddressRange region, Areas areas, Tenancy& tenancy,
                                     std::optional<Window>& best) {
  const AddressRange pages = largest_movable(host::pages_inside(region), areas);
  if (pages.size() <= size_of(best)) return;
  const Instant start = Clock::now();
  if (!policy_allows_moving(start) || !arena_.make_room(pages, areas, engine_threads_)) return;

  tenancy.holds.reserve(tenancy.holds.size() + 1);
  std::optional<Arena::Hold> moved;
  if (is_safe_to_move(pages)) {
    if (auto hold = arena_.move_in(pages)) moved = std::move(*hold);
  }
  const Instant now = Clock::now();
  if (!moved) {
    moves_.charge(now, now - start);
    return;
  }
  if (moved->pages.range.size() > size_of(best)) {
    best = Window{moved->pages.range, arena_.file(), moved->pages.offset, true};
  }
  tenancy.holds.push_back(std::move(*moved));
  tenancy.move = Move{now, now - start};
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

// The conditions that Policy::always lifts. They are cheap, since a refusal may come every time.
bool PageSharing::State::policy_allows_moving(Instant now) {
  if (policy_ == Policy::always) return true;
  if (!moves_.allows(now) || malloc_is_glibcs_ == false) return false;
  if (count_threads().value_or(0) != engine_threads_ + 1) return false;
  if (!malloc_is_glibcs_) malloc_is_glibcs_ = malloc_is_glibcs();
  return *malloc_is_glibcs_;
}

bool PageSharing::State::is_safe_to_move(AddressRange pages) {
  const auto status = ProcessStatus::read();
  if (!status || status->has_locked_pages || status->has_pinned_pages) return false;
  const auto current = arena_.areas(pages);
  return current && largest_movable(pages, *current) == pages &&
         !may_hold_a_stack(pages, arena_.map());
}

Result<std::unique_ptr<PageSharing>> PageSharing::create(Policy policy) {
  auto file = create_memory_file("farwire-pages", 0);
  if (!file) return pass_on(file);
  struct stat status {};
  if (fstat(file->get(), &status) != 0) return fail_errno("cannot examine shared memory");
  auto state = std::make_unique<State>(policy, std::move(*file), status);
  return std::unique_ptr<PageSharing>(new PageSharing(std::move(state)));
}

PageSharing::PageSharing(std::unique_ptr<State> state) : state_(std::move(state)) {}
PageSharing::~PageSharing() = default;

int PageSharing::arena() const { return state_->arena().file(); }

PageSharing::Lease PageSharing::acquire(AddressRange region, Areas areas, unsigned engine_threads) {
  return state_->acquire(region, areas, engine_threads);
}

void PageSharing::release(LeaseId lease) noexcept { state_->release(lease); }

void PageSharing::before_fork() noexcept {
  const KeptErrno kept;
  state_->fork_gate() = state_->arena().may_share_pages() ? ForkGate::create() : ForkGate();
}

void PageSharing::after_fork_in_parent() noexcept {
  const KeptErrno kept;
  state_->fork_gate().wait_in_parent();
}

void PageSharing::after_fork_in_child() noexcept {
  const KeptErrno kept;
  state_->arena().copy_for_child();
  state_->fork_gate().open_in_child();
}

}  // namespace farwire::shm
