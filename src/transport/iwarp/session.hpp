#pragma once

#include <optional>

#include "transport/iwarp/receiver.hpp"

namespace farwire::iwarp {

// The protocol of one QP from the end of the handshake on, with no I/O: the socket driver, the
// tests and the fuzzer all drive this. Calls come with the worker's lock and the QP's lock held.
class Session {
 public:
  struct Intake {
    size_t consumed = 0;
    bool lacks_receive = false;  // For the FPDU after those. Offer it again later.
    bool has_write = false;      // A Write has ended...
    bool has_fetch = false;      // ...or a Read or an atomic has come.
  };
  // What broke the stream. The QP is in error.
  struct Ending {
    wire::Terminate terminate;
    bool is_theirs;  // Otherwise we owe the peer that message.
  };

  Session(core::QueuePair& qp, const Agreement& agreement)
      : qp_(qp),
        has_crc_(agreement.crc),
        sender_(qp, agreement),
        receiver_(qp, sender_, agreement) {}

  // Takes the whole FPDUs at the start of `bytes`. Any bytes are safe. If there is an outbox,
  // answers go there at once, so that a short Read sees nothing that was sent after it.
  Intake receive(std::span<const std::byte> bytes, Outbox* outbox);
  // As Sender::fill.
  void fill(Outbox& outbox);
  // The FPDU at the start of `bytes` has waited too long for a receive.
  void give_up_on(std::span<const std::byte> bytes);

  Sender& sender() { return sender_; }
  const std::optional<Ending>& ending() const { return ending_; }

 private:
  bool is_running() const { return qp_.can_receive() && !sender_.failure(); }
  void end(const Ending& ending);
  void on_terminate(std::span<const std::byte> segment);
  void check_source();

  core::QueuePair& qp_;
  bool has_crc_;
  Sender sender_;
  Receiver receiver_;
  std::optional<Ending> ending_;
};

}  // namespace farwire::iwarp
