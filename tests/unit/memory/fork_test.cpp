#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <optional>

#include "support.hpp"
#include "util/time.hpp"

namespace farwire::test {
namespace {

enum class Descriptors { plenty, none };

class Fork : public testing::TestWithParam<Descriptors> {
 protected:
  void SetUp() override {
    NEEDS_MOVING();
    fill(pages_.all(), 1);
    lease_ = sharing_.acquire(pages_.all());
    ASSERT_TRUE(lease_.window);
  }

  // Forks with the three handlers. `first_in_child` stands for a handler that runs before ours.
  pid_t fork_with_handlers(void (*first_in_child)() = [] {}) {
    std::fflush(nullptr);
    std::optional<NoDescriptors> none;
    if (GetParam() == Descriptors::none) none.emplace();
    sharing_->before_fork();
    const pid_t child = fork();
    if (child == 0) {
      first_in_child();
      sharing_->after_fork_in_child();
      Descriptor::close_all_after_fork();
    } else {
      sharing_->after_fork_in_parent();
    }
    return child;
  }

  void expect_region_to_work() {
    peer_fill(lease_, pages_.at(0), 9);
    EXPECT_TRUE(holds_only(pages_.at(0), 9));
  }

  const Sharing sharing_;
  const Pages pages_{64};
  Lease lease_{};
};
INSTANTIATE_TEST_SUITE_P(WithAndWithout, Fork,
                         testing::Values(Descriptors::plenty, Descriptors::none));

TEST_P(Fork, ReturnsOnceEvenASlowChildHasItsOwnCopy) {
  for (const uint8_t value : {1, 2}) {
    const pid_t child = fork_with_handlers([] { std::this_thread::sleep_for(30ms); });
    if (child == 0) {
      EXPECT_EQ(shared_pages(pages_.all()), 0U);
      EXPECT_TRUE(holds_only(pages_.all(), value));
      fill(pages_.all(), 7);
      exit_with_verdict();
    }
    fill(pages_.all(), value + 1);
    EXPECT_EQ(wait_for(child), 0);
    EXPECT_TRUE(holds_only(pages_.all(), value + 1));
  }
  expect_region_to_work();
}

TEST_P(Fork, ReturnsWhileTheChildLivesOn) {
  const pid_t child = fork_with_handlers();
  if (child == 0) {
    std::this_thread::sleep_for(30s);
    _exit(0);
  }
  kill(child, SIGKILL);
  EXPECT_TRUE(WIFSIGNALED(wait_for(child)));
}

TEST_P(Fork, ReturnsIfTheChildIsKilledFirst) {
  const pid_t child = fork_with_handlers([] { raise(SIGKILL); });
  EXPECT_TRUE(WIFSIGNALED(wait_for(child)));
  expect_region_to_work();
}

TEST_P(Fork, ReturnsWithItsErrnoIfItFails) {
  {
    std::optional<NoDescriptors> none;
    if (GetParam() == Descriptors::none) none.emplace();
    sharing_->before_fork();
    errno = EAGAIN;
    sharing_->after_fork_in_parent();
  }
  EXPECT_EQ(errno, EAGAIN);
  expect_region_to_work();
}

TEST_P(Fork, GivesTheChildNoPageThatItShouldLack) {
  replace(pages_.at(1), PROT_READ | PROT_WRITE);
  madvise(pages_.at(2).data(), page, MADV_DONTFORK);
  const pid_t child = fork_with_handlers();
  if (child == 0) {
    EXPECT_FALSE(host::is_mapped(range_of(pages_.at(2))));
    EXPECT_TRUE(holds_only(pages_.at(1), 0));
    EXPECT_TRUE(holds_only(pages_.at(3, 61), 1));
    exit_with_verdict();
  }
  sharing_.release(lease_);
  EXPECT_EQ(wait_for(child), 0);
}

}  // namespace
}  // namespace farwire::test
