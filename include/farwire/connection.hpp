#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "farwire/arithmetic.hpp"
#include "farwire/error.hpp"
#include "farwire/memory.hpp"
#include "farwire/message.hpp"
#include "farwire/options.hpp"

namespace farwire {
namespace detail {

class Backlog;
class Handlers;
class Link;
struct Endpoint;

// These take their element type from the remote pointer, so vectors and arrays convert.
template <class T>
using Source = std::span<const std::type_identity_t<T>>;
template <class T>
using Sink = std::span<std::type_identity_t<T>>;

}  // namespace detail

inline namespace v1 {

inline constexpr size_t max_private_data = 32;

// A one-sided operation that has been started. Its buffers are in use until it is complete.
class FARWIRE_API [[nodiscard]] Handle {
 public:
  Handle() noexcept = default;
  Handle(std::shared_ptr<detail::Link> link, uint64_t ticket) noexcept;
  Handle(Handle&& other) noexcept = default;
  Handle& operator=(Handle&& other) noexcept;
  // Waits, and keeps quiet about a failure, which the connection's next call reports.
  ~Handle();

  // Local completion: a put's source may be changed, and what was fetched is there.
  bool test();
  void wait(Timeout timeout = forever);

 private:
  std::shared_ptr<detail::Link> link_;
  uint64_t ticket_ = 0;
};

// A call whose reply is yet to be taken. Destroying it discards the reply.
class FARWIRE_API [[nodiscard]] Call {
 public:
  Call() noexcept = default;
  Call(std::shared_ptr<detail::Link> link, uint32_t tag) noexcept;
  Call(Call&& other) noexcept = default;
  Call& operator=(Call&& other) noexcept;
  ~Call();

  // Whether wait() would return or throw at once.
  bool test();
  Message wait(Timeout timeout = forever);

 private:
  std::shared_ptr<detail::Link> link_;
  uint32_t tag_ = 0;
};

// What a handler is given.
class FARWIRE_API ActiveMessage {
 public:
  ActiveMessage(const ActiveMessage&) = delete;
  ActiveMessage& operator=(const ActiveMessage&) = delete;

  Message& message() { return message_; }
  // The sender's rank in a group, and 0 otherwise.
  int source() const;
  // At most once. Without it a call gets an empty reply. The reply to a post() is discarded.
  void reply(Bytes data);

 private:
  friend class detail::Handlers;
  ActiveMessage(detail::Link& link, uint32_t tag, Message&& message)
      : link_(link), tag_(tag), message_(std::move(message)) {}

  detail::Link& link_;
  uint32_t tag_;
  bool has_replied_ = false;
  Message message_;
};

using HandlerId = uint16_t;
using Handler = std::function<void(ActiveMessage&)>;

// One dimension of a strided transfer: `count` repeats, so many elements apart on each side.
struct Stride {
  size_t count = 1;
  size_t local = 0;
  size_t remote = 0;
};

// The shape of a strided transfer: runs of `run` contiguous elements, repeated in each dimension.
struct Shape {
  static constexpr size_t max_dimensions = 8;

  // The innermost dimension comes first.
  FARWIRE_API Shape(size_t run_length, std::span<const Stride> dimensions);
  Shape(size_t run_length, std::initializer_list<Stride> dimensions)
      : Shape(run_length, std::span(dimensions.begin(), dimensions.size())) {}

  size_t run;
  std::array<Stride, max_dimensions> strides;
};

// The parts of a vectored transfer. They may differ in type and in region.
struct PutPart {
  template <class T>
  PutPart(RemotePtr<T> to, detail::Source<T> from)
      : remote(to.place()), local(std::as_bytes(from)) {}
  // It keeps a temporary alive.
  template <class T, detail::Temporary Range>
  PutPart(RemotePtr<T> to, Range&& from) : remote(to.place()) {
    const auto kept = std::make_shared<const Range>(std::forward<Range>(from));
    local = std::as_bytes(detail::Source<T>(*kept));
    owned = kept;
  }
  detail::Place remote;
  std::span<const std::byte> local;
  std::shared_ptr<const void> owned;
};
struct GetPart {
  template <class T>
  GetPart(RemotePtr<T> from, detail::Sink<T> to)
      : remote(from.place()), local(std::as_writable_bytes(to)) {}
  detail::Place remote;
  std::span<std::byte> local;
};

// A reliable connection to one peer. Any number of threads may use it at once.
class FARWIRE_API Connection {
 public:
  Connection() noexcept;
  explicit Connection(std::unique_ptr<detail::Endpoint> endpoint) noexcept;
  Connection(Connection&& other) noexcept;
  Connection& operator=(Connection&& other) noexcept;
  // Closes, and keeps quiet about a failure.
  ~Connection();

  // Delivers all that was sent and put, then ends the connection in both directions.
  void close();
  bool is_open() const;
  Route route() const;
  // What the peer gave to connect() or listen().
  Message private_data() const;
  // For poll(2) and epoll. Readable while a message, a notification or an active message waits,
  // and once the connection has ended. Do not read or close it.
  int descriptor();

  // Opens a region to the peer, who needs the result to reach it.
  template <class T>
  RemotePtr<T> share(const Region<T>& region, Access access = Access::read_write) {
    return RemotePtr<T>(share_memory(region, access));
  }

  // One-sided operations. Local buffers may be any memory.

  // Returns when the source may be changed. flush() waits until the data is at the peer.
  template <class T>
  void put(RemotePtr<T> to, detail::Source<T> from) {
    put_bytes(to.place(), std::as_bytes(from));
  }
  template <class T>
  void put(RemotePtr<T> to, const std::type_identity_t<T>& value) {
    put_bytes(to.place(), std::as_bytes(std::span(&value, 1)));
  }
  template <class T>
  void get(RemotePtr<T> from, detail::Sink<T> to) {
    start_get(from, to).wait();
  }
  template <class T>
  T get(RemotePtr<T> from) {
    T value;
    get(from, std::span(&value, 1));
    return value;
  }

  // Atomics. Each returns what the word held before.
  uint64_t fetch_add(RemotePtr<uint64_t> word, uint64_t addend);
  uint64_t compare_swap(RemotePtr<uint64_t> word, uint64_t expected, uint64_t desired);
  template <Word T>
  T compare_swap(RemotePtr<T> word, std::type_identity_t<T> expected,
                 std::type_identity_t<T> desired) {
    return std::bit_cast<T>(compare_swap(word.template as<uint64_t>(),
                                         std::bit_cast<uint64_t>(expected),
                                         std::bit_cast<uint64_t>(desired)));
  }
  template <Word T>
  T fetch_op(RemotePtr<T> word, Op op, std::type_identity_t<T> operand) {
    return std::bit_cast<T>(update(word.place(), detail::Arithmetic{detail::type_of<T>, op},
                                   std::bit_cast<uint64_t>(operand)));
  }
  template <Word T>
  T swap(RemotePtr<T> word, std::type_identity_t<T> value) {
    return std::bit_cast<T>(update(word.place(), std::nullopt, std::bit_cast<uint64_t>(value)));
  }
  template <Word T>
  T fetch_add(RemotePtr<T> word, std::type_identity_t<T> operand) {
    return fetch_op(word, Op::sum, operand);
  }
  template <Word T>
  T fetch_min(RemotePtr<T> word, std::type_identity_t<T> operand) {
    return fetch_op(word, Op::min, operand);
  }
  template <Word T>
  T fetch_max(RemotePtr<T> word, std::type_identity_t<T> operand) {
    return fetch_op(word, Op::max, operand);
  }
  template <Word T>
  T fetch_and(RemotePtr<T> word, std::type_identity_t<T> operand) {
    return fetch_op(word, Op::bit_and, operand);
  }
  template <Word T>
  T fetch_or(RemotePtr<T> word, std::type_identity_t<T> operand) {
    return fetch_op(word, Op::bit_or, operand);
  }
  template <Word T>
  T fetch_xor(RemotePtr<T> word, std::type_identity_t<T> operand) {
    return fetch_op(word, Op::bit_xor, operand);
  }

  // Combines elements with the peer's, whose program need make no call. It completes as a put does.
  template <Number T>
  void accumulate(RemotePtr<T> to, detail::Source<T> from, Op op = Op::sum) {
    accumulate(to, from, Shape(from.size(), {}), op);
  }
  template <Number T>
  void accumulate(RemotePtr<T> to, const std::type_identity_t<T>& value, Op op = Op::sum) {
    accumulate(to, std::span(&value, 1), op);
  }
  template <Number T>
  void accumulate(RemotePtr<T> to, detail::Source<T> from, const Shape& shape, Op op = Op::sum) {
    accumulate_strided(PutPart(to, from), shape, {detail::type_of<T>, op});
  }

  // Waits until a number in one of this process's regions compares so with `value`, and returns it.
  template <Number T>
  T wait_until(const volatile T& word, Compare compare, std::type_identity_t<T> value,
               Timeout timeout = forever) {
    await({&word, detail::type_of<T>, compare, &value}, timeout);
    return value;
  }

  template <class T>
  void put(RemotePtr<T> to, detail::Source<T> from, const Shape& shape) {
    start_put(to, from, shape).wait();
  }
  template <class T>
  void get(RemotePtr<T> from, detail::Sink<T> to, const Shape& shape) {
    start_get(from, to, shape).wait();
  }
  void put(std::span<const PutPart> parts) { start_put(parts).wait(); }
  void get(std::span<const GetPart> parts) { start_get(parts).wait(); }

  // The same without waiting, unless the connection's queue is full.
  template <class T>
  Handle start_put(RemotePtr<T> to, detail::Source<T> from) {
    const PutPart part(to, from);
    return start_put({&part, 1});
  }
  template <class T>
  Handle start_get(RemotePtr<T> from, detail::Sink<T> to) {
    const GetPart part(from, to);
    return start_get({&part, 1});
  }
  template <class T>
  Handle start_put(RemotePtr<T> to, detail::Source<T> from, const Shape& shape) {
    return start_strided(PutPart(to, from), shape, sizeof(T));
  }
  template <class T>
  Handle start_get(RemotePtr<T> from, detail::Sink<T> to, const Shape& shape) {
    return start_strided(GetPart(from, to), shape, sizeof(T));
  }
  // A temporary would be gone too soon, so it is put before these return.
  template <class T, detail::Temporary Range>
  Handle start_put(RemotePtr<T> to, Range&& from) {
    put(to, detail::Source<T>(from));
    return {};
  }
  template <class T, detail::Temporary Range>
  Handle start_put(RemotePtr<T> to, Range&& from, const Shape& shape) {
    put(to, detail::Source<T>(from), shape);
    return {};
  }
  Handle start_put(std::span<const PutPart> parts);
  Handle start_get(std::span<const GetPart> parts);
  Handle start_fetch_add(RemotePtr<uint64_t> word, uint64_t addend, uint64_t& before);
  Handle start_compare_swap(RemotePtr<uint64_t> word, uint64_t expected, uint64_t desired,
                            uint64_t& before);

  // Earlier operations take effect at the peer before later ones.
  void fence();
  // Remote completion: all earlier operations have taken effect at the peer.
  void flush(Timeout timeout = forever);

  // Notifications. One arrives after the data of every put before it.

  void notify(uint32_t value, Timeout timeout = forever);
  template <class T>
  void put_notify(RemotePtr<T> to, detail::Source<T> from, uint32_t value) {
    put(to, from);
    notify(value);
  }
  uint32_t wait_notification(Timeout timeout = forever);
  std::optional<uint32_t> try_notification();

  // Messages, in order, of up to the peer's Options::max_message. A send waits while the peer has
  // too many that are unread.

  void send(Bytes data, Timeout timeout = forever);
  Message receive(Timeout timeout = forever);
  std::optional<Message> try_receive();

  // Active messages. Handlers run one at a time, in order of arrival.

  void on(HandlerId id, Handler handler);
  // Has the peer run a handler, and does not wait for that.
  void post(HandlerId id, Bytes data = {}, Timeout timeout = forever);
  // The same, and returns the handler's reply.
  Message call(HandlerId id, Bytes data = {}, Timeout timeout = forever);
  Call start_call(HandlerId id, Bytes data = {});
  // Runs the handlers of what has arrived, waiting up to `timeout` for a first. Says how many.
  size_t poll(Timeout timeout = {});
  // From now on a thread of the library runs the handlers.
  void serve_in_background();

 private:
  detail::Endpoint& endpoint() const;
  detail::Place share_memory(const Memory& memory, Access access);
  void put_bytes(const detail::Place& to, std::span<const std::byte> from);
  Handle start_strided(const PutPart& whole, const Shape& shape, size_t element_size);
  Handle start_strided(const GetPart& whole, const Shape& shape, size_t element_size);
  void accumulate_strided(const PutPart& whole, const Shape& shape, detail::Arithmetic arithmetic);
  // With no arithmetic, the operand replaces the word.
  uint64_t update(const detail::Place& place, std::optional<detail::Arithmetic> arithmetic,
                  uint64_t operand);
  void await(const detail::Awaited& awaited, Timeout timeout);

  std::unique_ptr<detail::Endpoint> endpoint_;
};

// Takes connections in the background, and keeps up to 128 of them until they are accepted.
class FARWIRE_API Listener {
 public:
  Listener() noexcept = default;
  explicit Listener(std::shared_ptr<detail::Backlog> backlog) noexcept;
  Listener(Listener&& other) noexcept = default;
  Listener& operator=(Listener&& other) noexcept;
  ~Listener();

  Connection accept(Timeout timeout = forever);
  std::optional<Connection> try_accept();
  // Frees the port. An accept() in another thread throws Errc::closed.
  void close() noexcept;

  uint16_t port() const;
  // For poll(2) and epoll: readable while a connection waits. Do not read or close it.
  int descriptor() const;

 private:
  detail::Backlog& backlog() const;
  std::shared_ptr<detail::Backlog> backlog_;
};

// An address is "name:port", "192.0.2.1:port" or "[2001:db8::1]:port". A listener also takes
// ":port" for every address of the host, and port 0 for any free port.
[[nodiscard]] FARWIRE_API Listener listen(std::string_view address, const Options& options = {},
                                          Bytes private_data = {});
[[nodiscard]] FARWIRE_API Connection connect(std::string_view address, const Options& options = {},
                                             Bytes private_data = {});

}  // namespace v1
}  // namespace farwire
