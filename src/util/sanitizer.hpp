#pragma once

// A program built with ThreadSanitizer sees our calls to memcpy and malloc but not our atomics.
// These hooks tell it the rest. They are null in every other program.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
#pragma GCC visibility push(default)
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
[[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);
#pragma GCC visibility pop
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace farwire {

// Whether ThreadSanitizer is present and cannot see our atomics for itself.
inline bool needs_notes() {
#ifdef __SANITIZE_THREAD__
  return false;
#else
  return __tsan_acquire != nullptr;
#endif
}

inline void note_acquire(void* address) {
  if (needs_notes()) [[unlikely]] {
    __tsan_acquire(address);
  }
}

inline void note_release(void* address) {
  if (needs_notes()) [[unlikely]] {
    __tsan_release(address);
  }
}

// Hides a scope's memory accesses from ThreadSanitizer, as an adapter's DMA is hidden.
class LikeDma {
 public:
  LikeDma() {
    if (AnnotateIgnoreWritesBegin != nullptr) [[unlikely]] {
      AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    }
  }
  ~LikeDma() {
    if (AnnotateIgnoreWritesEnd != nullptr) [[unlikely]] {
      AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    }
  }
  LikeDma(const LikeDma&) = delete;
  LikeDma& operator=(const LikeDma&) = delete;
};

}  // namespace farwire
