#include "api/reflective/protocol/store.hpp"

namespace farwire::detail::reflective {

Store::Runs Store::overlapping(const Page& page, uint32_t begin, uint32_t end) {
  const auto first = std::ranges::upper_bound(page.runs, begin, {}, &Run::end);
  auto last = first;
  while (last != page.runs.end() && last->begin < end) ++last;
  return {first, last};
}

const Store::Page& Store::find(size_t start) const {
  static const Page blank;
  const auto found = pages_.find(start);
  return found != pages_.end() ? found->second : blank;
}

void Store::keep(const Run& run) {
  if (!kept_.empty() && kept_.back().mark.version == run.mark.version) {
    kept_.back().end = run.end;
  } else {
    kept_.push_back(run);
  }
}

void Store::replace(Page& page, Runs old) {
  auto place = page.runs.begin() + (old.data() - page.runs.data());
  const auto growth = std::ssize(kept_) - std::ssize(old);
  if (growth > 0) place = page.runs.insert(place, static_cast<size_t>(growth), Run{});
  if (growth < 0) place = page.runs.erase(place, place - growth);
  for (const Run& run : kept_) *place++ = run;
}

Stamp Store::base_for(Range range, Origin origin) const {
  Stamp base = 0;
  each_part(range, [&](Range /*part*/, const Mark& mark) {
    base = std::max(base,
                    is_same_process(mark.version.origin, origin) ? mark.base : mark.version.stamp);
  });
  return base;
}

size_t Store::changed_since(Age age) const {
  const auto has_changed = [&](const auto& entry) { return entry.second.changed > age; };
  return page_size * static_cast<size_t>(std::ranges::count_if(pages_, has_changed));
}

std::vector<Range> Store::clear() {
  std::vector<Range> used;
  for (const auto& entry : pages_) {
    used.push_back({entry.first, std::min(page_size, size() - entry.first)});
    std::ranges::fill(bytes_.subspan(used.back().offset, used.back().size), std::byte{});
  }
  pages_.clear();
  return used;
}

}  // namespace farwire::detail::reflective
