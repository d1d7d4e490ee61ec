// Connections that carry nothing of farwire's own, for protocols that others have defined.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "farwire/error.hpp"
#include "farwire/message.hpp"
#include "farwire/options.hpp"

namespace farwire {
namespace detail {

class RawBacklog;
class RawGrant;
class RawLink;

}  // namespace detail

inline namespace v1 {

// A place in a peer's memory, as its protocol names it.
struct RawPlace {
  uint64_t address = 0;
  uint32_t key = 0;

  RawPlace operator+(uint64_t offset) const { return {address + offset, key}; }
  bool operator==(const RawPlace&) const = default;
};

// What the peer may do with registered memory.
enum class RawAccess {
  none,
  read,
  write,
  read_write,
  windows,  // Only what RawConnection::open_window() allows.
};

// A registration or a window. Its key is valid on one connection alone.
class FARWIRE_API RawMemory {
 public:
  RawMemory() noexcept = default;
  explicit RawMemory(std::shared_ptr<detail::RawGrant> grant) noexcept;
  RawMemory(RawMemory&& other) noexcept = default;
  RawMemory& operator=(RawMemory&& other) noexcept;
  // Once it returns, the key is worthless.
  ~RawMemory();

  // Of its first byte, for the peer.
  RawPlace place() const;

 private:
  std::shared_ptr<detail::RawGrant> grant_;
};

// An operation has succeeded, and its buffer is the program's again.
struct RawCompletion {
  enum class Kind { receive, send, write, read };

  Kind kind;
  uint64_t tag;
  size_t size;
  std::optional<uint32_t> invalidated_key;  // By the message that was received.
};

// A peer that wants to connect. Destroying it refuses the peer.
class FARWIRE_API RawRequest {
 public:
  explicit RawRequest(std::shared_ptr<detail::RawLink> link) noexcept;
  RawRequest(RawRequest&& other) noexcept = default;
  RawRequest& operator=(RawRequest&& other) noexcept;
  ~RawRequest();

  Route route() const;
  // InfiniBand and RoCE add zeros to it.
  Message private_data() const;
  // With up to 148 bytes, which the peer finds in its private_data() after establish() has thrown.
  void refuse(Bytes private_data);

 private:
  friend class RawConnection;
  std::shared_ptr<detail::RawLink> link_;
};

// A reliable connection, with its memory. They belong to one thread at a time.
class FARWIRE_API RawConnection {
 public:
  // Both prepare a connection on which up to `receives` receives can be posted at once.
  // `source` is the address and port to call from, if that matters.
  RawConnection(std::string_view address, size_t receives, const Options& options = {},
                std::string_view source = {});
  RawConnection(RawRequest request, size_t receives);
  RawConnection(RawConnection&& other) noexcept = default;
  RawConnection& operator=(RawConnection&& other) noexcept;
  ~RawConnection();

  // Connects, with up to 56 bytes, or accepts, with up to 196. Post the first receives before.
  void establish(Bytes private_data = {});
  // At once: what has not completed is dropped, and its buffers are free.
  void close() noexcept;
  Route route() const;
  Message private_data() const;

  // Every buffer of an operation must lie in one registration.
  [[nodiscard]] RawMemory register_memory(std::span<std::byte> memory,
                                          RawAccess access = RawAccess::none);
  // Opens part of a registration with RawAccess::windows, under a key that the peer can invalidate.
  // It waits for the operations before it.
  [[nodiscard]] RawMemory open_window(std::span<std::byte> memory, RawAccess access);
  bool has_windows() const;
  bool can_invalidate() const;

  // None of these waits. Sends, Writes and Reads start in order, and any number may be posted.
  void post_receive(std::span<std::byte> to, uint64_t tag);
  void post_send(std::span<const std::byte> from, uint64_t tag,
                 std::optional<uint32_t> key_to_invalidate = {});
  void post_write(RawPlace to, std::span<const std::byte> from, uint64_t tag);
  void post_read(RawPlace from, std::span<std::byte> to, uint64_t tag);

  // After the end these give what had succeeded, and then throw.
  RawCompletion wait_completion(Timeout timeout = forever);
  std::optional<RawCompletion> try_completion();
  // For poll(2) and epoll. Once try_completion() has found nothing, it becomes readable when there
  // may be something. Do not read or close it.
  int descriptor();

 private:
  std::shared_ptr<detail::RawLink> link_;
};

// Keeps up to 128 requests until they are taken, and refuses the rest. Any thread may use it.
class FARWIRE_API RawListener {
 public:
  // The address is as for listen().
  explicit RawListener(std::string_view address, const Options& options = {});
  RawListener(RawListener&& other) noexcept = default;
  RawListener& operator=(RawListener&& other) noexcept;
  ~RawListener();

  RawRequest wait_request(Timeout timeout = forever);
  std::optional<RawRequest> try_request();
  // Frees the port. A wait_request() in another thread throws Errc::closed.
  void close() noexcept;

  uint16_t port() const;
  // For poll(2) and epoll: readable while a request waits. Do not read or close it.
  int descriptor() const;

 private:
  std::shared_ptr<detail::RawBacklog> backlog_;
};

}  // namespace v1
}  // namespace farwire
