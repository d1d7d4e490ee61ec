#include "core/device/queue_memory.hpp"

#include <new>

#include "util/mapping.hpp"

namespace farwire::core {

QueueMemory::QueueMemory(const Allocator* allocator, Purpose purpose, size_t size)
    : purpose_(purpose) {
  if (allocator != nullptr && allocator->allocate != nullptr && size != 0) {
    void* given = allocator->allocate(allocator->domain, allocator->context, size, cache_line,
                                      static_cast<uint64_t>(purpose));
    if (given == nullptr) throw std::bad_alloc();
    if (given != IBV_ALLOCATOR_USE_DEFAULT) {  // NOLINT(performance-no-int-to-ptr)
      data_ = static_cast<std::byte*>(given);
      from_ = allocator;
      return;
    }
  }
  data_ = static_cast<std::byte*>(operator new(size, std::align_val_t(cache_line)));
}

QueueMemory::~QueueMemory() {
  if (from_ == nullptr) {
    operator delete(data_, std::align_val_t(cache_line));
  } else if (data_ != nullptr) {
    from_->release(from_->domain, from_->context, data_, static_cast<uint64_t>(purpose_));
  }
}

}  // namespace farwire::core
