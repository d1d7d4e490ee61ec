#include "member.hpp"

#include "worker/wait.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <stdexcept>

namespace farwire::roce::test {
namespace {

bool is_readable(int socket, int milliseconds) {
  pollfd readable{.fd = socket, .events = POLLIN};
  return poll(&readable, 1, milliseconds) == 1;
}

template <class T>
void put(int socket, const T& value) {
  send(socket, &value, sizeof value, MSG_NOSIGNAL);
}

template <class T>
T take(const Descriptor& socket) {
  T value{};
  if (!is_readable(socket.get(), 20'000) ||
      recv(socket.get(), &value, sizeof value, 0) != sizeof value) {
    throw std::runtime_error("a member has nothing to say");
  }
  return value;
}

// Our end is a Descriptor, so that later members close it. The other end is not.
int connect_pair(Descriptor& ours) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) {
    throw std::runtime_error("cannot create a socket pair");
  }
  ours = Descriptor(ends[0]);
  return ends[1];
}

}  // namespace

wire::Headers Send::headers() const {
  return {.service = wire::Service::rc,
          .verb = wire::Verb::send,
          .destination_qp = qp,
          .psn = wire::Psn(psn)};
}

std::vector<std::byte> Send::payload() const {
  std::vector<std::byte> bytes(size);
  for (size_t at = 0; at < size; ++at) bytes[at] = static_cast<std::byte>(size_t{psn} * 31 + at);
  return bytes;
}

class Member::Process final : UdpPort::Handler {
 public:
  explicit Process(int events) : events_(events) {}

  void run(unsigned slot, int orders) {
    put(orders, join(slot));
    for (Order order{}; port_ && recv(orders, &order, sizeof order, 0) == sizeof order;) {
      const WorkerLock lock(*worker_);
      put(orders, obey(order));
    }
  }

 private:
  Outcome join(unsigned slot) {
    if (!worker_->start()) abort();
    UdpPortJoiner joiner(*worker_, port, *this);
    auto joined = until_settled([&] {
      const WorkerLock lock(*worker_);
      return joiner.try_join(static_cast<host::SlotNumber>(slot));
    });
    Outcome outcome{};
    if (joined) {
      port_ = std::move(*joined);
    } else {
      outcome.code = joined.error().code;
      joined.error().cause.copy(outcome.cause.data(), outcome.cause.size() - 1);
    }
    return outcome;
  }

  int obey(const Order& order) {
    switch (order.verb) {
      case Verb::add: queued_.push_back(order.packet); break;
      case Verb::flush: send_queued(); break;
      case Verb::claim:
        claims_.push_back(port_->claim_service(order.service_id, order.address).value());
        break;
      case Verb::drop_claims: claims_.clear(); break;
      case Verb::wake: port_->set_waking(true); break;
      case Verb::doze: port_->set_waking(false); break;
      case Verb::poll: return port_->poll() ? 1 : 0;
      case Verb::fork:
        if (fork() == 0) {
          Descriptor::close_all_after_fork();
          _exit(0);
        }
        wait(nullptr);
        break;
      case Verb::break_segmentation:
        for (int fd = 3, on = 1; fd < 256; ++fd) {
          setsockopt(fd, SOL_SOCKET, SO_NO_CHECK, &on, sizeof on);
        }
        break;
    }
    return 0;
  }

  void send_queued() {
    for (const Send& packet : std::exchange(queued_, {})) {
      port_->open_outlet(packet.path);
      const auto space = port_->add(packet.path, packet.headers(), packet.size);
      std::ranges::copy(packet.payload(), space.begin());
      if (packet.taken_back) port_->take_back();
    }
    port_->flush();
  }

  void on_packet(const Received& received) override {
    const auto& [headers, payload] = received.packet;
    const Send expected{headers.destination_qp, headers.psn.value(), payload.size()};
    put(events_,
        Event{Event::Kind::packet, received.route, received.identification, expected.qp,
              expected.psn, expected.size, std::ranges::equal(payload, expected.payload())});
  }
  void end_of_batch() override {}
  void on_dropped(host::Drop /*cause*/) override { put(events_, Event{Event::Kind::bad_packet}); }
  void on_path_error(const PathError& error) override {
    put(events_, Event{.kind = Event::Kind::path_error, .error = error});
  }

  std::shared_ptr<Worker> worker_ = Worker::create({}).value();
  int events_;
  std::unique_ptr<UdpPort> port_;
  std::vector<std::unique_ptr<UdpPort::ServiceClaim>> claims_;
  std::vector<Send> queued_;
};

Member::Member(unsigned slot, const std::function<void()>& prepare) {
  const int orders = connect_pair(orders_);
  const int events = connect_pair(events_);
  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("cannot fork");
  if (pid_ == 0) {
    [&]() noexcept {
      Descriptor::close_all_after_fork();
      if (prepare) prepare();
      Process process(events);
      process.run(slot, orders);
      _exit(0);
    }();
  }
  close(orders);
  close(events);
}

Result<> Member::joined() {
  if (!joined_) {
    const auto outcome = take<Outcome>(orders_);
    joined_ = outcome.code == 0 ? Result<>() : fail(outcome.code, "{}", outcome.cause.data());
  }
  return *joined_;
}

int Member::order(const Order& order) {
  if (const auto outcome = joined(); !outcome) throw std::runtime_error(outcome.error().cause);
  put(orders_.get(), order);
  return take<int>(orders_);
}

void Member::send(const std::vector<Send>& packets) {
  for (const Send& packet : packets) order({Verb::add, packet});
  order({Verb::flush});
}

void Member::claim(uint64_t service_id, const host::IpAddress& address) {
  order({.verb = Verb::claim, .service_id = service_id, .address = address});
}

size_t Member::descriptor_count() const {
  return std::distance(std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid_)), {});
}

Event Member::next_event() const { return take<Event>(events_); }

bool Member::has_event() const { return is_readable(events_.get(), 0); }

void Member::stop() const {
  ::kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void Member::resume() const { ::kill(pid_, SIGCONT); }

void Member::kill() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

}  // namespace farwire::roce::test
