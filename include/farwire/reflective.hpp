// docs/consistency.md says exactly what reflective memory promises.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "farwire/error.hpp"
#include "farwire/message.hpp"
#include "farwire/options.hpp"

namespace farwire {
namespace detail {
class Member;
}

inline namespace v1 {

// Who may take the lock when the members cannot all reach each other.
enum class Quorum {
  majority,   // Only a side with more than half of the listed members. Of two, that is both.
  each_side,  // Each side has a lock of its own until they meet, and their writes may collide.
};

// All but `id` and `options` must be the same for every member.
struct ReflectiveConfig {
  // Where each member listens, as "host:port". A member's id is its index. At most 64.
  std::vector<std::string> members;
  int id = 0;
  size_t size = 0;
  // How long a member may be silent before the others go on without it.
  Timeout patience = std::chrono::milliseconds(500);
  // How many bytes a writer may be ahead of the slowest member: a power of two, from 128 KiB.
  size_t backlog = size_t{1} << 20;
  Options options{};
  Quorum quorum = Quorum::majority;
};

struct Notification {
  int source = 0;
  uint32_t value = 0;
  // How many were dropped just before this one, because 4,096 were waiting.
  uint64_t dropped = 0;
};

struct ReflectiveEvent {
  enum class Kind {
    joined,     // `member` has entered members(),
    left,       // or left it.
    conflict,   // Two members wrote the same bytes unaware of each other, and `member` has lost.
    lock_lost,  // This member was replaced as the lock's holder.
  };

  Kind kind{};
  int member = 0;
  // Of a conflict: a range that holds all of those bytes.
  size_t offset = 0;
  size_t size = 0;
  // How many were dropped just before this one, because 4,096 were waiting.
  uint64_t dropped = 0;
};

// Holds the lock of a reflective memory.
class FARWIRE_API [[nodiscard]] ReflectiveLock {
 public:
  ReflectiveLock() noexcept = default;
  ReflectiveLock(ReflectiveLock&& other) noexcept = default;
  ReflectiveLock& operator=(ReflectiveLock&& other) noexcept;
  // Unlocks, waits at most Options::timeout for that, and keeps quiet about a failure.
  ~ReflectiveLock();

  // The member that was lost while it held the lock, if the last holder was. Its work may be
  // half done, though it is the same in every copy.
  std::optional<int> lost_holder() const { return lost_holder_; }
  // Returns once the writes under the lock stand, and are flushed. Throws Errc::peer_lost if this
  // member was replaced as the holder. After Errc::timed_out the lock is let go all the same.
  void unlock(Timeout timeout = forever);

 private:
  friend class ReflectiveMemory;
  std::shared_ptr<detail::Member> member_;
  std::optional<int> lost_holder_;
};

// A region of which every member holds a copy. Any number of threads may use it at once.
class FARWIRE_API ReflectiveMemory {
 public:
  // A longer write is made in pieces of this size.
  static constexpr size_t max_record = size_t{16} * 1024;

  // Joins, and returns with the writes of every member that it can reach. All else is zeros.
  explicit ReflectiveMemory(const ReflectiveConfig& config);
  ReflectiveMemory(ReflectiveMemory&& other) noexcept = default;
  ReflectiveMemory& operator=(ReflectiveMemory&& other) noexcept = default;
  // Flushes, then leaves. If it holds the lock, that happens when the lock is let go.
  ~ReflectiveMemory() = default;

  // This member's copy, for plain loads, and for plain stores that publish() follows.
  std::byte* data() const;
  size_t size() const;

  // Waits only while this member is a whole `backlog` ahead of another.
  void write(size_t offset, Bytes data, Timeout timeout = forever);
  // A buffer with text replaces a field of its size, with zeros after the text.
  template <size_t Count>
  void write(size_t offset, char (&text)[Count], Timeout timeout = forever) {
    std::string field(text, Bytes(text).size());
    field.resize(Count);
    write(offset, field, timeout);
  }
  // Writes what this copy now holds in a range of it, as in `publish(frame->position)`.
  void publish(Bytes range, Timeout timeout = forever);
  template <size_t Count>
  void publish(const char (&field)[Count], Timeout timeout = forever) {
    publish(std::span(field), timeout);
  }

  // Copies a range, in which no write of up to `max_record` bytes is half done. It never waits for
  // another member.
  void read(size_t offset, std::span<std::byte> to) const;
  template <Plain T>
  T read(size_t offset) const {
    T value;
    read(offset, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  // Tells every other member, or one. It arrives after this member's earlier writes.
  void notify(uint32_t value, Timeout timeout = forever);
  void notify(int member, uint32_t value, Timeout timeout = forever);
  Notification wait_notification(Timeout timeout = forever);
  std::optional<Notification> try_notification();
  // For poll(2) and epoll: readable while a notification waits. Do not read or close it.
  int descriptor();

  // Returns when the copies of all present members have this member's earlier writes.
  void flush(Timeout timeout = forever);
  ReflectiveLock lock(Timeout timeout = forever);

  int id() const;
  // The members that are present, this one included. One that was lost is listed while another
  // still reaches it, and until the survivors agree on what it wrote.
  std::vector<int> members() const;
  // Returns members() once it has at least `count`.
  std::vector<int> wait_for_members(size_t count, Timeout timeout = forever);
  // How often this member was cut off from all the others, and has met one of them again.
  uint64_t rejoins() const;

  ReflectiveEvent wait_event(Timeout timeout = forever);
  std::optional<ReflectiveEvent> try_event();
  // For poll(2) and epoll: readable while an event waits. Do not read or close it.
  int event_descriptor();

 private:
  detail::Member& member() const;
  std::shared_ptr<detail::Member> member_;
};

}  // namespace v1
}  // namespace farwire
