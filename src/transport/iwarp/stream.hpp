#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fabric/plan.hpp"
#include "transport/iwarp/delayed_input.hpp"
#include "transport/iwarp/handshake.hpp"
#include "transport/iwarp/outbox.hpp"
#include "transport/iwarp/tcp_socket.hpp"
#include "worker/worker.hpp"

namespace farwire::iwarp {

class Endpoint;
class IwarpTransport;

// What becomes of arrivals while a process waits to end. Two that both wait need to discard them.
enum class Input : uint8_t { kept, discarded };

// A TCP connection from the peer's greeting to its close. The connection manager starts it, a QP's
// endpoint moves data through it, and either may close it. It outlives both for as long as its
// last bytes need. Calls come with the worker's lock held.
class Stream final : public std::enable_shared_from_this<Stream>, Task {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // Once, with no QP's lock held. The QP has been flushed.
    virtual void on_closed() REQUIRES(worker_lock) = 0;
  };

  Stream(IwarpTransport& transport, TcpSocket socket, const Agreement& agreement, uint32_t number);
  ~Stream() override;

  // What stands for the peer's QP number, which iWARP does not tell. A QP finds the stream by it.
  uint32_t number() const { return number_; }
  const Agreement& agreement() const { return agreement_; }
  const host::SocketAddress& peer() const { return peer_; }
  bool is_waiting() const { return state_ == State::waiting; }
  bool is_open() const { return state_ == State::open; }

  // By a fault of the fabric. TCP needs both directions, so nothing moves in either.
  bool is_cut() const { return gives_up_at_ != never; }

  // For the connection manager, which holds no QP's lock.
  void observe(Observer* observer) { observer_ = observer; }
  void start(std::span<const std::byte> greeting) REQUIRES(worker_lock);
  // In order: what was sent goes first, and then `last_bytes`.
  void close(std::span<const std::byte> last_bytes = {});
  void terminate(const wire::Terminate& message);

  // For the endpoint.
  bool can_attach() const { return endpoint_ == nullptr && !has_carried_qp_; }
  void attach(Endpoint* endpoint);
  // Empty, and set for this stream. It lasts until the next call on any stream.
  Outbox& outbox();
  // What the socket does not take is copied, and goes first when it can.
  void send(Outbox& outbox) REQUIRES(worker_lock);
  bool is_blocked() const { return !unsent_.empty() || is_cut(); }
  // Calls the endpoint back as soon as the socket takes more.
  void want_turn();
  // Returns how many bytes came. The end of the stream, or an error, closes it.
  size_t receive(std::span<std::byte> room);
  void set_reading(bool reading);

  // For the transport.
  // Sends what it can, for a process that is ending. Returns how many bytes would still be lost.
  size_t drain(Input input);
  void follow_fabric();
  int fd() const { return socket_.fd(); }
  // The events of epoll that it waits for.
  uint32_t interest() const;
  // Has the transport watch for those.
  void refresh();
  // Says whether there was anything to do.
  bool on_ready(uint32_t events) REQUIRES(worker_lock);

 private:
  enum class State : uint8_t {
    waiting,  // For the program to accept or to confirm.
    open,
    closing,  // Sends what is left, and drops what comes, until the peer closes too.
    closed,
  };

  struct FabricWay {
    fabric::End near;
    fabric::End far;
    Duration delay{};
    DelayedInput input{};
  };

  void run(Instant now) override REQUIRES(worker_lock);
  void show(std::span<const std::byte> bytes, bool is_outgoing) const;
  void send_unsent();
  TcpSocket::Count receive_late(std::span<std::byte> room);
  void serve_late_input(Instant now) REQUIRES(worker_lock);
  void on_send_error(int code);
  void check_liveness(Instant now);
  void check_closing(Instant now);
  size_t undelivered() const;
  void tell_observer() REQUIRES(worker_lock);
  void finish(int error);

  IwarpTransport& transport_;
  TcpSocket socket_;
  Agreement agreement_;
  uint32_t number_;
  host::SocketAddress local_;
  host::SocketAddress peer_;
  Observer* observer_ = nullptr;
  Endpoint* endpoint_ = nullptr;
  bool has_carried_qp_ = false;

  State state_ = State::waiting;
  bool reading_ = true;
  bool drops_input_ = false;  // The process is ending.
  bool wants_turn_ = false;
  bool is_reset_ = false;  // What is sent from then on is dropped.
  int timeouts_in_closing_ = 0;
  int error_ = 0;  // Why the connection was lost, or cannot send.
  std::vector<std::byte> unsent_;
  size_t unsent_offset_ = 0;
  size_t segment_size_;
  size_t sent_since_sizing_ = 0;
  Instant next_check_ = never;
  std::unique_ptr<FabricWay> way_;  // Null outside a fabric.
  Instant gives_up_at_ = never;     // While it is cut.
  std::shared_ptr<Stream> self_;    // While closing.
};

}  // namespace farwire::iwarp
