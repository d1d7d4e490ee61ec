#pragma once

#include <cstdint>
#include <optional>

#include "memory/heap_map.hpp"
#include "memory/interval_tree.hpp"
#include "memory/key_table.hpp"

// Follows what becomes of registered pages. An adapter pins them, which we cannot. So the calls
// that change mappings report here first, and the regions that they touch leave the short paths.
//
// Those calls come from allocators and from other libraries' hooks, with any lock held. Nothing
// here allocates, and its one lock comes after all others.
namespace farwire::memory {

// Puts the hooks in, the first time. It may take the loader's lock.
void start_watching();
void reset_watch_after_fork();

// Registered addresses whose pages have gone.
struct Hole {
  host::AddressRange range;
  const char* cause = nullptr;  // Completes "the memory was".
  Hole* next = nullptr;
};

// The cause where only a later mapping shows the loss.
inline constexpr char lost_unseen[] = "unmapped, and its address used again,";

// A region, for as long as its memory is watched. It keeps the record's condition current.
class WatchedRegion : IntervalTree::Node {
 public:
  WatchedRegion(KeyTable& keys, RegionRecord& record, Heap heap, bool is_fragile);
  ~WatchedRegion();
  WatchedRegion(const WatchedRegion&) = delete;
  WatchedRegion& operator=(const WatchedRegion&) = delete;

 private:
  friend class MappingChange;
  friend struct Watch;

  void make_fragile();
  void lose(host::AddressRange pages, const char* cause);
  void publish();

  KeyTable& keys_;
  RegionRecord& record_;
  Heap heap_;
  bool is_fragile_ = false;
  uint32_t changes_ = 0;  // That are under way.
  uint64_t since_;
  Hole holes_;  // The first is here, so that there is always room for one.
};

// Brackets a call that may take pages away. When the constructor returns, no thread or peer is
// touching registered memory in the range, and requests for it wait until the destructor.
class MappingChange {
 public:
  // Regions that were registered after this are of new pages, and are left alone.
  enum class Moment : uint64_t {};
  static Moment now();

  explicit MappingChange(host::AddressRange range, Moment moment = now());
  ~MappingChange();
  MappingChange(const MappingChange&) = delete;
  MappingChange& operator=(const MappingChange&) = delete;

  // The pages of this part of the range have gone.
  void lose(host::AddressRange part, const char* cause) const;
  void lose(const char* cause) const { lose(range_, cause); }
  // The range may fault from now on, or lose its pages unannounced.
  void make_fragile() const;

 private:
  friend struct Watch;

  template <class Visit>
  void for_each_region(host::AddressRange part, Visit visit) const;

  host::AddressRange range_;
  Moment moment_;
  bool has_regions_ = false;
  MappingChange* next_ = nullptr;
};

// What stands in the way of a range of a region.
struct Obstacle {
  bool is_changing = false;
  std::optional<Hole> hole;
};
Obstacle obstacle_in(const RegionRecord& region, host::AddressRange range);

// Whether the range overlaps a region that is not fragile yet.
bool has_sturdy_region(host::AddressRange range);

const HeapMap& heap_map();
// Gives up the registered pages above the program's break.
void notice_lower_break();

}  // namespace farwire::memory
