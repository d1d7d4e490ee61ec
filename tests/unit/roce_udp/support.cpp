#include "support.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/udp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "emulator.hpp"
#include "wire/icrc.hpp"

namespace farwire::roce::test {
namespace {

// Nothing else runs as this user, whose descriptors in flight a test counts on.
constexpr uid_t other_user = 64791;

void require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error("cannot " + what);
}

}  // namespace

void Isolated::SetUp() {
  SKIP_UNDER_QEMU("lacks the socket options that sharing a port takes");
  if (unshare(CLONE_NEWNET) != 0) {
    GTEST_SKIP() << "cannot create a network namespace; use scripts/in-namespace --user 0";
  }
  configure("link set dev lo up");
}

void configure(const std::string& arguments) {
  require(std::system(("PATH=$PATH:/usr/sbin:/sbin ip " + arguments).c_str()) == 0, arguments);
}

bool has_ipv6() { return std::filesystem::exists("/proc/sys/net/ipv6"); }

void fail_system_call(long number, int error, std::optional<uint32_t> first_argument) {
  const uint8_t if_other_argument = first_argument ? 1 : 0;
  std::array<sock_filter, 6> code{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(number), 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first_argument.value_or(0), 0, if_other_argument),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<uint32_t>(error)),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{code.size(), code.data()};
  require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
              prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
          "filter system calls");
}

bool can_change_user() {
  const pid_t child = fork();
  if (child == 0) _exit(setuid(other_user) == 0 ? 0 : 1);
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0;
}

void change_user() { require(setuid(other_user) == 0, "change user"); }

testing::AssertionResult joins(Member& member) {
  const auto outcome = member.joined();
  if (outcome) return testing::AssertionSuccess();
  return testing::AssertionFailure() << outcome.error().cause;
}

testing::AssertionResult gets(const Member& member, const Send& packet) {
  const Event event = member.next_event();
  if (event.kind == Event::Kind::packet && event.qp == packet.qp && event.psn == packet.psn &&
      event.payload_size == packet.size && event.is_intact) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "an event of kind " << static_cast<int>(event.kind) << " for QP " << event.qp
         << ", with PSN " << event.psn << " and " << event.payload_size << " bytes";
}

Stranger::Stranger(Family family)
    : address_(host::IpAddress::loopback(family == Family::ipv4)),
      socket_(SendingSocket::open(family).value()) {}

Stranger::Bytes Stranger::seal(const wire::Headers& headers, std::span<const std::byte> payload,
                               uint16_t identification) const {
  Bytes bytes(headers.size() + (payload.size() + 3) / 4 * 4 + wire::Packet::icrc_size);
  headers.emit(bytes, payload.size());
  std::ranges::copy(payload, &bytes[headers.size()]);
  wire::seal({address_.bytes, address_.bytes, socket_.port, port}, identification, bytes);
  return bytes;
}

Stranger::Bytes Stranger::packet(const Send& send, uint16_t identification) const {
  return seal(send.headers(), send.payload(), identification);
}

Stranger::Bytes Stranger::cm_packet(const wire::CmMessage& message, uint32_t psn,
                                    uint16_t identification) const {
  const wire::Headers headers{.service = wire::Service::ud,
                              .verb = wire::Verb::send,
                              .destination_qp = 1,
                              .psn = wire::Psn(psn),
                              .queue_key = 0x8001'0000,
                              .source_qp = 1};
  return seal(headers, message.emit(), identification);
}

void Stranger::send_joined(const std::vector<Bytes>& packets) const {
  Bytes all;
  for (const Bytes& bytes : packets) all.insert(all.end(), bytes.begin(), bytes.end());
  const int segment = packets.size() > 1 ? static_cast<int>(packets[0].size()) : 0;
  const host::SocketAddress to{address_.is_ipv4() ? sa_family_t{AF_INET} : sa_family_t{AF_INET6},
                               address_, port};
  const sockaddr_storage storage = to.storage();
  require(setsockopt(fd(), SOL_UDP, UDP_SEGMENT, &segment, sizeof segment) == 0 &&
              sendto(fd(), all.data(), all.size(), 0, reinterpret_cast<const sockaddr*>(&storage),
                     to.length()) >= 0,
          "send");
}

}  // namespace farwire::roce::test
