#include "gateway/nfs/records.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <system_error>

namespace farwire::nfs {
namespace {

constexpr uint32_t last_fragment = uint32_t{1} << 31;

// 0 if the call would have had to wait.
size_t bytes_moved(ssize_t result) {
  if (result >= 0) return static_cast<size_t>(result);
  if (errno == EAGAIN || errno == EINTR) return 0;
  throw StreamEnded(std::generic_category().message(errno));
}

}  // namespace

std::optional<uint64_t> RecordStream::write() {
  if (outgoing_.empty()) return std::nullopt;
  const auto [record, tag] = outgoing_.front();
  const uint32_t mark = htobe32(last_fragment | static_cast<uint32_t>(record.size()));
  const size_t of_mark = std::min(written_, mark_size);
  const auto rest_of = [](ByteView bytes, size_t done) {
    return iovec{const_cast<std::byte*>(bytes.data()) + done, bytes.size() - done};
  };
  std::array pieces{rest_of(std::as_bytes(std::span(&mark, 1)), of_mark),
                    rest_of(record, written_ - of_mark)};
  const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
  const int more = outgoing_.size() > 1 ? MSG_MORE : 0;
  written_ += bytes_moved(sendmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL | more));
  if (written_ != mark_size + record.size()) return std::nullopt;
  written_ = 0;
  outgoing_.pop_front();
  return tag;
}

size_t RecordStream::receive(std::byte* to, size_t size, int flags) const {
  const ssize_t result = recv(socket_.get(), to, size, MSG_DONTWAIT | flags);
  if (result == 0) throw StreamEnded("it has closed the connection");
  return bytes_moved(result);
}

std::optional<size_t> RecordStream::read(std::span<std::byte> buffer) {
  // A server that sends fragments without end must not keep the caller for ever.
  for (int fragments = 0; fragments < 64; ++fragments) {
    if (mark_received_ < mark_size) {
      mark_received_ += receive(&mark_[mark_received_], mark_size - mark_received_, 0);
      if (mark_received_ < mark_size) return std::nullopt;
      const uint32_t mark = XdrReader(mark_).word();
      is_last_fragment_ = (mark & last_fragment) != 0;
      fragment_left_ = mark & ~last_fragment;
    }
    while (fragment_left_ != 0) {
      const bool has_room = received_ < buffer.size();
      const size_t size =
          has_room
              ? receive(&buffer[received_], std::min(fragment_left_, buffer.size() - received_), 0)
              : receive(buffer.data(), std::min(fragment_left_, buffer.size()), MSG_TRUNC);
      if (size == 0) return std::nullopt;
      received_ += size;
      fragment_left_ -= size;
    }
    mark_received_ = 0;
    if (is_last_fragment_) return std::exchange(received_, 0);
  }
  return std::nullopt;
}

}  // namespace farwire::nfs
