#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace farwire::core {

// The program's own allocator, from a parent domain. With null functions it is the heap.
struct Allocator {
  ibv_pd* domain = nullptr;
  void* context = nullptr;
  decltype(ibv_parent_domain_init_attr::alloc) allocate = nullptr;
  decltype(ibv_parent_domain_init_attr::free) release = nullptr;
};

// The storage of a queue, aligned to a cache line and not touched until it is used.
class QueueMemory {
 public:
  // An allocator is given this as the resource type.
  enum class Purpose : uint8_t { sends = 1, receives = 2, completions = 3 };

  // Throws std::bad_alloc. `allocator` may be null, and must otherwise outlive the memory.
  QueueMemory(const Allocator* allocator, Purpose purpose, size_t size);
  QueueMemory(QueueMemory&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), from_(other.from_), purpose_(other.purpose_) {}
  QueueMemory& operator=(QueueMemory&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(from_, other.from_);
    std::swap(purpose_, other.purpose_);
    return *this;
  }
  ~QueueMemory();

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  const Allocator* from_ = nullptr;  // Null for the heap.
  Purpose purpose_;
};

}  // namespace farwire::core
