#include "memory/backing.hpp"

#include <dlfcn.h>
#include <sys/shm.h>

#include "memory/access_guard.hpp"
#include "memory/hooks.hpp"
#include "memory/kernel_copy.hpp"
#include "memory/lanes.hpp"
#include "memory/pages/page_sharing.hpp"
#include "memory/proc_files.hpp"
#include "util/mutex.hpp"

namespace farwire::memory {
namespace {

using host::AddressRange;
using host::MemoryArea;

struct ProgramFiles {
  Mutex lock;
  SharedFiles files;
  const ProgramFiles* parents = nullptr;  // Keeps those from looking like a leak.
};
std::atomic<ProgramFiles*> current_files{nullptr};
const ProgramFiles* inherited_files = nullptr;

ProgramFiles& program_files() {
  ProgramFiles* known = current_files;
  if (known != nullptr) return *known;
  auto made = std::make_unique<ProgramFiles>();
  made->parents = inherited_files;
  return current_files.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

// Anonymous memory can have a file too, which the program cannot reach.
bool has_programs_file(const MemoryArea& area) {
  const std::string_view name = area.name;
  return area.inode != 0 && !name.starts_with("/dev/zero") && !name.starts_with("[") &&
         !name.starts_with("/anon_hugepage") && !PageSharing::is_arena(area);
}

// Whoever truncates a program or a library kills its processes anyway.
bool is_loaded_object(const MemoryArea& area) {
  Dl_info object{};
  return !area.shared && dladdr(as_pointer(area.range.begin), &object) != 0;
}

// The inode of a System V segment is its id, in the IPC namespace that it was attached in.
std::optional<SharedRange::Segment> segment_of(const MemoryArea& area) {
  const SharedRange::Segment segment{static_cast<int>(area.inode), ipc_namespace()};
  shmid_ds status{};
  const bool is_ours =
      segment.ipc_namespace != 0 && shmctl(segment.id, IPC_STAT, &status) == 0 &&
      status.shm_nattch != 0 &&
      area.offset + area.range.size() <= host::pages_touching({0, status.shm_segsz}).end;
  return is_ours ? std::optional(segment) : std::nullopt;
}

}  // namespace

Backing::Backing(KeyTable& keys, RegionRecord& record, std::span<const MemoryArea> areas,
                 bool is_fragile) {
  start_watching();
  if (record.is_on_demand()) {
    // Only its atomics use the processor, and need a change to wait for them.
    keys.set_condition(record, Condition::fragile);
    if (grants(record.access, Right::remote_atomic) || (record.access & IBV_ACCESS_MW_BIND) != 0) {
      watched_.emplace(keys, record, Heap::none, true);
    }
    return;
  }
  const AddressRange range{record.address, record.address + record.length};
  bool can_shrink = false;
  for (const MemoryArea& area : areas) can_shrink |= examine(area, host::pages_touching(range));
  if (shared_ && !shared_->writable && grants(record.access, Right::local_write)) shared_.reset();
  watched_.emplace(keys, record, shared_ || can_shrink ? Heap::none : heap_of(range),
                   can_shrink || is_fragile);
}

Backing::~Backing() {
  if (!file_) return;
  ProgramFiles& program = program_files();
  const Lock lock(program.lock);
  file_.reset();
  program.files.close_unused();
}

bool Backing::examine(const MemoryArea& area, AddressRange pages) {
  const AddressRange part = area.range.within(pages);
  const uint64_t offset = area.offset + (part.begin - area.range.begin);
  const bool is_longest = !shared_ || part.size() > shared_->range.size();
  if (area.name.starts_with("/SYSV")) {
    if (const auto segment = is_longest ? segment_of(area) : std::nullopt) {
      shared_ = {.range = part, .segment = segment, .offset = offset, .writable = area.writable};
    }
    return false;
  }
  if (!has_programs_file(area) || is_loaded_object(area)) return false;

  ProgramFiles& program = program_files();
  const Lock lock(program.lock);
  auto file = program.files.find(area);
  const bool is_fixed = file && file->backed_part(area).within(part) == part;
  if (is_fixed && is_longest && area.shared && file->is_mappable) {
    shared_ = {.range = part,
               .fd = file->descriptor.get(),
               .offset = offset,
               .writable = file->is_writable};
    file_.swap(file);
  }
  file.reset();
  program.files.close_unused();
  return !is_fixed;
}

void reset_after_fork() {
  if (const ProgramFiles* files = current_files.exchange(nullptr)) inherited_files = files;
  reset_watch_after_fork();
  AccessGuard::reset_after_fork();
  PeerLanes::reset_after_fork();
  reset_kernel_copy_after_fork();
}

}  // namespace farwire::memory
