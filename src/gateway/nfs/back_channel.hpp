#pragma once

#include <array>

#include "gateway/nfs/buffers.hpp"
#include "gateway/nfs/header.hpp"
#include "gateway/nfs/records.hpp"

namespace farwire::nfs {

// The calls of an NFSv4.1 server to its client: RFC 8167. They are always inline, and have credits
// and XIDs of their own.
class BackChannel {
 public:
  static constexpr uint32_t most_in_flight = 4;

  // It tags its Sends and its records with the numbers from `first_tag`.
  BackChannel(RawConnection& client, RecordStream& server, size_t send_size, uint64_t first_tag);

  // Returns why the call was dropped, if it was.
  std::string_view on_call(uint32_t xid, ByteView call);
  // The client's reply, or its RDMA_ERROR. Says whether a call was waiting for it.
  bool on_answer(const Envelope& answer);
  // For any one answer.
  bool has_waited(Clock::duration time) const;

  bool owns(uint64_t tag) const { return tag >= first_tag_; }
  void on_sent(uint64_t tag);
  void on_written(uint64_t tag);

 private:
  struct Callback {
    std::optional<uint32_t> awaited_xid;
    Clock::time_point sent_at;
    bool is_being_sent = false;
    std::vector<std::byte> reply;  // Until the server has it.

    bool is_free() const { return !awaited_xid && !is_being_sent && reply.empty(); }
  };
  struct Waiting {
    uint32_t xid;
    std::vector<std::byte> send;
  };

  void send_waiting();

  RawConnection& client_;
  RecordStream& server_;
  size_t send_size_;
  uint64_t first_tag_;
  Registered sends_;
  uint32_t credits_ = 1;
  std::array<Callback, most_in_flight> callbacks_;
  std::deque<Waiting> waiting_;
};

}  // namespace farwire::nfs
