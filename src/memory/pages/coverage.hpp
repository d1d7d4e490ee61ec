#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "host/memory_map.hpp"

namespace farwire::memory {

// Knows which numbers, addresses or file offsets, lie in any of a set of ranges. However the
// ranges overlap, each operation takes logarithmic time.
class Coverage {
 public:
  using Range = host::AddressRange;

  // Covers a range for as long as it lives.
  class Claim {
   public:
    Claim() = default;
    Claim(Claim&& other) noexcept
        : owner_(std::exchange(other.owner_, nullptr)), range_(other.range_) {}
    Claim& operator=(Claim other) noexcept {
      std::swap(owner_, other.owner_);
      std::swap(range_, other.range_);
      return *this;
    }
    ~Claim();

   private:
    friend class Coverage;
    Claim(Coverage* owner, Range range) : owner_(owner), range_(range) {}

    Coverage* owner_ = nullptr;
    Range range_;
  };

  Coverage();
  ~Coverage();
  Coverage(const Coverage&) = delete;
  Coverage& operator=(const Coverage&) = delete;

  [[nodiscard]] Claim claim(Range range);
  bool empty() const { return root_ == nullptr; }
  // The lowest stretch of `range` that no claim covers; empty if there is none.
  Range first_gap(Range range) const;

 private:
  struct Edge;

  std::unique_ptr<Edge> root_;
  uint64_t edges_made_ = 0;
};

}  // namespace farwire::memory
