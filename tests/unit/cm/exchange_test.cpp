#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <sstream>

#include "side.hpp"

namespace farwire::cm {
namespace {

using State = Exchange::State;
using Delivery = Exchange::Delivery;
using wire::CmMessage;
using wire::CommunicationId;
using wire::RejectReason;
using wire::Subject;

constexpr CommunicationId ours{1};
constexpr CommunicationId theirs{2};
constexpr CommunicationId stranger{3};
constexpr uint64_t their_transaction = 77;

// Plays words to an exchange: a message from the peer in capitals, or a call.
class Script {
 public:
  explicit Script(const std::string& words, Delivery delivery = Delivery::lossy)
      : side(1, delivery) {
    play(words);
    side.sent.clear();
    side.events.clear();
  }

  void play(const std::string& words) {
    std::istringstream stream(words);
    for (std::string word; stream >> word;) play_one(word);
  }
  void receive(const CmMessage::Body& body, CommunicationId from = theirs) {
    side.exchange.on_message(now, {their_transaction, from, ours, body});
  }
  std::string sent() const {
    std::string names;
    for (const CmMessage& message : side.sent) append(names, name_of(message));
    return names;
  }
  // Returns how long it took.
  Duration run_until(State state) {
    const Instant start = now;
    for (int step = 0; step < 1000 && side.exchange.state() != state; ++step) play("tick");
    return now - start;
  }

  Side side;
  Instant now{};

 private:
  void play_one(const std::string& word) {
    static const std::map<std::string, CmMessage::Body> messages{
        {"REQ", wire::ConnectRequest{.qp_number = 22}},
        {"MRA-REQ", wire::Receipt{Subject::request, 24}},
        {"MRA-REP", wire::Receipt{Subject::reply, 24}},
        {"REJ", wire::Reject{Subject::other, RejectReason::consumer}},
        {"REP", wire::ConnectReply{.qp_number = 22}},
        {"RTU", wire::ReadyToUse{}},
        {"DREQ", wire::DisconnectRequest{}},
        {"DREP", wire::DisconnectReply{}},
        {"SIDR_REQ", wire::ServiceRequest{}},
        {"SIDR_REP", wire::ServiceReply{}}};
    if (messages.contains(word)) return receive(messages.at(word));
    Exchange& exchange = side.exchange;
    const std::map<std::string, std::function<void()>> calls{
        {"request", [&] { exchange.request(now, wire::ConnectRequest{}); }},
        {"look-up", [&] { exchange.request(now, wire::ServiceRequest{}); }},
        {"accept", [&] { exchange.reply(now, wire::ConnectReply{}); }},
        {"answer", [&] { exchange.reply(now, wire::ServiceReply{}); }},
        {"reject", [&] { exchange.reject(now, {}); }},
        {"confirm", [&] { exchange.confirm(); }},
        {"assume", [&] { exchange.assume_confirmed(); }},
        {"disconnect", [&] { exchange.disconnect(now); }},
        {"abandon", [&] { exchange.abandon(now); }},
        {"lose", [&] { exchange.on_peer_lost(now); }},
        {"close-port", [&] { exchange.on_peer_lost(now, RejectReason::invalid_service_id); }},
        {"tick", [&] {
           ASSERT_NE(exchange.deadline(), never);
           exchange.on_deadline(now = exchange.deadline());
         }}};
    calls.at(word)();
  }
};

struct Transition {
  const char* name;
  const char* before;
  const char* input;
  const char* sent;
  const char* events;
  State after;
};

constexpr const char* active = "request REP confirm";
constexpr const char* passive = "REQ accept RTU";

// clang-format off
constexpr Transition transitions[] = {
    {"Request", "", "request", "REQ", "", State::request_sent},
    {"RequestIsRepeated", "request", "tick", "REQ", "", State::request_sent},
    {"Reply", "request", "REP", "", "reply", State::reply_received},
    {"ReplyAfterReceipt", "request MRA-REQ", "REP", "", "reply", State::reply_received},
    {"Confirm", "request REP", "confirm", "RTU", "", State::established},
    {"RequestRejected", "request", "REJ REJ", "", "rejected28", State::closed},
    {"RequestAgain", "request REJ", "request REP", "REQ", "reply", State::reply_received},
    {"ReplyCopyWhileDeciding", "request REP", "REP", "MRA", "", State::reply_received},
    {"ReplyCopyWhenEstablished", active, "REP", "RTU", "", State::established},
    {"ReplyCopyWhileDisconnecting", active, "disconnect REP", "DREQ RTU", "", State::disconnect_sent},
    {"ReplyCopyAfterRejecting", "request REP", "reject REP", "REJ28 REJ28", "", State::closed},
    {"DisconnectOvertakesReply", "request", "DREQ", "DREP", "rejected28", State::closed},

    {"RequestArrives", "", "REQ", "", "", State::request_received},
    {"SlowProgram", "REQ", "tick", "MRA", "", State::request_received},
    {"RequestCopyWhileDeciding", "REQ", "REQ", "MRA", "", State::request_received},
    {"Accept", "REQ", "accept", "REP", "", State::reply_sent},
    {"ReplyIsRepeated", "REQ accept", "tick", "REP", "", State::reply_sent},
    {"RequestCopyAfterAccepting", "REQ accept", "REQ", "REP", "", State::reply_sent},
    {"Confirmed", "REQ accept", "RTU RTU", "", "established", State::established},
    {"TrafficConfirms", "REQ accept", "assume RTU", "", "established", State::established},
    {"DisconnectConfirms", "REQ accept", "DREQ", "DREP", "established disconnected", State::time_wait},
    {"RequestCopyWhenEstablished", passive, "REQ", "", "", State::established},
    {"RequestCopyInTimeWait", passive, "DREQ REQ", "DREP REJ10", "disconnected", State::time_wait},
    {"RequestCopyAfterRejecting", "REQ", "reject REQ", "REJ28 REJ28", "", State::closed},
    {"RequestWithdrawn", "REQ", "REJ", "", "rejected28", State::closed},
    {"ReplyRejected", "REQ accept", "REJ", "", "rejected28", State::closed},

    {"Disconnect", active, "disconnect disconnect", "DREQ", "", State::disconnect_sent},
    {"DisconnectIsRepeated", active, "disconnect tick", "DREQ DREQ", "", State::disconnect_sent},
    {"DisconnectAnswered", active, "disconnect DREP DREP", "DREQ", "disconnected", State::time_wait},
    {"DisconnectsCross", active, "disconnect DREQ DREP", "DREQ DREP", "disconnected", State::time_wait},
    {"DisconnectCopy", passive, "DREQ DREQ", "DREP DREP", "disconnected", State::time_wait},
    {"TimeWaitEnds", passive, "DREQ tick", "DREP", "disconnected over", State::closed},
    {"RejectionWhenEstablished", active, "REJ", "", "disconnected", State::time_wait},
    {"StraysWhenEstablished", passive, "DREP REP MRA-REP SIDR_REQ SIDR_REP", "", "", State::established},

    {"AbandonRequest", "request", "abandon tick REP", "REJ4 REJ4 REJ4", "", State::closed},
    {"AbandonTheirRequest", "REQ", "abandon", "REJ28", "", State::closed},
    {"AbandonReply", "REQ accept", "abandon", "DREQ", "", State::disconnect_sent},
    {"AbandonTheirReply", "request REP", "abandon", "REJ28", "", State::closed},
    {"AbandonConnection", active, "abandon", "DREQ", "", State::disconnect_sent},
    {"AbandonLookup", "look-up", "abandon", "", "", State::closed},

    {"PeerLostWhileConnecting", "REQ accept", "lose", "", "rejected28", State::closed},
    {"PeerLostWhenEstablished", active, "lose lose", "", "disconnected", State::time_wait},
    {"PeerLostWhileDisconnecting", active, "disconnect lose", "DREQ", "disconnected", State::time_wait},
    {"PeerLostDuringLookup", "look-up", "lose", "", "status2", State::closed},
    {"PortClosed", "request", "close-port", "", "rejected8", State::closed},
    {"PortClosedToLookup", "look-up", "close-port", "", "status1", State::closed},

    {"LookupIsRepeated", "", "look-up tick", "SIDR_REQ SIDR_REQ", "", State::request_sent},
    {"LookupAnswered", "look-up", "REP SIDR_REP SIDR_REP", "", "status0", State::closed},
    {"LookupCopyWhileDeciding", "SIDR_REQ", "SIDR_REQ", "", "", State::request_received},
    {"LookupCopyAfterAnswering", "SIDR_REQ", "answer SIDR_REQ", "SIDR_REP SIDR_REP", "", State::closed},
    {"LookupCopyAfterRejecting", "SIDR_REQ", "reject SIDR_REQ", "SIDR_REP SIDR_REP", "", State::closed},
};
// clang-format on

class Transitions : public testing::TestWithParam<Transition> {};

TEST_P(Transitions, SendsTellsAndMovesOn) {
  Script script(GetParam().before);
  script.play(GetParam().input);
  EXPECT_EQ(script.sent(), GetParam().sent);
  EXPECT_EQ(script.side.events, GetParam().events);
  EXPECT_EQ(script.side.exchange.state(), GetParam().after);
}

TEST_P(Transitions, SettlesOnceAbandonedThoughThePeerIsSilent) {
  Script script(GetParam().before);
  script.play(GetParam().input);
  script.play("abandon");
  const Instant start = script.now;
  for (int step = 0; step < 100 && !script.side.exchange.is_settled(); ++step) script.play("tick");
  EXPECT_TRUE(script.side.exchange.is_settled());
  EXPECT_LE(script.now - start, Exchange::connect_patience);
}

INSTANTIATE_TEST_SUITE_P(Exchange, Transitions, testing::ValuesIn(transitions),
                         [](const auto& row) { return row.param.name; });

TEST(Exchange, RetriesDoubleUpToALimit) {
  Script script("request");
  for (const Duration interval : {20ms, 40ms, 80ms, 160ms, 320ms, 640ms, 640ms}) {
    EXPECT_EQ(script.side.exchange.deadline() - script.now, interval);
    script.play("tick");
  }
}

TEST(Exchange, AnEarlyDeadlineDoesNothing) {
  Script script("request");
  script.side.exchange.on_deadline(script.side.exchange.deadline() - 1ns);
  EXPECT_EQ(script.sent(), "");
}

TEST(Exchange, SilenceEndsAnAttemptInBoundedTime) {
  for (const auto& [before, event, last] : {std::tuple{"request", "unreachable", "REJ4"},
                                            {"REQ accept", "unconfirmed", "REJ4"},
                                            {"look-up", "unreachable", "SIDR_REQ"}}) {
    Script script(before);
    EXPECT_EQ(script.run_until(State::closed), Exchange::connect_patience);
    EXPECT_EQ(script.side.events, event);
    EXPECT_EQ(name_of(script.side.sent.back()), last);
  }
}

TEST(Exchange, SilenceEndsADisconnectButNotAConnection) {
  Script script(active);
  EXPECT_EQ(script.side.exchange.deadline(), never);
  script.play("disconnect");
  EXPECT_EQ(script.run_until(State::time_wait), Exchange::disconnect_patience);
  EXPECT_EQ(script.run_until(State::closed), Exchange::time_wait_length);
  EXPECT_EQ(script.side.events, "timed-out over");
}

TEST(Exchange, OnlyAReceiptForTheRightMessageBuysTime) {
  EXPECT_GT(Script("request MRA-REQ").run_until(State::closed), 68s);
  EXPECT_GT(Script("REQ accept MRA-REP").run_until(State::closed), 68s);
  EXPECT_EQ(Script("request MRA-REP").run_until(State::closed), Exchange::connect_patience);
}

TEST(Exchange, AReceiptCannotBuyHours) {
  Script script("request");
  script.receive(wire::Receipt{Subject::request, 31});
  EXPECT_LT(script.run_until(State::closed), 3min);
  EXPECT_EQ(script.side.events, "unreachable");
}

TEST(Exchange, IgnoresOthersOnceItKnowsItsPeer) {
  for (const char* before : {"request MRA-REQ", "REQ accept", active}) {
    Script script(before);
    script.receive(wire::Reject{Subject::request, RejectReason::invalid_service_id}, {});
    script.receive(wire::DisconnectRequest{}, stranger);
    script.receive(wire::ReadyToUse{}, stranger);
    EXPECT_EQ(script.sent() + script.side.events, "") << before;
  }
}

TEST(Exchange, AWithdrawalIsAddressedOnceThePeerIsKnown) {
  Script script("request abandon");
  script.play("MRA-REQ tick");
  ASSERT_EQ(script.sent(), "REJ4");
  EXPECT_EQ(script.side.sent[0].to, theirs);
}

TEST(Exchange, AnswersCarryTheTransactionAndADisconnectThePeersQp) {
  Script script("REQ");
  script.play("accept RTU disconnect");
  ASSERT_EQ(script.sent(), "REP DREQ");
  EXPECT_EQ(script.side.sent[0],
            (CmMessage{their_transaction, ours, theirs, wire::ConnectReply{}}));
  EXPECT_NE(script.side.sent[1].transaction, their_transaction);
  EXPECT_EQ(std::get<wire::DisconnectRequest>(script.side.sent[1].body).remote_qp_number, 22U);
}

TEST(Exchange, AReliableCarrierNeedsNoRepeatsOrLingering) {
  for (const char* before : {"request", "REQ", "REQ accept", "REQ reject", "SIDR_REQ answer"}) {
    EXPECT_EQ(Script(before, Delivery::reliable).side.exchange.deadline(), never) << before;
  }
  Script script("REQ accept", Delivery::reliable);
  script.play("abandon");
  EXPECT_EQ(script.sent(), "REJ28");
  EXPECT_TRUE(script.side.exchange.is_settled());
}

TEST(Stray, OnlyAReplyOrADisconnectIsAnswered) {
  const auto answer = [](const CmMessage::Body& body) {
    const auto message = answer_to_stray({their_transaction, theirs, ours, body});
    return message ? name_of(*message) : "";
  };
  EXPECT_EQ(answer(wire::DisconnectRequest{}), "DREP");
  EXPECT_EQ(answer(wire::ConnectReply{}), "REJ6");
  EXPECT_EQ(answer(wire::Reject{}) + answer(wire::ReadyToUse{}) + answer(wire::DisconnectReply{}),
            "");
}

}  // namespace
}  // namespace farwire::cm
