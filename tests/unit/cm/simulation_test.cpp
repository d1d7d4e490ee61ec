#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <random>

#include "side.hpp"

namespace farwire::cm {
namespace {

using State = Exchange::State;
using testing::AnyOf;
using testing::EndsWith;

constexpr unsigned seeds = 500;

// Two exchanges on a link that loses a fifth of its messages, and repeats and reorders others.
class Simulation {
 public:
  explicit Simulation(unsigned seed) : random_(seed) {}

  // The program of `side` makes `call` within `delay` of reaching `state`, if it is still there.
  void when(Side& side, State state, Duration delay, std::function<void(Exchange&, Instant)> call) {
    plans_.push_back({&side, state, delay, std::move(call)});
  }

  // Until nothing is left to happen.
  void run(const wire::CmMessage::Body& request) {
    client.exchange.request(now_, request);
    for (int step = 0; step < 10'000; ++step) {
      start_plans();
      transmit(client, server);
      transmit(server, client);
      const Instant next = agenda_.empty() ? never : agenda_.begin()->first;
      now_ = std::min({next, client.exchange.deadline(), server.exchange.deadline()});
      if (now_ == never) return;
      if (now_ == next) agenda_.extract(agenda_.begin()).mapped()();
      client.exchange.on_deadline(now_);
      server.exchange.on_deadline(now_);
    }
    FAIL() << "the exchanges never came to rest";
  }

  Side client{1};
  Side server{2};

 private:
  struct Plan {
    Side* side;
    State state;
    Duration delay;
    std::function<void(Exchange&, Instant)> call;
  };

  Instant within(Duration delay) { return now_ + delay * (random_() % 1000) / 1000; }

  void start_plans() {
    std::erase_if(plans_, [&](const Plan& plan) {
      if (plan.side->exchange.state() != plan.state) return false;
      agenda_.emplace(within(plan.delay), [this, plan] {
        if (plan.side->exchange.state() == plan.state) plan.call(plan.side->exchange, now_);
      });
      return true;
    });
  }

  void transmit(Side& from, Side& to) {
    for (const auto& message : std::exchange(from.sent, {})) {
      const auto luck = random_() % 10;
      const int copies = luck < 2 ? 0 : (luck == 2 ? 2 : 1);
      for (int copy = 0; copy < copies; ++copy) {
        agenda_.emplace(within(50ms), [this, &to, mad = message.emit()] {
          to.exchange.on_message(now_, wire::CmMessage::parse(mad).value());
        });
      }
    }
  }

  std::mt19937 random_;
  Instant now_{};
  std::vector<Plan> plans_;
  std::multimap<Instant, std::function<void()>> agenda_;
};

void accept(Exchange& exchange, Instant now) { exchange.reply(now, wire::ConnectReply{}); }
void answer(Exchange& exchange, Instant now) { exchange.reply(now, wire::ServiceReply{}); }
void reject(Exchange& exchange, Instant now) { exchange.reject(now, {}); }
void confirm(Exchange& exchange, Instant /*now*/) { exchange.confirm(); }
void disconnect(Exchange& exchange, Instant now) { exchange.disconnect(now); }
void abandon(Exchange& exchange, Instant now) { exchange.abandon(now); }

void for_each_seed(const std::function<void(Simulation&, unsigned)>& body) {
  for (unsigned seed = 0; seed < seeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Simulation simulation(seed);
    body(simulation, seed);
    EXPECT_TRUE(simulation.client.exchange.is_settled());
    EXPECT_TRUE(simulation.server.exchange.is_settled());
  }
}

TEST(LossyLink, EachSideSeesEachEventOnceHoweverSlowThePrograms) {
  for_each_seed([](Simulation& link, unsigned seed) {
    const Duration delay = seed % 4 == 0 ? 60s : 5ms;
    link.when(link.server, State::request_received, delay, accept);
    link.when(link.client, State::reply_received, delay, confirm);
    if (seed % 3 != 0) link.when(link.client, State::established, delay, disconnect);
    if (seed % 3 != 1) link.when(link.server, State::established, delay, disconnect);
    link.run(wire::ConnectRequest{});
    EXPECT_EQ(link.client.events, "reply disconnected over");
    EXPECT_EQ(link.server.events, "established disconnected over");
  });
}

TEST(LossyLink, ARejectedRequestIsReported) {
  for_each_seed([](Simulation& link, unsigned /*seed*/) {
    link.when(link.server, State::request_received, 100ms, reject);
    link.run(wire::ConnectRequest{});
    EXPECT_EQ(link.client.events, "rejected28");
    EXPECT_EQ(link.server.events, "");
  });
}

TEST(LossyLink, ARejectedReplyIsReported) {
  for_each_seed([](Simulation& link, unsigned /*seed*/) {
    link.when(link.server, State::request_received, 100ms, accept);
    link.when(link.client, State::reply_received, 100ms, reject);
    link.run(wire::ConnectRequest{});
    EXPECT_EQ(link.server.events, "rejected28");
  });
}

TEST(LossyLink, ALookupIsAnsweredOnce) {
  for_each_seed([](Simulation& link, unsigned /*seed*/) {
    link.when(link.server, State::request_received, 100ms, answer);
    link.run(wire::ServiceRequest{});
    EXPECT_EQ(link.client.events, "status0");
  });
}

TEST(LossyLink, AServerThatLeavesAfterAcceptingStrandsNoClient) {
  for_each_seed([](Simulation& link, unsigned /*seed*/) {
    link.when(link.server, State::request_received, 50ms, accept);
    link.when(link.server, State::reply_sent, 100ms, abandon);
    link.when(link.server, State::established, 0ms, abandon);
    link.when(link.client, State::reply_received, 50ms, confirm);
    link.run(wire::ConnectRequest{});
    EXPECT_THAT(link.client.events, AnyOf("reply disconnected over", "rejected28", "rejected10"));
  });
}

TEST(LossyLink, AClientThatLeavesAtAnyPointStrandsNoServer) {
  for_each_seed([](Simulation& link, unsigned /*seed*/) {
    link.when(link.server, State::request_received, 50ms, accept);
    link.when(link.client, State::request_sent, 200ms, abandon);
    link.when(link.client, State::reply_received, 50ms, abandon);
    link.when(link.client, State::reply_received, 50ms, confirm);
    link.when(link.client, State::established, 50ms, abandon);
    link.run(wire::ConnectRequest{});
    if (link.server.exchange.state() == State::idle) return;  // The request was lost.
    EXPECT_THAT(link.server.events,
                AnyOf(EndsWith("disconnected over"), "rejected4", "rejected28"));
  });
}

}  // namespace
}  // namespace farwire::cm
