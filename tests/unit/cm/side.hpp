#pragma once

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "cm/ib/exchange.hpp"

namespace farwire::cm {

inline std::string name_of(const wire::CmMessage& message) {
  constexpr std::array names{"REQ",  "MRA",  "REJ",      "REP",     "RTU",
                             "DREQ", "DREP", "SIDR_REQ", "SIDR_REP"};
  const std::string name = names.at(message.body.index());
  const auto* reject = std::get_if<wire::Reject>(&message.body);
  return reject != nullptr ? name + std::to_string(static_cast<int>(reject->reason)) : name;
}

inline void append(std::string& words, const std::string& word) {
  words += (words.empty() ? "" : " ") + word;
}

// An exchange, with a record of what it has sent and told.
struct Side final : Exchange::Owner {
  explicit Side(uint32_t id, Exchange::Delivery delivery = Exchange::Delivery::lossy)
      : exchange(*this, wire::CommunicationId{id}, uint64_t{id} << 40, delivery) {}

  void send(const wire::CmMessage& message) override { sent.push_back(message); }
  void on_reply(const wire::ConnectReply& /*reply*/) override { append(events, "reply"); }
  void on_reply(const wire::ServiceReply& reply) override {
    append(events, "status" + std::to_string(static_cast<int>(reply.status)));
  }
  void on_established() override { append(events, "established"); }
  void on_rejected(const wire::Reject& reject) override {
    append(events, "rejected" + std::to_string(static_cast<int>(reject.reason)));
  }
  void on_unanswered(wire::Subject subject) override {
    append(events, subject == wire::Subject::request ? "unreachable" : "unconfirmed");
  }
  void on_disconnected(bool timed_out) override {
    append(events, timed_out ? "timed-out" : "disconnected");
  }
  void on_time_wait_over() override { append(events, "over"); }

  Exchange exchange;
  std::vector<wire::CmMessage> sent;
  std::string events;
};

}  // namespace farwire::cm
