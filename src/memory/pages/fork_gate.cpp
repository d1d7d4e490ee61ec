#include "memory/pages/fork_gate.hpp"

#include <fcntl.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>

// System calls are raw here: fork is no cancellation point, and UCX hooks shmat and shmdt.

namespace farwire::memory {

ForkGate ForkGate::create() noexcept {
  ForkGate gate;
  if (pipe2(gate.pipe_.data(), O_CLOEXEC) == 0) return gate;
  gate.pipe_ = {-1, -1};
  gate.segment_ = shmget(IPC_PRIVATE, 1, S_IRUSR | S_IWUSR);
  if (gate.segment_ >= 0) {
    gate.attachment_ = syscall(SYS_shmat, gate.segment_, nullptr, SHM_RDONLY);
    shmctl(gate.segment_, IPC_RMID, nullptr);  // It goes with its last attachment.
  }
  return gate;
}

void ForkGate::wait_in_parent() const noexcept {
  if (pipe_[0] >= 0) {
    syscall(SYS_close, pipe_[1]);
    char byte = 0;
    while (syscall(SYS_read, pipe_[0], &byte, 1UL) < 0 && errno == EINTR) {
    }
    syscall(SYS_close, pipe_[0]);
  } else if (attachment_ != -1) {
    syscall(SYS_shmdt, attachment_);
    const timespec pause{.tv_nsec = 200'000};
    shmid_ds status{};
    while (shmctl(segment_, IPC_STAT, &status) == 0 && status.shm_nattch != 0) {
      syscall(SYS_nanosleep, &pause, nullptr);
    }
  }
}

void ForkGate::open_in_child() const noexcept {
  if (pipe_[0] >= 0) {
    // Closing alone would not do if another thread's child has inherited the pipe as well.
    syscall(SYS_write, pipe_[1], "", 1UL);
    for (const int end : pipe_) syscall(SYS_close, end);
  } else if (attachment_ != -1) {
    syscall(SYS_shmdt, attachment_);
  }
}

}  // namespace farwire::memory
