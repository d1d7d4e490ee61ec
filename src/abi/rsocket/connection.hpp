#pragma once

#include <deque>
#include <memory>

#include "abi/engine_calls.hpp"
#include "abi/rsocket/pages.hpp"
#include "cm/rsocket/stream.hpp"

namespace farwire::rsocket {

// What a program can choose before it connects. The defaults are rdma-core's.
struct Sizes {
  uint32_t send_buffer = 1 << 17;
  uint32_t receive_buffer = 1 << 17;
  uint32_t sends = 384;
  uint32_t receives = 384;
  uint32_t inline_data = 64;
};

// A stream on a QP, with a protection domain of its own. It never waits, and has no lock.
class Connection {
 public:
  // Gives the id its QP, and posts the receives.
  static Result<std::unique_ptr<Connection>> create(rdma_cm_id& id, const Sizes& sizes);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  Stream& stream() { return *stream_; }
  // Takes the completions, and says whether there were any.
  bool poll();
  // Nothing is sent before this.
  void on_established() { is_established_ = true; }
  // An errno, once a request has failed or the peer has broken the protocol.
  int error() const { return error_; }
  // Whether the QP has stopped, as it does when either side disconnects.
  bool is_flushed() const { return is_flushed_; }

  bool can_send() { return room() != 0; }
  // Takes what it can.
  size_t send(std::span<const std::byte> data);
  // It leaves when there is room.
  void send_control(const Stream::Post& post) { controls_.push_back(post); }
  // Tells the peer of room and credits, and sends what waits.
  void send_controls();
  bool is_sending() const { return !in_flight_.empty() || !controls_.empty(); }

  // Readable once a completion has come after arm().
  int descriptor() const { return channel_->fd; }
  void arm();
  void take_event();

 private:
  Connection(rdma_cm_id& id, const Sizes& sizes, Pages pages);
  Result<> prepare();
  void post_receive(uint32_t slot);
  void on_completion(const ibv_wc& completion);
  size_t room();
  void post(const Stream::Post& post, std::span<const std::byte> data);

  rdma_cm_id& id_;
  Sizes sizes_;
  // iWARP has no immediate data, so there a message is a Send of its own.
  bool uses_sends_;
  Pages pages_;
  std::span<std::byte> outgoing_;
  std::byte* slots_ = nullptr;
  ibv_pd* domain_ = nullptr;
  ibv_comp_channel* channel_ = nullptr;
  ibv_cq* completions_ = nullptr;
  ibv_mr* open_to_peer_ = nullptr;
  ibv_mr* own_ = nullptr;
  std::optional<Stream> stream_;

  bool is_established_ = false, is_armed_ = false, is_flushed_ = false;
  int error_ = 0;
  uint64_t staged_ = 0, released_ = 0;  // Positions in `outgoing_`, never wrapped.
  std::deque<uint64_t> in_flight_;      // Where `staged_` was after each post.
  std::deque<Stream::Post> controls_;
};

}  // namespace farwire::rsocket
