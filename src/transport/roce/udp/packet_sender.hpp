#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>

#include "transport/roce/packet_sink.hpp"
#include "transport/roce/udp/path_errors.hpp"
#include "transport/roce/udp/sockets.hpp"
#include "util/mapping.hpp"

namespace farwire::roce {

// Builds the packets of one address family and sends them in as few system calls as it can. Once
// open, it neither allocates nor is a cancellation point.
class PacketSender final : public PacketSink {
 public:
  PacketSender(Worker& worker, UdpPort::Handler& handler, UdpPort& owner, uint16_t port,
               core::Observer* observer)
      : worker_(worker), handler_(handler), owner_(owner), port_(port), observer_(observer) {}

  // If the host lacks the family this succeeds, and every packet draws an error.
  Result<> open(Family family) REQUIRES(worker_lock);
  void open_outlet(uint8_t number) REQUIRES(worker_lock);

  std::span<std::byte> add(const Route& route, const wire::Headers& headers,
                           size_t payload_size) override;
  void take_back() override;
  void flush() {
    if (train_count_ != 0) send_trains();
  }
  void stop_looping_multicast() const { outlets_[0]->socket.stop_looping_multicast(); }
  // An error that wakes nobody is noticed by the next send, which it makes fail.
  Result<> let_errors_wake(bool waking) REQUIRES(worker_lock);
  void look_for_errors();

 private:
  static constexpr size_t most_trains = 64;

  // A source port.
  struct Outlet {
    Outlet(Worker& worker, UdpPort::Handler& handler, UdpPort& owner)
        : errors(worker, handler, owner) {}

    SendingSocket socket;
    PathErrors errors;
  };

  // Packets that the kernel takes as one and cuts up: all of `segment_size` bytes but for the last.
  struct Train {
    Route route;
    host::SlotNumber slot;
    size_t segment_size;
    std::span<std::byte> bytes;

    bool is_single() const { return bytes.size() <= segment_size; }
    std::span<std::byte> segment_at(size_t offset) const {
      return bytes.subspan(offset, std::min(segment_size, bytes.size() - offset));
    }
  };

  // What a msghdr points to.
  struct Label {
    sockaddr_storage destination;
    iovec data;
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(in6_pktinfo)) +
                                               3 * CMSG_SPACE(sizeof(int))> control;
  };

  Outlet& outlet_of(const Route& route) const {
    const auto& outlet = outlets_[route.outlet % outlets_.size()];
    return outlet ? *outlet : *outlets_[0];
  }
  bool can_extend(const Train& train, const Route& route, host::SlotNumber slot, size_t size) const;
  void send_trains();
  void send_run(Outlet& outlet, size_t begin, size_t end);
  // Seals the packets too.
  msghdr prepare(const Train& train, Label& label) const;
  static int send_again(const Outlet& outlet, const msghdr& header, int error);
  [[gnu::cold]] void recover(const Train& train, const msghdr& header, int error);

  Worker& worker_;
  UdpPort::Handler& handler_;
  UdpPort& owner_;
  uint16_t port_;
  core::Observer* observer_;
  Family family_{};
  bool errors_wake_ = true;
  std::array<std::unique_ptr<Outlet>, UdpPort::outlet_count> outlets_;
  Mapping buffer_;
  size_t used_ = 0;
  size_t last_size_ = 0;
  size_t train_count_ = 0;
  std::array<Train, most_trains> trains_{};
  std::array<Label, most_trains> labels_{};
  std::array<mmsghdr, most_trains> headers_{};
};

}  // namespace farwire::roce
