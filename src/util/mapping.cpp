#include "util/mapping.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace farwire {

size_t page_size() { return static_cast<size_t>(getpagesize()); }

Mapping::~Mapping() {
  if (data_ == nullptr) return;
  is_segment_ ? syscall(SYS_shmdt, data_) : munmap(data_, size_);
}

Result<Mapping> Mapping::map(size_t size, int protection, int flags, int fd, uint64_t offset) {
  // After mlockall(MCL_FUTURE), the kernel would at once fill and pin any mapping with access.
  void* data = mmap(nullptr, size, PROT_NONE, flags, fd, static_cast<off_t>(offset));
  if (data == MAP_FAILED) return fail_errno("cannot map memory");
  Mapping mapping(static_cast<std::byte*>(data), size);
  munlock(data, size);
  if (mprotect(data, size, protection) != 0) return fail_errno("cannot map memory");
  return mapping;
}

Result<Mapping> Mapping::shared(int fd, uint64_t offset, size_t size, Access access) {
  struct stat status {};
  if (fstat(fd, &status) != 0) return fail_errno("cannot examine a shared file");
  const uint64_t file_end = (status.st_size + page_size() - 1) / page_size() * page_size();
  if (offset > file_end || size > file_end - offset) {
    return fail(EPROTO, "a shared file has {} bytes, too few for {} at offset {}", status.st_size,
                size, offset);
  }
  const int protection = access == Access::read ? PROT_READ : PROT_READ | PROT_WRITE;
  auto mapping = map(size, protection, MAP_SHARED, fd, offset);
  if (mapping) mapping->keep_to_this_process();
  return mapping;
}

Result<Mapping> Mapping::segment(int id, size_t least_size, Access access) {
  shmid_ds status{};
  if (shmctl(id, IPC_STAT, &status) != 0) return fail_errno("cannot examine a segment");
  const size_t size = (status.shm_segsz + page_size() - 1) / page_size() * page_size();
  if (size < least_size) return fail(EPROTO, "a segment has {} bytes, not {}", size, least_size);
  // Raw calls, since the hooks of UCX and libfabric would take the segment for the program's.
  const long data = syscall(SYS_shmat, id, nullptr, access == Access::read ? SHM_RDONLY : 0);
  if (data == -1) return fail_errno("cannot attach a segment");
  Mapping mapping(reinterpret_cast<std::byte*>(data), size);
  mapping.is_segment_ = true;
  mapping.keep_to_this_process();
  return mapping;
}

void Mapping::keep_to_this_process() const {
  madvise(data_, size_, MADV_DONTFORK);
  // Dumping a sparse table or a peer's buffers would only make core files huge.
  madvise(data_, size_, MADV_DONTDUMP);
}

Result<Mapping> Mapping::anonymous(size_t size) {
  return map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

Result<> set_file_size(const Descriptor& file, uint64_t size) {
  // Going past the limit would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    return fail(EFBIG, "shared memory of {} bytes is over the file size limit (ulimit -f)", size);
  }
  if (ftruncate(file.get(), static_cast<off_t>(size)) == 0) return {};
  return fail_errno("cannot size shared memory");
}

Result<Descriptor> create_memory_file(const char* name, uint64_t size) {
  auto file = Descriptor::from(memfd_create(name, MFD_CLOEXEC), "cannot create shared memory");
  if (!file) return file;
  return set_file_size(*file, size).map([&] { return std::move(*file); });
}

Result<SharedMemory> SharedMemory::create(const char* name, size_t size) {
  auto file = create_memory_file(name, size);
  if (!file) return pass_on(file);
  auto mapping = Mapping::shared(file->get(), 0, size, Mapping::Access::read_write);
  if (!mapping) return pass_on(mapping);
  return SharedMemory{std::move(*file), std::move(*mapping)};
}

}  // namespace farwire
