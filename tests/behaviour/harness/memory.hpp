#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace behaviour {

using Bytes = std::span<std::byte>;

inline constexpr size_t kib = 1024;
inline constexpr size_t mib = 1024 * kib;
inline constexpr size_t gib = 1024 * mib;
// A handy size for buffers. What mmap, mprotect and mincore work in is `system_page`.
inline constexpr size_t page = 4 * kib;
inline const size_t system_page = getpagesize();

// A mapping: by default private, anonymous and untouched.
class Pages {
 public:
  explicit Pages(size_t size, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1,
                 size_t offset = 0);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  Bytes bytes(size_t offset = 0, size_t size = std::dynamic_extent) const {
    return bytes_.subspan(offset, size);
  }

 private:
  Bytes bytes_;
};

// A file with no name, full of zeros.
class File {
 public:
  enum class Kind { memfd, sealed_memfd, temporary };
  File(Kind kind, size_t size);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  int fd() const { return fd_; }
  // Its first page, up to the end of the file.
  std::string text() const;

 private:
  int fd_;
};

// Attaches a new System V segment, which goes when it is detached.
Bytes attach_segment(size_t size);
// Puts fresh pages where others have gone, by a call that no hook sees. False if any are there.
bool map_unseen(Bytes pages);

// Each seed names an endless pattern without a zero byte. `skip` starts further into it.
void fill(Bytes bytes, size_t seed, size_t skip = 0);
testing::AssertionResult holds(Bytes bytes, size_t seed, size_t skip = 0);
testing::AssertionResult is_zero(Bytes bytes);

// Atomic access to the first eight bytes, which must be aligned.
uint64_t load_word(Bytes bytes);
void store_word(Bytes bytes, uint64_t value);
std::byte load_last_byte(Bytes bytes);

}  // namespace behaviour
