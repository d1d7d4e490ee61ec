// The CM's state machine, between a peer that may send anything and a program that keeps the rules.
#include "cm/ib/exchange.hpp"

#include <utility>

#include "input.hpp"

namespace farwire::fuzz {
namespace {

using cm::Exchange;
using wire::CmMessage;
using State = Exchange::State;

class Program final : Exchange::Owner {
 public:
  explicit Program(Input& input)
      : input_(input),
        exchange_(*this, wire::CommunicationId{1}, 1,
                  input.flag() ? Exchange::Delivery::lossy : Exchange::Delivery::reliable) {}

  void take_a_step() {
    switch (input_.below(8)) {
      case 0:
      case 1: return go_on();
      case 2: return give_up();
      case 3: return exchange_.on_peer_lost(now_);
      case 4: now_ += 1ms * (1 << input_.below(18)); return exchange_.on_deadline(now_);
      default: return hear_from_peer();
    }
  }

  void leave() {
    exchange_.abandon(now_);
    for (int step = 0; step < 100 && exchange_.deadline() != never; ++step) {
      now_ = std::max(now_, exchange_.deadline());
      exchange_.on_deadline(now_);
    }
    require(exchange_.is_settled(), "an abandoned exchange settles");
  }

 private:
  void go_on() {
    using Body = CmMessage::Body;
    switch (exchange_.state()) {
      case State::idle:
        return exchange_.request(
            now_, input_.flag() ? Body(wire::ServiceRequest{}) : Body(wire::ConnectRequest{}));
      case State::request_received:
        return exchange_.reply(
            now_, exchange_.is_lookup() ? Body(wire::ServiceReply{}) : Body(wire::ConnectReply{}));
      case State::reply_received: return exchange_.confirm();
      case State::reply_sent: return exchange_.assume_confirmed();
      default: return exchange_.disconnect(now_);
    }
  }

  void give_up() {
    const State state = exchange_.state();
    if ((state == State::request_received || state == State::reply_received) && input_.flag()) {
      exchange_.reject(now_, input_.bytes(input_.take<uint8_t>()));
    } else {
      exchange_.abandon(now_);
    }
  }

  // A valid header, since the parser has a fuzzer of its own, and then the fuzzer's bytes.
  void hear_from_peer() {
    constexpr size_t attribute_byte = 17;
    constexpr size_t after_the_ids = 32;
    auto mad = CmMessage{.from = wire::CommunicationId{input_.below(3)}}.emit();
    mad[attribute_byte] |=
        static_cast<std::byte>(input_.below(std::variant_size_v<CmMessage::Body>));
    std::ranges::copy(input_.bytes(input_.below(8)), &mad[after_the_ids]);
    const CmMessage message = CmMessage::parse(mad).value();
    exchange_.on_message(now_, message);
    if (const auto answer = cm::answer_to_stray(message)) send(*answer);
  }

  void send(const CmMessage& message) override {
    require(CmMessage::parse(message.emit()).has_value(), "what is sent can be parsed");
  }
  void on_reply(const wire::ConnectReply& /*reply*/) override {
    require(!std::exchange(has_gone_ahead_, true) && !has_ended_, "one reply, before the end");
    react();
  }
  void on_established() override {
    require(!std::exchange(has_gone_ahead_, true) && !has_ended_,
            "established once, before the end");
    react();
  }
  void on_reply(const wire::ServiceReply& /*reply*/) override { end(); }
  void on_rejected(const wire::Reject& /*reject*/) override { end(); }
  void on_unanswered(wire::Subject /*subject*/) override { end(); }
  void on_disconnected(bool /*timed_out*/) override { end(); }
  void on_time_wait_over() override { require(has_ended_, "time-wait follows the end"); }

  void end() {
    require(!std::exchange(has_ended_, true), "an exchange ends once");
    react();
  }

  // An owner may call back into the exchange.
  void react() {
    const unsigned choice = input_.below(4);
    if (choice == 1) go_on();
    if (choice == 2) give_up();
  }

  Input& input_;
  Exchange exchange_;
  Instant now_ = Instant{} + 1h;
  bool has_gone_ahead_ = false;
  bool has_ended_ = false;
};

}  // namespace
}  // namespace farwire::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  farwire::fuzz::Input input(data, size);
  farwire::fuzz::Program program(input);
  while (!input.empty()) program.take_a_step();
  program.leave();
  return 0;
}
