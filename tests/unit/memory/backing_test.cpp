// Which of the program's own shared memory peers may map.
#include "memory/backing.hpp"

#include <fcntl.h>
#include <sys/shm.h>
#include <unistd.h>

#include <list>
#include <string>

#include "support.hpp"

namespace farwire::test {
namespace {

using memory::Condition;

Descriptor make_memfd(size_t size, int seals = F_SEAL_SHRINK) {
  Descriptor file(memfd_create("the program's", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  EXPECT_EQ(ftruncate(file.get(), static_cast<off_t>(size)), 0);
  EXPECT_EQ(fcntl(file.get(), F_ADD_SEALS, seals), 0);
  return file;
}

bool is_open(int fd) { return fcntl(fd, F_GETFD) >= 0; }

class Registered {
 public:
  explicit Registered(Bytes bytes, uint32_t access = 0)
      : record_{.access = access, .address = range_of(bytes).begin, .length = bytes.size()},
        backing_(keys(), record_, host::examine_memory(range_of(bytes), false).value()) {}

  const std::optional<memory::SharedRange>& shared() const { return backing_.shared(); }
  Condition condition() const { return record_.condition; }

 private:
  static memory::KeyTable& keys() {
    static memory::KeyTable table(SharedMemory::create("keys", memory::KeyView::table_size).value(),
                                  1);
    return table;
  }

  memory::RegionRecord record_;
  memory::Backing backing_;
};

class Memfd : public testing::Test {
 protected:
  void SetUp() override { map(make_memfd(6 * page)); }
  void map(Descriptor file) {
    file_ = std::move(file);
    replace(pages_.all(), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(),
            static_cast<off_t>(2 * page));
  }

  Descriptor file_;
  const Pages pages_{4};
};

TEST_F(Memfd, IsSharedByADescriptorThatOutlastsThePrograms) {
  const Bytes bytes = pages_.at(1, 2).subspan(1, page);
  const Registered region(bytes);
  file_ = {};
  EXPECT_EQ(region.condition(), Condition::intact);
  EXPECT_EQ(region.shared().value().offset, 3 * page);
  EXPECT_TRUE(region.shared().value().writable);
  peer_fill({.window = region.shared()}, bytes, 1);
  EXPECT_TRUE(holds_only(bytes, 1));
}

TEST_F(Memfd, HasOneDescriptorUntilItsLastRegionGoes) {
  std::list<Registered> regions;
  const int fd = regions.emplace_back(pages_.at(0)).shared().value().fd;
  EXPECT_EQ(regions.emplace_back(pages_.at(1)).shared().value().fd, fd);
  EXPECT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
  regions.pop_front();
  EXPECT_TRUE(is_open(fd));
  regions.pop_front();
  EXPECT_FALSE(is_open(fd));
}

TEST_F(Memfd, IsFragileWithoutItsSeal) {
  map(make_memfd(6 * page, F_SEAL_GROW));
  const Registered region(pages_.all());
  EXPECT_FALSE(region.shared());
  EXPECT_EQ(region.condition(), Condition::fragile);
}

TEST_F(Memfd, IsFragileWhereTheRegionGoesPastItsEnd) {
  map(make_memfd(3 * page + 1));
  EXPECT_TRUE(Registered(pages_.at(0, 2)).shared());
  const Registered longer(pages_.at(0, 3));
  EXPECT_FALSE(longer.shared());
  EXPECT_EQ(longer.condition(), Condition::fragile);
}

TEST_F(Memfd, IsNotSharedOnceTheProgramHasClosedIt) {
  file_ = {};
  EXPECT_FALSE(Registered(pages_.all()).shared());
}

TEST_F(Memfd, IsSharedOnlyForReadingThroughAReadOnlyDescriptor) {
  const std::string path = "/proc/self/fd/" + std::to_string(file_.get());
  file_ = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  EXPECT_FALSE(Registered(pages_.all()).shared().value().writable);
  EXPECT_FALSE(Registered(pages_.all(), IBV_ACCESS_LOCAL_WRITE).shared());
}

TEST_F(Memfd, KeepsTheProgramsRecordLock) {
  flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  ASSERT_EQ(fcntl(file_.get(), F_SETLK, &lock), 0);
  ASSERT_TRUE(Registered(pages_.all()).shared());
  ASSERT_EQ(fcntl(file_.get(), F_OFD_GETLK, &lock), 0);
  EXPECT_EQ(lock.l_type, F_WRLCK);
}

TEST_F(Memfd, IsOneOfABoundedNumber) {
  constexpr size_t most = memory::SharedFiles::max_files;
  const Pages pages(most + 1);
  std::list<Registered> regions;
  for (size_t index = 0; index <= most; ++index) {
    const Descriptor file = make_memfd(page);
    replace(pages.at(index), PROT_READ | PROT_WRITE, MAP_SHARED, file.get());
    EXPECT_EQ(regions.emplace_back(pages.at(index)).shared().has_value(), index < most);
  }
}

TEST(Segment, IsSharedByItsId) {
  const int id = shmget(IPC_PRIVATE, 4 * page, 0600);
  const Bytes bytes{static_cast<uint8_t*>(shmat(id, nullptr, 0)), 4 * page};
  ASSERT_EQ(shmctl(id, IPC_RMID, nullptr), 0);
  {
    const Registered region(bytes.subspan(page + 1, page));
    EXPECT_EQ(region.shared().value().segment.value().id, id);
    EXPECT_EQ(region.shared().value().offset, page);
  }
  shmdt(bytes.data());
}

}  // namespace
}  // namespace farwire::test
