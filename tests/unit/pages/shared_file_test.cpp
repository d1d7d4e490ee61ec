// Memory that is a shared mapping already.
#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "memory/shared_files.hpp"
#include "support.hpp"

namespace farwire::test {
namespace {

class SharedFile : public testing::Test {
 protected:
  void SetUp() override {
    replace(pages_.all(), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(),
            static_cast<off_t>(2 * page));
  }

  const Sharing sharing_{Policy::when_safe};
  Descriptor file_ = create_memory_file("the program's", 6 * page).value();
  const Pages pages_{4};
};

bool is_open(int fd) { return fcntl(fd, F_GETFD) >= 0; }

TEST_F(SharedFile, GetsAWindowWithNoMovingThatOutlastsTheProgramsDescriptor) {
  const IdleThread other;
  const Bytes region = pages_.at(1, 2).subspan(1, page);
  const Lease lease = sharing_.acquire(region);
  file_ = {};
  EXPECT_EQ(lease.window.value().offset, 3 * page);
  EXPECT_TRUE(lease.window.value().writable);
  peer_fill(lease, region, 1);
  EXPECT_TRUE(holds_only(region, 1));
  EXPECT_EQ(sharing_.pages_in_arena(), 0U);
}

TEST_F(SharedFile, HasOneDescriptorUntilItsLastRegionGoes) {
  const Lease first = sharing_.acquire(pages_.at(0));
  const Lease second = sharing_.acquire(pages_.at(1));
  const int fd = first.window.value().fd;
  EXPECT_EQ(second.window.value().fd, fd);
  EXPECT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
  sharing_.release(first);
  EXPECT_TRUE(is_open(fd));
  sharing_.release(second);
  EXPECT_FALSE(is_open(fd));
}

TEST_F(SharedFile, GetsNoWindowOnceTheProgramHasClosedIt) {
  file_ = {};
  EXPECT_FALSE(sharing_.offers_window(pages_.all()));
}

TEST_F(SharedFile, HasAReadOnlyWindowThroughAReadOnlyDescriptor) {
  const std::string path = "/proc/self/fd/" + std::to_string(file_.get());
  file_ = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  EXPECT_FALSE(sharing_.acquire(pages_.all()).window.value().writable);
}

TEST_F(SharedFile, HasAWindowThatEndsWithTheFile) {
  ASSERT_EQ(ftruncate(file_.get(), static_cast<off_t>(3 * page + 1)), 0);
  EXPECT_EQ(sharing_.acquire(pages_.all()).window.value().range, range_of(pages_.at(0, 2)));
}

TEST_F(SharedFile, KeepsTheProgramsRecordLock) {
  flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  ASSERT_EQ(fcntl(file_.get(), F_SETLK, &lock), 0);
  ASSERT_TRUE(sharing_.offers_window(pages_.all()));
  ASSERT_EQ(fcntl(file_.get(), F_OFD_GETLK, &lock), 0);
  EXPECT_EQ(lock.l_type, F_WRLCK);
}

TEST_F(SharedFile, IsOneOfABoundedNumber) {
  constexpr size_t most = shm::SharedFiles::max_files;
  const Pages pages(most + 1);
  for (size_t index = 0; index <= most; ++index) {
    const Descriptor file = create_memory_file("one of many", page).value();
    replace(pages.at(index), PROT_READ | PROT_WRITE, MAP_SHARED, file.get());
    EXPECT_EQ(sharing_.acquire(pages.at(index)).window.has_value(), index < most);
  }
}

}  // namespace
}  // namespace farwire::test
