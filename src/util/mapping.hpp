#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "util/descriptor.hpp"
#include "util/error.hpp"

namespace farwire {

inline constexpr size_t cache_line = 64;
size_t page_size();

// Owns a mapping of ours. The child of a fork does not inherit a shared one.
class Mapping {
 public:
  enum class Access { read, read_write };

  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)),
        size_(other.size_),
        is_segment_(other.is_segment_) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(is_segment_, other.is_segment_);
    return *this;
  }
  ~Mapping();

  // Maps part of a file. Fails if the file is shorter, where touching it would raise SIGBUS.
  static Result<Mapping> shared(int fd, uint64_t offset, size_t size, Access access);
  // Attaches a whole System V segment. Fails if that is shorter than `least_size`.
  static Result<Mapping> segment(int id, size_t least_size, Access access);
  // Zeroed private memory that costs nothing until it is touched.
  static Result<Mapping> anonymous(size_t size);

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }

 private:
  Mapping(std::byte* data, size_t size) : data_(data), size_(size) {}
  static Result<Mapping> map(size_t size, int protection, int flags, int fd, uint64_t offset);
  void keep_to_this_process() const;

  std::byte* data_ = nullptr;
  size_t size_ = 0;
  bool is_segment_ = false;
};

// Makes an empty file sparse and this long.
Result<> set_file_size(const Descriptor& file, uint64_t size);
// Creates a sparse memfd of a fixed size.
Result<Descriptor> create_memory_file(const char* name, uint64_t size);

// Zeroed memory that other processes can map from `file`.
struct SharedMemory {
  Descriptor file;
  Mapping mapping;

  static Result<SharedMemory> create(const char* name, size_t size);
};

}  // namespace farwire
