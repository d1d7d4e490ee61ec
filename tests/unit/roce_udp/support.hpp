#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "member.hpp"
#include "transport/roce/udp/sockets.hpp"
#include "wire/cm_message.hpp"

namespace farwire::roce::test {

// Gives each test a new network namespace, which has loopback alone.
class Isolated : public testing::Test {
 protected:
  void SetUp() override;
};

// Runs ip(8).
void configure(const std::string& arguments);
bool has_ipv6();

// For a member that is about to join.
void fail_system_call(long number, int error, std::optional<uint32_t> first_argument = {});
bool can_change_user();
void change_user();

testing::AssertionResult joins(Member& member);
// Whether the member's next event is this packet, intact.
testing::AssertionResult gets(const Member& member, const Send& packet);

// Plays another host, from a plain socket on loopback.
class Stranger {
 public:
  using Bytes = std::vector<std::byte>;

  explicit Stranger(Family family = Family::ipv4);

  Bytes packet(const Send& send, uint16_t identification = 0) const;
  // The PSN is there to be recognised.
  Bytes cm_packet(const wire::CmMessage& message, uint32_t psn, uint16_t identification = 0) const;

  void send(const Bytes& bytes) const { send_joined({bytes}); }
  void send(const Send& what) const { send(packet(what)); }
  // They arrive in one piece, as if GRO had joined them.
  void send_joined(const std::vector<Bytes>& packets) const;
  int fd() const { return socket_.socket.get(); }

 private:
  Bytes seal(const wire::Headers& headers, std::span<const std::byte> payload,
             uint16_t identification) const;

  host::IpAddress address_;
  SendingSocket socket_;
};

}  // namespace farwire::roce::test
