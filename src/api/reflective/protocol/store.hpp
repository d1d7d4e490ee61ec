#pragma once

#include <map>

#include "api/reflective/protocol/versions.hpp"
#include "api/support.hpp"

namespace farwire::detail::reflective {

// The contents of a reflective memory, with the version of every byte. Writes may be applied in any
// order, and more than once.
class Store {
 public:
  struct Mark {
    Version version;
    Stamp base = 0;
  };
  // Counts the changes to this store.
  using Age = uint64_t;

  // The bytes must be zeros.
  explicit Store(std::span<std::byte> bytes) : bytes_(bytes) {}

  size_t size() const { return bytes_.size(); }
  std::span<const std::byte> bytes(Range range) const {
    return bytes_.subspan(range.offset, range.size);
  }
  Age age() const { return age_; }

  // Calls `before(part, mark)` for each part that has one version now, while it has its old bytes.
  template <class Before>
  void apply(const Write& write, Before before);
  // Calls `visit(part, mark)` likewise.
  template <class Visit>
  void each_part(Range range, Visit visit) const;
  // Record::base for a new write.
  Stamp base_for(Range range, Origin origin) const;

  // At most so many bytes have changed since.
  size_t changed_since(Age age) const;
  // Calls `take(write)` for what has changed since and lies beyond the horizon, from `offset` on.
  // Once that has returned false, it stops at the end of a page and says where. Else it gives 0.
  template <class Take>
  size_t collect(size_t offset, Age since, const Horizon& known, Take take) const;
  // Back to zeros. Returns the ranges that may have held something else.
  std::vector<Range> clear();

 private:
  // Small enough that moving a page's runs is quick. It is no matter what the machine's pages are.
  static constexpr size_t page_size = 4096;

  struct Run {
    Mark mark;
    uint32_t begin;
    uint32_t end;
  };
  struct Page {
    std::vector<Run> runs;  // In order, with gaps where nobody has written.
    Age changed = 0;
  };
  using Runs = std::span<const Run>;

  template <class Visit>
  static void each_slice(Range range, Visit visit) {
    for (size_t offset = range.offset; offset < range.end();) {
      const size_t start = offset / page_size * page_size;
      const size_t end = std::min(range.end(), start + page_size);
      visit(start, static_cast<uint32_t>(offset - start), static_cast<uint32_t>(end - start));
      offset = end;
    }
  }
  // The gaps too.
  template <class Visit>
  static void each_run(Runs runs, uint32_t begin, uint32_t end, Visit visit) {
    for (const Run& run : runs) {
      if (run.begin > begin) visit(Run{{}, begin, run.begin});
      visit(Run{run.mark, std::max(run.begin, begin), std::min(run.end, end)});
      begin = run.end;
    }
    if (begin < end) visit(Run{{}, begin, end});
  }
  static Runs overlapping(const Page& page, uint32_t begin, uint32_t end);
  const Page& find(size_t start) const;
  void keep(const Run& run);
  void replace(Page& page, Runs old);

  std::span<std::byte> bytes_;
  std::map<size_t, Page> pages_;  // By the offset at which each starts.
  Age age_ = 0;
  std::vector<Run> kept_;  // What replace() puts in.
};

template <class Before>
void Store::apply(const Write& write, Before before) {
  const Record& record = write.record;
  each_slice(record.range(), [&](size_t start, uint32_t begin, uint32_t end) {
    Page& page = pages_[start];
    const Runs old = overlapping(page, begin, end);
    const auto take = [&](Range part, const Mark& replaced) {
      before(part, replaced);
      copy_bytes(&bytes_[part.offset],
                 write.data.subspan(part.offset - record.offset(), part.size));
      page.changed = ++age_;
    };
    // The usual case: a variable is written again.
    if (old.size() == 1 && old[0].begin == begin && old[0].end == end &&
        record.version > old[0].mark.version) [[likely]] {
      Mark& mark = page.runs[static_cast<size_t>(old.data() - page.runs.data())].mark;
      take(Range{start + begin, end - begin}, mark);
      mark = {record.version, record.base};
      return;
    }
    kept_.clear();
    if (!old.empty() && old.front().begin < begin) keep({old[0].mark, old[0].begin, begin});
    each_run(old, begin, end, [&](const Run& run) {
      const Range part{start + run.begin, run.end - run.begin};
      if (record.version > run.mark.version) {
        take(part, run.mark);
        keep({{record.version, record.base}, run.begin, run.end});
      } else {
        before(part, run.mark);
        keep(run);
      }
    });
    if (!old.empty() && old.back().end > end) keep({old.back().mark, end, old.back().end});
    replace(page, old);
  });
}

template <class Visit>
void Store::each_part(Range range, Visit visit) const {
  each_slice(range, [&](size_t start, uint32_t begin, uint32_t end) {
    each_run(overlapping(find(start), begin, end), begin, end, [&](const Run& run) {
      visit(Range{start + run.begin, run.end - run.begin}, run.mark);
    });
  });
}

template <class Take>
size_t Store::collect(size_t offset, Age since, const Horizon& known, Take take) const {
  bool has_room = true;
  for (auto entry = pages_.lower_bound(offset); entry != pages_.end(); ++entry) {
    const auto& [start, page] = *entry;
    if (!has_room) return start;
    if (page.changed <= since) continue;
    for (const Run& run : page.runs) {
      if (known.covers(run.mark.version)) continue;
      const auto record =
          Record::of(run.mark.version, run.mark.base, {start + run.begin, run.end - run.begin});
      has_room &= take(Write{record, bytes(record.range())});
    }
  }
  return 0;
}

}  // namespace farwire::detail::reflective
