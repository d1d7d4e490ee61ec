#pragma once

#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#define SKIP_UNDER_QEMU(reason) \
  if (::farwire::is_under_qemu_user()) GTEST_SKIP() << "qemu-user " reason

namespace farwire {

// No Linux that can run us lacks this call.
inline bool is_under_qemu_user() {
  return syscall(SYS_get_robust_list, 0, nullptr, nullptr) != 0 && errno == ENOSYS;
}

}  // namespace farwire
