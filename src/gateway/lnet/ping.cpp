#include "gateway/lnet/ping.hpp"

#include "gateway/lnet/tcp_link.hpp"

namespace farwire::lnet {
namespace {

// As lnetctl does, which keeps the reply within one message of o2iblnd.
constexpr uint32_t wanted_by_a_ping = 3960;

// Takes the replies to pings, and nothing else.
class Replies final : public Intake {
 public:
  explicit Replies(Buffers& buffers) : buffers_(buffers) {}
  std::optional<Packet> last;

 private:
  Admission admit(Nid peer, const Header& header, Instant /*arrival*/, Instant /*now*/) override {
    if (header.type != Type::reply || header.payload_length > wanted_by_a_ping)
      return {Admission::Verdict::drop};
    return {Admission::Verdict::take, buffers_.take(peer, peer, header.payload_length)};
  }
  void take(Nid /*peer*/, Packet packet) override { last = std::move(packet); }
  std::optional<std::vector<std::byte>> answer(Nid /*peer*/, const Header& /*get*/) override {
    return std::nullopt;
  }

  Buffers& buffers_;
};

}  // namespace

PingResult ping(Nid neighbour, NodeSettings settings, Duration patience) {
  const Nid own = own_nid_towards(neighbour);
  settings.nids = {own};
  settings.may_call_from_high_ports = true;
  Buffers buffers(largest_payload, largest_payload);
  Replies replies(buffers);
  gateway::Log quiet([](const std::string& /*line*/) {});
  Node node(std::move(settings), replies, buffers, quiet);

  const Instant deadline = Clock::now() + patience;
  const auto ask = [&] {
    const Instant start = Clock::now();
    node.send(neighbour, buffers.make_packet(Header::ping(own, neighbour, wanted_by_a_ping), {}));
    // A node that knew an earlier ping's stamp turns the first call down.
    while (!replies.last && Clock::now() < deadline && node.counters().failed < 3)
      node.run_once(deadline);
    if (replies.last) {
      PingResult result{PingData::parse(replies.last->payload.bytes()), Clock::now() - start};
      replies.last.reset();
      return result;
    }
    std::string cause = node.obstacle(neighbour);
    if (cause.ends_with("no hello") || cause.ends_with("reset by peer")) {
      cause += "; by default a node admits only ports below 1024, which need CAP_NET_BIND_SERVICE";
    }
    throw std::runtime_error(fmt::format("no answer from {}: {}", neighbour.text(),
                                         cause.empty() ? "it is silent" : cause));
  };
  ask();
  return ask();
}

}  // namespace farwire::lnet
