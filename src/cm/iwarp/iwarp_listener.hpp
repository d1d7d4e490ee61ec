#pragma once

#include <list>

#include "cm/connector.hpp"
#include "cm/iwarp/greeting_reader.hpp"
#include "transport/iwarp/iwarp_transport.hpp"

namespace farwire::cm {

// Accepts TCP connections, and tells the program of those that bring an MPA request in time.
class IwarpListener final : public Listener, Watcher, Task {
 public:
  IwarpListener(iwarp::IwarpTransport& transport, iwarp::TcpSocket socket, const PortUse& use,
                Observer& observer);
  ~IwarpListener() override;
  Result<> start() REQUIRES(worker_lock);

 private:
  struct Caller final : Watcher {
    Caller(IwarpListener& owner, iwarp::TcpSocket accepted);
    ~Caller() override { listener.worker_.unwatch(socket.fd()); }
    void on_readable() override REQUIRES(worker_lock) { listener.hear(*this); }

    IwarpListener& listener;
    iwarp::TcpSocket socket;
    host::SocketAddress address;
    Instant deadline;
    GreetingReader reader{wire::MpaGreeting::Kind::request};
    wire::MpaGreeting request{};
    std::list<Caller>::iterator place;
  };

  void on_readable() override REQUIRES(worker_lock);
  void run(Instant now) override REQUIRES(worker_lock);
  void hear(Caller& caller) REQUIRES(worker_lock);
  void drop_oldest(std::string_view cause);
  void pause() REQUIRES(worker_lock);
  void announce_requests() REQUIRES(worker_lock);
  void announce(Caller& caller) REQUIRES(worker_lock);

  iwarp::IwarpTransport& transport_;
  Worker& worker_;
  iwarp::TcpSocket socket_;
  rdma_port_space space_;
  Observer& observer_;
  // Each oldest first.
  std::list<Caller> greeting_;
  std::list<Caller> waiting_;  // For room in the backlog.
  Instant last_announced_{};
  Instant resumes_at_ = never;
  bool has_warned_of_pause_ = false;
};

}  // namespace farwire::cm
