#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "transport/roce/udp/udp_port.hpp"

namespace farwire::roce::test {

inline constexpr uint16_t port = 4791;

inline host::IpAddress ip(std::string_view text) { return host::IpAddress::parse(text).value(); }
inline Route route(std::string_view from, std::string_view to) {
  return {ip(from), ip(to), 0, 0, 64};
}
constexpr uint32_t qp_in(unsigned slot) { return slot << host::qp_bits_within_slot | 7; }

// A Send Only, whose payload follows from its PSN.
struct Send {
  uint32_t qp;
  uint32_t psn = 0;
  size_t size = 8;
  Route path = route("127.0.0.1", "127.0.0.1");
  bool taken_back = false;

  wire::Headers headers() const;
  std::vector<std::byte> payload() const;
};

// A call of a member's handler.
struct Event {
  enum class Kind { packet, bad_packet, path_error };
  Kind kind;
  Route route;
  uint16_t identification;
  uint32_t qp;
  uint32_t psn;
  size_t payload_size;
  bool is_intact;
  PathError error;
};

// A process that joins the port and then does as it is told. A wait that lasts throws.
class Member {
 public:
  // `prepare` runs in the new process first.
  explicit Member(unsigned slot, const std::function<void()>& prepare = {});
  ~Member() { kill(); }
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;

  // Waits for the outcome of joining.
  Result<> joined();

  // Adds them all, and then flushes.
  void send(const std::vector<Send>& packets);
  void claim(uint64_t service_id, const host::IpAddress& address);
  void drop_claims() { order({Verb::drop_claims}); }
  void set_waking(bool waking) { order({waking ? Verb::wake : Verb::doze}); }
  bool poll() { return order({Verb::poll}) != 0; }
  // Returns when the child has closed what it inherited, and gone.
  void fork_child() { order({Verb::fork}); }
  // Makes the kernel refuse UDP_SEGMENT, as it does on some routes.
  void break_segmentation() { order({Verb::break_segmentation}); }
  size_t descriptor_count() const;

  Event next_event() const;
  bool has_event() const;

  void stop() const;
  void resume() const;
  void kill();

 private:
  class Process;
  enum class Verb { add, flush, claim, drop_claims, wake, doze, poll, fork, break_segmentation };
  struct Order {
    Verb verb;
    Send packet{};
    uint64_t service_id = 0;
    host::IpAddress address;
  };
  struct Outcome {
    int code;
    std::array<char, 256> cause;
  };

  int order(const Order& order);

  pid_t pid_ = 0;
  Descriptor orders_;
  Descriptor events_;
  std::optional<Result<>> joined_;
};

}  // namespace farwire::roce::test
