#pragma once

#include <optional>
#include <vector>

#include "transport/roce/channel.hpp"

namespace farwire::roce {

// The receiving half of an RC or UC QP: puts packets in order for the core's responder, and answers
// them. InfiniBand Architecture Specification, volume 1, 9.7. It has no socket, clock or lock.
class Receiver {
 public:
  explicit Receiver(const Channel& channel)
      : channel_(channel), expected_(channel.qp.attributes().rq_psn) {}

  // Any request is safe. Reads, atomics and errors are answered at once; ACKs wait, to be joined.
  void on_request(const wire::Packet& packet);

  bool owes_data() const { return !answers_.empty(); }
  // Sends a bounded burst of the data that is owed, and once that has all gone, the ACK.
  void answer();

  // Whether one of the latest responses can have had this PSN.
  bool has_answered(wire::Psn psn) const;

 private:
  struct Answer {
    wire::Psn psn;
    bool is_atomic;
    bool first;
    uint32_t key;
    uint32_t remaining;
    uint64_t address_or_value;
  };
  struct Acknowledgement {
    wire::Psn psn;
    wire::Aeth aeth;
  };
  // The Send or Write that has begun and not ended.
  struct Message {
    wire::Verb verb;
    uint32_t received;
    uint32_t key;
    uint32_t length;
    uint64_t address;
  };
  struct ExecutedAtomic {
    wire::Psn psn;
    uint64_t original;
  };

  void on_unreliable(const wire::Packet& packet);
  void on_duplicate(const wire::Packet& packet);
  void explain_first_psn(wire::Psn psn);
  void on_gap(wire::Psn psn);
  core::Verdict execute(const wire::Packet& packet);
  core::Verdict take_data(const wire::Packet& packet);
  core::Verdict place(Message& message, const wire::Packet& packet);
  core::Verdict start_read(const wire::Headers& request);
  core::Verdict execute_atomic(const wire::Headers& request);
  void refuse(wire::Psn psn, core::Verdict verdict);

  void acknowledge(wire::Psn psn, wire::Aeth::Kind kind, uint8_t value);
  wire::Aeth positive() const {
    return {wire::Aeth::Kind::ack, wire::Aeth::no_credit_count, message_count_ & 0xff'ffff};
  }
  void send_data(uint32_t most_packets);
  bool send_next(Answer& answer);

  const Channel& channel_;
  wire::Psn expected_;
  uint32_t message_count_ = 0;
  bool has_begun_ = false;  // The first PSN has been seen, or complained of.
  bool has_refused_ = false;
  std::optional<Message> message_;
  std::optional<wire::Psn> last_ahead_;  // Set while expected_ has been NAKed.
  std::optional<Acknowledgement> acknowledgement_;
  std::vector<Answer> answers_;
  std::vector<ExecutedAtomic> atomics_;  // The latest, so that a repeat is answered and not run.
};

}  // namespace farwire::roce
