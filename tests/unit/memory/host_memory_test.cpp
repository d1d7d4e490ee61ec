#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <string>

#include "host/cross_memory.hpp"
#include "host/memory_map.hpp"
#include "support.hpp"

namespace farwire::test {
namespace {

int refusal(host::AddressRange range, bool for_writing) {
  const auto areas = host::examine_memory(range, for_writing);
  return areas ? 0 : areas.error().code;
}

enum class Kernel { this_one, old };

class ExamineMemory : public testing::TestWithParam<Kernel> {
 protected:
  void SetUp() override {
    if (GetParam() == Kernel::this_one) return;
    NEEDS_SECCOMP();
  }
  static void run(const std::function<void()>& body) {
    in_child([&] {
      if (GetParam() == Kernel::old) imitate_old_kernel();
      body();
    });
  }
};
INSTANTIATE_TEST_SUITE_P(EveryKernel, ExamineMemory,
                         testing::Values(Kernel::this_one, Kernel::old));

TEST_P(ExamineMemory, DescribesWholeAreasInOrderAndTouchesNoPage) {
  run([] {
    const Pages pages(4);
    const Descriptor file = create_memory_file("a name", 8 * page).value();
    replace(pages.at(2, 2), PROT_READ, MAP_SHARED, file.get(), static_cast<off_t>(3 * page));
    const auto areas = host::examine_memory(range_of(pages.all().subspan(page + 1, page)), false);
    ASSERT_TRUE(areas);
    ASSERT_EQ(areas->size(), 2U);
    const auto& anonymous = areas->front();
    EXPECT_EQ(anonymous.range, range_of(pages.at(0, 2)));
    EXPECT_TRUE(anonymous.writable && !anonymous.shared && !anonymous.executable);
    EXPECT_EQ(anonymous.name, "");
    const auto& mapped = areas->back();
    struct stat status {};
    ASSERT_EQ(fstat(file.get(), &status), 0);
    EXPECT_EQ(mapped.range, range_of(pages.at(2, 2)));
    EXPECT_TRUE(mapped.readable && !mapped.writable && mapped.shared);
    EXPECT_EQ(mapped.offset, 3 * page);
    EXPECT_EQ(mapped.device, status.st_dev);
    EXPECT_EQ(mapped.inode, status.st_ino);
    EXPECT_EQ(mapped.name, "/memfd:a name (deleted)");
    EXPECT_EQ(resident_pages(pages.all()), 0U);
  });
}

TEST_P(ExamineMemory, RefusesHolesAndMissingRights) {
  run([] {
    const Pages pages(6);
    munmap(pages.at(1).data(), page);
    mprotect(pages.at(3).data(), page, PROT_READ);
    mprotect(pages.at(5).data(), page, PROT_NONE);
    EXPECT_EQ(refusal(range_of(pages.at(0, 2)), false), EFAULT);
    EXPECT_EQ(refusal(range_of(pages.at(0, 3)), false), EFAULT);
    EXPECT_EQ(refusal(range_of(pages.at(1, 2)), false), EFAULT);
    EXPECT_EQ(refusal(range_of(pages.at(2, 3)), false), 0);
    EXPECT_EQ(refusal(range_of(pages.at(2, 3)), true), EFAULT);
    EXPECT_EQ(refusal(range_of(pages.at(4, 2)), false), EFAULT);
    EXPECT_EQ(refusal({0, 1}, false), EFAULT);
    EXPECT_EQ(refusal({UINTPTR_MAX - 10, UINTPTR_MAX}, false), EFAULT);
    EXPECT_EQ(refusal({range_of(pages.all()).begin, 1}, false), EFAULT);
    EXPECT_EQ(refusal({0, 0}, true), 0);
  });
}

TEST_P(ExamineMemory, ListsMoreAreasThanOneReadReturns) {
  run([] {
    const Pages pages(1000);
    for (size_t index = 0; index < 1000; index += 2) {
      mprotect(pages.at(index).data(), page, PROT_READ);
    }
    EXPECT_EQ(host::examine_memory(range_of(pages.all()), false).value().size(), 1000U);
  });
}

TEST_P(ExamineMemory, ReadsPastANameLongerThanAPath) {
  run([] {
    constexpr int depth = 20;
    const std::string folder(250, 'd');
    std::string top = testing::TempDir() + "farwire-XXXXXX";
    ASSERT_EQ(chdir(mkdtemp(top.data())), 0);
    for (int level = 0; level < depth; ++level) {
      ASSERT_EQ(mkdir(folder.c_str(), S_IRWXU) | chdir(folder.c_str()), 0);
    }
    const Pages pages(2);
    const Descriptor file(open("file", O_CREAT | O_RDONLY | O_CLOEXEC, S_IRUSR));
    replace(pages.at(0), PROT_READ, MAP_SHARED, file.get());
    const auto areas = host::examine_memory(range_of(pages.all()), false);
    unlink("file");
    for (int level = 0; level < depth; ++level) EXPECT_EQ(chdir("..") | rmdir(folder.c_str()), 0);
    rmdir(top.c_str());
    ASSERT_EQ(areas.value().size(), 2U);
    EXPECT_EQ(areas->back().range, range_of(pages.at(1)));
  });
}

TEST_P(ExamineMemory, WorksAfterTheMainThreadHasExited) {
  SKIP_UNDER_QEMU("does not show the main thread's state");
  run([] {
    std::thread([] {
      for (std::string state; state != "Z"; sched_yield()) {
        std::ifstream("/proc/self/stat") >> state >> state >> state;
      }
      const Pages pages(1);
      EXPECT_EQ(host::examine_memory(range_of(pages.all()), true).value().size(), 1U);
      EXPECT_TRUE(host::check_cross_memory_calls());
      exit_with_verdict();
    }).detach();
    syscall(SYS_exit, 0);
  });
}

TEST_P(ExamineMemory, DescribesTheChildAfterAFork) {
  const Pages pages(1);
  ASSERT_EQ(refusal(range_of(pages.all()), true), 0);
  run([&] {
    munmap(pages.all().data(), page);
    EXPECT_EQ(refusal(range_of(pages.all()), true), EFAULT);
  });
}

TEST(ExamineMemoryInTrouble, GivesAnErrnoWhenDescriptorsHaveRunOut) {
  const Pages pages(1);
  const int code = [&] {
    const NoDescriptors none;
    return refusal(range_of(pages.all()), true);
  }();
  EXPECT_EQ(code, EMFILE);
}

TEST(ExamineMemoryInTrouble, StillFindsHolesWithoutProc) {
  NEEDS_SECCOMP();
  in_child([] {
    const Pages pages(2);
    munmap(pages.at(1).data(), page);
    filter_call(SYS_openat, SECCOMP_RET_ERRNO | ENOENT);
    EXPECT_TRUE(host::examine_memory(range_of(pages.at(0)), true).value().empty());
    EXPECT_EQ(refusal(range_of(pages.all()), true), EFAULT);
  });
}

TEST(CrossMemory, IsAllowedUnderAFilterOfOtherCalls) {
  NEEDS_SECCOMP();
  in_child([] {
    filter_call(SYS_acct, SECCOMP_RET_KILL_PROCESS);
    EXPECT_TRUE(host::check_cross_memory_calls());
  });
}

TEST(CrossMemory, IsRefusedUnderAnyVerdictWithNoSignalAndNoChildLeft) {
  NEEDS_SECCOMP();
  for (const long call : {SYS_process_vm_readv, SYS_process_vm_writev}) {
    for (const uint32_t verdict : {SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_TRAP,
                                   SECCOMP_RET_KILL_THREAD, SECCOMP_RET_KILL_PROCESS}) {
      in_child([&] {
        std::signal(SIGCHLD, [](int) { _exit(2); });
        std::signal(SIGSYS, [](int) { _exit(0); });
        filter_call(call, verdict);
        const auto allowed = host::check_cross_memory_calls();
        ASSERT_FALSE(allowed);
        EXPECT_EQ(allowed.error().code, EPERM);
        EXPECT_EQ(waitpid(-1, nullptr, WNOHANG | __WALL), -1);
      });
    }
  }
}

}  // namespace
}  // namespace farwire::test
