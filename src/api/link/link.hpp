#pragma once

#include <optional>

#include "api/hub/hub.hpp"
#include "api/link/dialler.hpp"
#include "api/link/messenger.hpp"
#include "api/link/replies.hpp"
#include "api/link/transfers.hpp"
#include "api/provider/block.hpp"

namespace farwire::detail {

// A request to connect. It is rejected unless a link takes it.
struct Incoming {
  const CmEvent& event;
  Hello hello;
  CmId id;
  Verdict verdict = Verdict::failed;
};

// The life of one RC connection at a time. It may connect again after it has ended. Everything here
// and in its parts needs the hub's lock, and only the calls that say so wait.
class Link {
 public:
  static constexpr Timeout tick = 1s;
  // How long to wait for the answer to a goodbye.
  static constexpr Timeout goodbye_time = 1s;
  // Marks the wr_id of a receive.
  static constexpr uint64_t receive_bit = uint64_t{1} << 63;

  Link(Hub& hub, int peer) : hub_(hub), peer_(peer) {}

  Hub& hub() const { return hub_; }
  int peer() const { return peer_; }
  std::shared_ptr<Link> shared() { return {hub_.shared_from_this(), this}; }
  Transfers& transfers() { return transfers_; }
  Messenger& messages() { return messages_; }
  Replies& replies() { return replies_; }

  void dial(Dialling dialling);
  // Gives up any dialling of its own.
  void accept(Incoming& incoming, const Greeting& greeting);
  // Waits until the peer has all that was sent and put. False if that is not known.
  bool await_delivery(Instant deadline);
  // Begins an orderly end. The peer completes it.
  void say_goodbye();
  // The link ends with the hub's next progress().
  void abort(Errc code, std::string_view cause);

  bool is_idle() const { return state_ == State::idle; }
  bool is_dialling() const { return state_ == State::dialling; }
  // Whether a request of ours may be on its way.
  bool is_calling() const { return is_dialling() && cm_; }
  bool is_open() const { return state_ == State::open; }
  bool was_open() const { return was_open_; }
  bool has_ended() const { return state_ == State::ended; }
  bool is_closed() const { return has_ended() && error_->code() == Errc::closed; }
  bool is_in_use() const { return !is_idle() && !has_ended(); }
  bool was_answered() const { return dialler_ && dialler_->was_answered(); }
  const Error& error() const { return *error_; }
  // A plain copy would share its text with ours, by a count that ThreadSanitizer does not see.
  [[noreturn]] void throw_error() const { throw Error(error_->code(), error_->what()); }
  // Waits while the link is being made or ended, then throws unless it is open.
  void require_open() {
    if (!is_open()) [[unlikely]] {
      await_open();
    }
  }
  const Device& device() const { return cm_.device(); }
  const Hello& peer_hello() const { return peer_hello_; }
  const Address& peer_address() const { return cm_.peer_address(); }
  Route route() const { return cm_.route(); }
  // Whether a Write takes no system call and lands in order, with no thread of its target involved.
  bool has_cheap_writes() const { return carrier() != Carrier::socket; }
  bool is_on_shared_memory() const { return carrier() == Carrier::shared_memory; }

  SendQueue& queue() { return queue_; }
  // For those who may not wait.
  bool has_room(uint32_t requests, size_t staged = sizeof(uint64_t)) const {
    return is_open() && !messages_.is_backed_up() && queue_.has_room(requests, staged);
  }
  void ring() {
    queue_.ring();
    if (queue_.error() != 0) [[unlikely]] {
      on_refused_request();
    }
  }

  // For the hub, and for its messenger.

  void on_completion(const ibv_wc& completion);
  void on_ready();
  void on_tick(bool is_awaited);
  Instant on_turn(Instant now);
  bool is_behind() const { return is_open() && messages_.is_behind(); }
  bool stop_if_failing();
  void bury();

 private:
  enum class State : uint8_t { idle, dialling, accepting, open, failing, stopped, ended };

  enum class Carrier : uint8_t { shared_memory, adapter, socket };

  // setup.cpp
  Service::Token subscribe();
  void on_event(const CmEvent& event);
  void on_dial_event(const CmEvent& event);
  void try_way();
  void give_up_way(const Error& error);
  void create_qp();
  void establish(Hello hello);
  void open();

  // link.cpp
  Carrier carrier() const;
  void reset();
  void release();
  void await_open();
  void on_refused_request();

  Hub& hub_;
  int peer_;
  State state_ = State::idle;
  Hello peer_hello_;
  SendQueue queue_;
  Transfers transfers_{*this};
  Messenger messages_{*this};
  Replies replies_{*this};

  std::optional<Seats::Seat> seat_;
  std::optional<Pages> buffers_;
  Registration registration_;
  CmConnection cm_;
  Service::Token token_ = 0;
  std::optional<Error> error_;
  bool was_open_ = false, is_leaving_ = false;
  mutable std::optional<Carrier> carrier_;
  int silent_ticks_ = 0;
  Ticket probe_ = 0;

  std::optional<Dialler> dialler_;
  Instant deadline_ = never, retry_at_ = never;
};

}  // namespace farwire::detail
