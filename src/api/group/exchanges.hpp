#pragma once

#include "api/link/link.hpp"

namespace farwire::detail {

class Team;

// What a collective call is. It starts each of its messages, so that members who disagree find out.
struct Step {
  enum class Operation : uint8_t {
    barrier,
    broadcast,
    reduction,
    all_gather,
    gather,
    scatter,
    all_to_all,
    failure
  };

  Operation operation;
  Arithmetic arithmetic{};
  int32_t root = 0;  // For a failure, its Errc.
  uint64_t size = 0;
  Epoch number = 0;  // Of the call.
};

// Moves the data of a group's collective calls. A member whose call fails tells all who may be
// waiting for it, and so the failure reaches everyone. All calls need the hub's lock.
class Exchanges {
 public:
  using In = std::span<const std::byte>;
  using Out = std::span<std::byte>;
  static constexpr int nobody = -1;
  // More is moved in several pieces.
  static constexpr size_t largest_piece = size_t{1} << 20;

  explicit Exchanges(Team& team) : team_(team) {}

  template <class Body>
  void collectively(const Step& step, Instant deadline, Body body) {
    begin(step, deadline);
    try {
      body();
    } catch (const Error& error) {
      failure_ = error;
    } catch (const std::bad_alloc&) {
      failure_ = Error(Errc::system, "a member is out of memory");
    }
    end();
  }

  // These are for the body. With `combines`, what comes is combined with what `in` has.
  void exchange(int to, In out, int from, Out in, bool combines = false);
  void pass(int to, In out) { exchange(to, out, nobody, {}); }
  void await(int from, Out in, bool combines = false) { exchange(nobody, {}, from, in, combines); }

  void on_open(Link& link);

 private:
  // Stands for a long piece, which its receiver reads. An empty message then says that it has.
  struct Offer {
    uint64_t address;
    uint64_t key;
  };

  void begin(const Step& step, Instant deadline);
  void end();
  bool send_piece(int to, In piece, Registration& in_place);
  In receive_piece(int from, Out piece, bool combines, Message& message);
  void send(int to, In data);
  Message next_from(int member);
  void look_for_disagreement() const;
  [[noreturn]] void fail_for_disagreement(int member, const Step& theirs) const;
  void report_failure(Link& link) const;

  Team& team_;
  std::optional<Step> step_;  // While a collective call runs.
  Epoch calls_ = 0;
  Instant deadline_ = never;
  std::optional<Error> failure_;
  std::optional<Block> scratch_;  // For long pieces that are to be combined.
  std::optional<Block> outgoing_;
};

}  // namespace farwire::detail
