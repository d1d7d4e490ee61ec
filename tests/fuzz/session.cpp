// The RC and UC engines of a QP that is connected to itself. The fuzzer is its program, its clock
// and its network, which loses, repeats, alters and invents packets. The QP's registered memory is
// a heap block of its own, so AddressSanitizer sees any access outside it.
#include <deque>

#include "input.hpp"
#include "station.hpp"

namespace farwire::fuzz {
namespace {

using roce::simulated::Bytes;
using roce::simulated::Extent;
using roce::simulated::QpOptions;
using roce::simulated::sim_time;
using roce::simulated::Station;
using wire::Packet;

constexpr uint32_t memory_bytes = 1 << 15;
constexpr uint32_t mtu = 256;
constexpr uint64_t receive_id = ~uint64_t{0};
constexpr size_t most_in_flight = 256;

class Loop {
 public:
  explicit Loop(Input& input)
      : input_(input),
        options_{.type = input.below(4) == 1 ? IBV_QPT_UC : IBV_QPT_RC,
                 .first_psn = 0xff'fff0,
                 .timeout = 10,
                 .rnr_retry = input.one_of<uint8_t>({7, 0, 3}),
                 .reads_in_flight = input.one_of<uint8_t>({16, 0, 1, 128}),
                 .memory_bytes = memory_bytes},
        station_(options_, host_) {
    station_.connect(station_);
  }

  void take_a_step() {
    switch (input_.below(8)) {
      case 0: post(); break;
      case 1: station_.post_receive(receive_id, choose_extent()); break;
      case 2: sim_time() += 1us * (1 << input_.below(18)); break;
      case 3: invent(); break;
      case 4: tamper(); break;
      default:
        for (unsigned count = 1 + input_.below(8); count != 0 && !in_flight_.empty(); --count) {
          deliver(in_flight_.front());
          in_flight_.pop_front();
        }
    }
    step();
  }

  void fall_silent() {
    for (int count = 0; count < 200 && completed_ != posted_; ++count) {
      require(host_.deadline() != never, "a request that waits has a deadline");
      sim_time() = std::max(sim_time(), host_.deadline());
      step();
    }
    require(completed_ == posted_, "every request completes");
    const roce::Flow& flow = host_.window->flow;
    require(flow.allowance() == flow.window(), "an idle QP takes none of the window");
  }

 private:
  // Now and then it reaches past the region.
  uint32_t choose_offset() { return input_.take<uint8_t>() * 128U + input_.one_of({0, 0, 0, 1}); }
  uint32_t choose_size() {
    return input_.one_of({8U, 0U, mtu, mtu + 1, 3 * mtu, 70 * mtu, input_.below(mtu)});
  }
  Extent choose_extent() { return {choose_offset(), choose_size()}; }

  void post() {
    const ibv_wr_opcode opcode = input_.one_of(
        {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
         IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD});
    posted_ += station_.post({.id = posted_,
                              .opcode = opcode,
                              .local = choose_extent(),
                              .remote_offset = choose_offset(),
                              .fenced = input_.flag()});
  }

  void invent() {
    const wire::Headers headers{
        .service = options_.type == IBV_QPT_RC ? wire::Service::rc : wire::Service::uc,
        .verb = static_cast<wire::Verb>(input_.below(9)),
        .first = !input_.flag(),
        .last = !input_.flag(),
        .has_immediate = input_.flag(),
        .wants_ack = input_.flag(),
        .psn = wire::Psn(options_.first_psn + input_.take<int8_t>()),
        .address = choose_offset(),
        .key = station_.key(),
        .length = input_.one_of({choose_size(), 1U << 31, ~0U}),
        .aeth = {static_cast<wire::Aeth::Kind>(input_.below(4)),
                 static_cast<uint8_t>(input_.below(32))}};
    if (headers.size() == 0) return;  // UC has no such opcode.
    const uint32_t size = input_.one_of({0U, 8U, mtu, mtu + 1});
    Bytes bytes(headers.size() + (size + 3) / 4 * 4 + Packet::icrc_size);
    headers.emit(bytes, size);
    deliver(bytes);
  }

  void tamper() {
    if (in_flight_.empty()) return;
    const auto victim = in_flight_.begin() + input_.take<uint8_t>() % in_flight_.size();
    switch (input_.below(3)) {
      case 0: in_flight_.erase(victim); break;
      case 1: deliver(*victim); break;
      default:
        const size_t at = input_.below(40) % victim->size();
        (*victim)[at] ^= std::byte{input_.take<uint8_t>()};
    }
  }

  void deliver(const Bytes& bytes) {
    if (const auto packet = Packet::parse(bytes)) station_.take(*packet, input_.below(8) == 1);
  }

  void step() {
    host_.step();
    for (Bytes& bytes : station_.take_outbox()) {
      const auto packet = Packet::parse(bytes);
      require(packet && packet->payload.size() <= mtu, "what is sent is well formed");
      if (in_flight_.size() < most_in_flight) in_flight_.push_back(std::move(bytes));
    }
    while (const auto completion = station_.poll()) {
      if (completion->wr_id == receive_id) continue;
      require(completion->wr_id == completed_++, "requests complete once and in order");
    }
  }

  Input& input_;
  QpOptions options_;
  roce::simulated::Host host_{64};
  Station station_;
  std::deque<Bytes> in_flight_;
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
};

}  // namespace
}  // namespace farwire::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  farwire::fuzz::Input input(data, size);
  farwire::fuzz::Loop loop(input);
  while (!input.empty()) loop.take_a_step();
  loop.fall_silent();
  return 0;
}
