#pragma once

#include <memory>

#include "cm/connector.hpp"
#include "cm/iwarp/greeting_reader.hpp"
#include "transport/iwarp/iwarp_transport.hpp"
#include "util/backoff.hpp"

namespace farwire::cm {

// What the peer of a stream has offered, in rdma_cm's terms.
Terms terms_of(const iwarp::Stream& stream, std::span<const std::byte> private_data);

// The iWARP connection of an id. The active side connects and greets, and from the peer's greeting
// on each side has a stream.
class IwarpSession final : public Session, iwarp::Stream::Observer, Watcher, Task {
 public:
  // The active side. Every failure becomes an event.
  IwarpSession(iwarp::IwarpTransport& transport, iwarp::TcpSocket socket, const Path& path,
               const Terms& ours, Session::Observer& observer);
  // The passive side.
  IwarpSession(iwarp::IwarpTransport& transport, std::shared_ptr<iwarp::Stream> stream,
               wire::MpaGreeting request);
  ~IwarpSession() override;

  void observe(Session::Observer& observer) override { observer_ = &observer; }
  ibv_mtu path_mtu() const override { return path_.mtu; }
  Result<> can_accept(size_t private_size) const override;
  bool can_disconnect() const override { return stage_ == Stage::established; }
  void accept(const Terms& ours) override REQUIRES(worker_lock);
  Result<> reject(std::span<const std::byte> private_data) override;
  Result<> confirm() override REQUIRES(worker_lock);
  Result<> assume_confirmed() override;
  void disconnect() override { stream_->close(); }

 private:
  enum class Stage : uint8_t {
    held,        // By a fault of the fabric.
    redialling,  // Nobody was listening a moment ago.
    dialling,
    request_sent,
    reply_received,
    request_received,
    established,  // It stays so after the stream has closed.
    failed,
  };

  void on_readable() override REQUIRES(worker_lock);
  void run(Instant now) override REQUIRES(worker_lock);
  void on_closed() override REQUIRES(worker_lock);

  bool is_held_by_fabric() REQUIRES(worker_lock);
  void dial() REQUIRES(worker_lock);
  void on_dialled(int error) REQUIRES(worker_lock);
  void on_reply(const wire::MpaGreeting& reply) REQUIRES(worker_lock);
  void hang_up() REQUIRES(worker_lock);
  void give_up(const SystemError& error) REQUIRES(worker_lock);
  void end(rdma_cm_event_type type, int code, std::span<const std::byte> private_data = {})
      REQUIRES(worker_lock);

  iwarp::IwarpTransport& transport_;
  Session::Observer* observer_ = nullptr;
  Stage stage_;
  wire::MpaGreeting request_;
  std::shared_ptr<iwarp::Stream> stream_;

  // The active side's.
  Path path_{};
  iwarp::Depths depths_{};
  iwarp::TcpSocket socket_;
  GreetingReader reader_{wire::MpaGreeting::Kind::reply};
  Backoff no_listener_;
  Instant deadline_ = never;
  Instant held_since_ = never;
};

}  // namespace farwire::cm
