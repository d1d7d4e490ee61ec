#include "support.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>
#include <vector>

#include "memory/proc_files.hpp"
#include "util/time.hpp"

namespace farwire::test {

host::AddressRange range_of(Bytes bytes) {
  const auto begin = reinterpret_cast<uintptr_t>(bytes.data());
  return {begin, begin + bytes.size()};
}

void fill(Bytes bytes, uint8_t value) { std::memset(bytes.data(), value, bytes.size()); }

bool holds_only(Bytes bytes, uint8_t value) {
  return bytes[0] == value && std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0;
}

size_t shared_pages(Bytes bytes) {
  const Descriptor map(open(host::memory_map_path, O_RDONLY | O_CLOEXEC));
  const auto areas = host::read_areas(map.get(), range_of(bytes)).value();
  size_t shared = 0;
  for (const auto& area : areas) {
    if (area.shared) shared += area.range.within(range_of(bytes)).size();
  }
  return shared / page;
}

size_t resident_pages(Bytes bytes) {
  std::vector<unsigned char> flags(bytes.size() / page);
  EXPECT_EQ(mincore(bytes.data(), bytes.size(), flags.data()), 0);
  return std::ranges::count_if(flags, [](unsigned char flag) { return (flag & 1) != 0; });
}

Pages::Pages(size_t count) {
  void* start = mmap(nullptr, (count + 2) * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  bytes_ = {static_cast<uint8_t*>(start) + page, count * page};
  replace(bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
  madvise(bytes_.data(), bytes_.size(), MADV_NOHUGEPAGE);
}

Pages::~Pages() { munmap(bytes_.data() - page, bytes_.size() + 2 * page); }

void replace(Bytes bytes, int protection, int flags, int fd, off_t offset) {
  ASSERT_EQ(mmap(bytes.data(), bytes.size(), protection, flags | MAP_FIXED, fd, offset),
            bytes.data());
}

Sharing::Sharing() : sharing_(memory::PageSharing::create({}).value()) {}

Lease Sharing::acquire(Bytes bytes) const {
  const auto areas = host::examine_memory(range_of(bytes), false).value();
  return sharing_->acquire(range_of(bytes), areas);
}

bool Sharing::offers_window(Bytes bytes) const {
  const Lease lease = acquire(bytes);
  release(lease);
  return lease.window.has_value();
}

size_t Sharing::pages_in_arena() const {
  constexpr size_t block = 512;
  struct stat status {};
  EXPECT_EQ(fstat(sharing_->arena(), &status), 0);
  return status.st_blocks * block / page;
}

void peer_fill(const Lease& lease, Bytes target, uint8_t value) {
  ASSERT_TRUE(lease.window);
  const memory::SharedRange& window = *lease.window;
  ASSERT_EQ(range_of(target).within(window.range), range_of(target));
  const auto view =
      Mapping::shared(window.fd, window.offset, window.range.size(), Mapping::Access::read_write);
  ASSERT_TRUE(view) << view.error().cause;
  std::memset(view->data() + (range_of(target).begin - window.range.begin), value, target.size());
}

IdleThread::~IdleThread() {
  const unsigned before = memory::ProcessStatus::read()->threads;
  finish_.set_value();
  thread_.join();
  // The kernel wakes the joiner a moment before it stops counting the thread.
  const Instant deadline = Clock::now() + 5s;
  while (memory::ProcessStatus::read()->threads >= before && Clock::now() < deadline) sched_yield();
}

void exit_with_verdict() {
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

int wait_for(pid_t child) {
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  return status;
}

void in_child(const std::function<void()>& body) {
  constexpr unsigned seconds_allowed = 60;
  std::fflush(nullptr);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(seconds_allowed);
    EXPECT_NO_THROW(body());
    exit_with_verdict();
  }
  EXPECT_EQ(wait_for(child), 0);
}

void filter_call(long call, uint32_t verdict, std::optional<uint32_t> third) {
  const uint8_t skip_on_mismatch = third ? 1 : 0;
  std::array<sock_filter, 6> program{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(call), 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, third.value_or(0), 0, skip_on_mismatch),
      BPF_STMT(BPF_RET | BPF_K, verdict),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter{program.size(), program.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

void imitate_old_kernel() {
  filter_call(SYS_ioctl, SECCOMP_RET_ERRNO | ENOTTY);
  filter_call(SYS_madvise, SECCOMP_RET_ERRNO | EINVAL, MADV_POPULATE_WRITE);
}

NoDescriptors::NoDescriptors() {
  // UBSan needs a pipe the first time that it sees a polymorphic type, as in making an error.
  if (sanitized) std::ignore = fail_errno("a rehearsal");
  getrlimit(RLIMIT_NOFILE, &previous_);
  const rlimit none{0, previous_.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
}

NoDescriptors::~NoDescriptors() { setrlimit(RLIMIT_NOFILE, &previous_); }

}  // namespace farwire::test
