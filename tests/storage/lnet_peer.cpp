// An LNet node that checks all that it is sent: lnet-peer NID ROUTER [TCP_PORT].
// Each line of its input gets one of output, which is "ok SECONDS" or what went wrong:
//   put|get NID SIZE COUNT
#include <poll.h>
#include <unistd.h>

#include <iostream>
#include <random>

#include "gateway/lnet/node.hpp"

namespace farwire::lnet {
namespace {

constexpr size_t in_flight = 8;
constexpr size_t variants = 4093;

class Peer final : Intake {
 public:
  Peer(Nid own, Nid router, uint16_t tcp_port)
      : own_(own),
        router_(router),
        node_({.nids = {own},
               .tcp_port = tcp_port,
               .allowed = {*gateway::Subnet::parse("0.0.0.0/0")}},
              *this, buffers_, log_) {
    std::minstd_rand random(1);
    for (std::byte& byte : pattern_) byte = static_cast<std::byte>(random());
    node_.listen();
    node_.wake_on(STDIN_FILENO);
  }

  void serve() { node_.run_once(never); }

  std::string transfer(Type type, Nid target, uint32_t size, uint64_t count) {
    const Instant start = Clock::now();
    awaited_.clear();
    for (uint64_t sent = 0; sent < count || !awaited_.empty();) {
      for (; sent < count && awaited_.size() < in_flight; ++sent) ask(type, target, size);
      const Instant deadline = Clock::now() + 20s;
      for (const size_t before = awaited_.size(); awaited_.size() == before;) {
        if (Clock::now() > deadline) return "no answer";
        node_.run_once(deadline);
      }
    }
    return fmt::format("ok {}", std::chrono::duration<double>(Clock::now() - start).count());
  }

 private:
  ByteView payload_of(uint64_t number, size_t size) const {
    return ByteView(pattern_).subspan(number % variants, size);
  }

  void send(const Header& header) {
    const bool is_near = header.destination.network() == own_.network();
    node_.send(is_near ? header.destination : router_,
               buffers_.make_packet(header, payload_of(header.handle[0], header.payload_length)));
  }

  void ask(Type type, Nid target, uint32_t size) {
    awaited_[++number_] = size;
    send({.destination = target,
          .source = own_,
          .type = type,
          .payload_length = type == Type::put ? size : 0,
          .handle = {number_},
          .words = {0, 0, size}});
  }

  Admission admit(Nid peer, const Header& header, Instant /*arrival*/, Instant /*now*/) override {
    return {Admission::Verdict::take, buffers_.take(peer, own_, header.payload_length)};
  }

  void take(Nid /*peer*/, Packet packet) override {
    const Header& header = packet.header;
    const ByteView payload = packet.payload.bytes();
    require(header.destination == own_, "a message is for another node");
    require(payload.empty() || std::memcmp(payload.data(), payload_of(header.handle[0], 0).data(),
                                           payload.size()) == 0,
            "a payload is wrong");
    if (header.type == Type::put) return send(header.answer(header.payload_length));
    if (header.type == Type::get) return send(header.answer(header.wanted()));
    const auto asked = awaited_.extract(header.handle[0]);
    const uint32_t size = header.type == Type::ack ? header.words[0] : header.payload_length;
    require(asked && asked.mapped() == size, "an answer is unasked, repeated or of a wrong size");
  }

  std::optional<std::vector<std::byte>> answer(Nid /*peer*/, const Header& /*get*/) override {
    return std::nullopt;
  }

  static void require(bool holds, const char* otherwise) {
    if (holds) return;
    std::cout << otherwise << std::endl;
    _exit(1);
  }

  Nid own_, router_;
  std::vector<std::byte> pattern_{largest_payload + variants};
  Buffers buffers_{64 * size_t{largest_payload}, 64 * size_t{largest_payload}};
  gateway::Log log_{[](const std::string& line) { std::cerr << line << '\n'; }};
  Node node_;
  uint64_t number_ = 0;
  std::map<uint64_t, uint32_t> awaited_;
};

bool has_input() {
  pollfd input{STDIN_FILENO, POLLIN};
  return poll(&input, 1, 0) == 1;
}

}  // namespace
}  // namespace farwire::lnet

int main(int argc, char** argv) try {
  using namespace farwire::lnet;
  if (argc < 3) return 2;
  Peer peer(Nid::parse(argv[1]).value(), Nid::parse(argv[2]).value(),
            argc > 3 ? std::stoi(argv[3]) : 988);
  std::cout << "ready" << std::endl;
  for (std::string verb, target;;) {
    while (!has_input()) peer.serve();
    uint32_t size = 0;
    uint64_t count = 0;
    if (!(std::cin >> verb >> target >> size >> count)) return 0;
    const Type type = verb == "put" ? Type::put : Type::get;
    std::cout << peer.transfer(type, Nid::parse(target).value(), size, count) << std::endl;
  }
} catch (const std::exception& error) {
  std::cout << error.what() << std::endl;
  return 1;
}
