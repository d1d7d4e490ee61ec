#pragma once

#include <memory>
#include <unordered_map>

#include "core/device/device.hpp"
#include "transport/iwarp/endpoint.hpp"
#include "worker/poll_policy.hpp"

namespace farwire::iwarp {

// How far a process that is ending has got with its last bytes.
struct ExitFlush {
  Input input;
  size_t least_left = SIZE_MAX;
  Instant deadline = never;
};

// Carries RC QPs over the TCP connections that the connection manager makes, and finds which of
// those are ready.
class IwarpTransport final : public core::Transport, Source, Watcher {
 public:
  static core::Capabilities capabilities(const Settings& settings);

  // A listener's connection can turn out to be for any device. So one transport serves them all, on
  // the worker of the first, which is `device`.
  explicit IwarpTransport(core::Device& device);

  core::Device& device() const { return device_; }
  Duration timeout() const { return device_.settings().iwarp_timeout; }

  // The rest needs the worker's lock.
  Result<> open() REQUIRES(worker_lock);
  // Once the device has joined one.
  void follow_fabric();
  // False while peers are still taking the last bytes of Sends and Writes that have completed. Once
  // the process has gone, the first byte from a peer would make the kernel reset the connection and
  // drop those. It is safe in a signal handler.
  bool can_leave(ExitFlush& flush);
  // Takes over a connection whose peer has greeted.
  Result<std::shared_ptr<Stream>> adopt(TcpSocket socket, const Agreement& agreement)
      REQUIRES(worker_lock);

  // Lets the device's observer see the bytes of a connection.
  void show(const host::SocketAddress& local, const host::SocketAddress& remote,
            std::span<const std::byte> bytes, bool is_outgoing) const {
    if (core::Observer* observer = device_.observer()) [[unlikely]] {
      observer->on_stream({is_outgoing ? local : remote, is_outgoing ? remote : local, is_outgoing},
                          bytes);
    }
  }

  // For streams and endpoints.
  Outbox& outbox() { return *outbox_; }
  Inbox::Spares& spare_buffers() { return spare_buffers_; }
  // Follows the stream's interest.
  Result<> watch(Stream& stream);
  void forget(Stream& stream);
  void note_sent() REQUIRES(worker_lock);
  void note_one_sided();

 private:
  struct Entry {
    Stream* stream;
    uint32_t watched = 0;  // What epoll has.
  };

  bool reaches(const core::Destination& /*destination*/) const override { return true; }
  Result<std::unique_ptr<core::Connection>> connect(core::QueuePair& qp,
                                                    const core::Destination& destination) override;

  bool poll() override REQUIRES(worker_lock);
  // A completion promises the sender nothing about placement.
  void drain() override REQUIRES(worker_lock) {}
  void announce(Attention attention) override REQUIRES(worker_lock);
  void on_readable() override REQUIRES(worker_lock);

  Result<> set_watched(Stream& stream, uint32_t events);
  bool serve_ready() REQUIRES(worker_lock);
  void consider_as_favourite(Stream& stream);
  void drop_favourite();
  void choose_waking() REQUIRES(worker_lock);

  core::Device& device_;
  Descriptor ready_;  // An epoll of the streams, which the worker's thread watches as one.
  std::unordered_map<uint32_t, Entry> streams_;  // By number.
  std::unique_ptr<Outbox> outbox_;
  Inbox::Spares spare_buffers_;

  SocketPolling polling_;
  bool wakes_ = true;
  // While the program polls and one stream has all the traffic, that one is read directly. It
  // leaves the epoll, which would add a system call and its bookkeeping to every message.
  Stream* favourite_ = nullptr;
  const Stream* candidate_ = nullptr;
  uint32_t streak_ = 0;
  uint32_t polls_ = 0;
};

}  // namespace farwire::iwarp
