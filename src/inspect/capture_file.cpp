#include "inspect/capture_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "util/cancellation.hpp"
#include "util/log.hpp"
#include "wire/pcap.hpp"

namespace farwire::inspect {
namespace {

off_t size_of(const Descriptor& file) {
  struct stat status {};
  return fstat(file.get(), &status) == 0 ? status.st_size : 0;
}

// A write past that limit would raise SIGXFSZ in the program.
bool is_within_limit(const Descriptor& file, size_t more) {
  constexpr rlim_t room_for_other_writers = 1 << 20;
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
         size_of(file) + more + std::min(room_for_other_writers, limit.rlim_cur / 2) <=
             limit.rlim_cur;
}

}  // namespace

CaptureFile::CaptureFile(std::string path) : path_(std::move(path)) {
  const NoCancellation no_cancellation;
  file_ = Descriptor(
      open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600));
  if (!file_) {
    give_up(errno);
    return;
  }
  struct stat network {};
  if (stat("/proc/thread-self/ns/net", &network) == 0) {
    network_ = static_cast<uint32_t>(network.st_ino);
  }
  // The launcher has written it, if there was one.
  const wire::PcapHeader header;
  if (size_of(file_) == 0) append(std::as_bytes(std::span(&header, 1)));
}

void CaptureFile::give_up(int code) {
  warn("the capture stops, since '{}' cannot be written: {}", path_,
       std::generic_category().message(code));
  file_ = {};
}

void CaptureFile::append(std::span<const std::byte> record) {
  if (!file_) return;
  const NoCancellation no_cancellation;
  if (!is_within_limit(file_, record.size())) return give_up(EFBIG);
  const ssize_t written = write(file_.get(), record.data(), record.size());
  if (written == std::ssize(record)) return;
  if (written < 0) return give_up(errno);
  // Half a record would make the whole file look damaged.
  [[maybe_unused]] const int cut =
      ftruncate(file_.get(), lseek(file_.get(), 0, SEEK_CUR) - written);
  give_up(ENOSPC);
}

off_t CaptureFile::place_of(Sender kind, uint16_t number) const {
  return off_t{network_} << 18 | static_cast<off_t>(kind) << 16 | number;
}

// A mark is a shared lock on one byte, which holds nobody up and ends with its process.
void CaptureFile::mark(Sender kind, uint16_t number) {
  const struct flock mark { F_RDLCK, SEEK_SET, place_of(kind, number), 1 };
  if (file_ && marks_.insert(mark.l_start).second) fcntl(file_.get(), F_OFD_SETLK, &mark);
}

bool CaptureFile::is_marked(Sender kind, uint16_t number) const {
  struct flock probe {
    F_WRLCK, SEEK_SET, place_of(kind, number), 1
  };
  return marks_.contains(probe.l_start) ||
         (fcntl(file_.get(), F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK);
}

}  // namespace farwire::inspect
