#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "gateway/lnet/message.hpp"
#include "util/time.hpp"

namespace farwire::lnet {

// Real nodes give a transfer up after 49 s.
inline constexpr Duration peers_patience = 49s;
// What waits for a peer holds up others. That is not worth it for one which takes nothing so long.
inline constexpr Duration patience_with_a_stuck_peer = 5s;

class Buffers;

// The room for one payload. It counts against the shares of its two peers until it is destroyed.
class Buffer {
 public:
  std::span<std::byte> bytes() const {
    return hold_ ? std::span(hold_->memory, hold_->size) : std::span<std::byte>();
  }
  // The source is then no longer to blame for it.
  void note_filled();

 private:
  friend class Buffers;
  struct Hold {
    Buffers& pool;
    Nid from, to;
    std::byte* memory;
    size_t size;
    bool is_filled = false;
  };
  struct GiveBack {
    void operator()(Hold* hold) const;
  };

  std::unique_ptr<Hold, GiveBack> hold_;
};

struct Packet {
  Header header;
  Buffer payload;
  Instant arrival{};
};

// All payloads, within a limit and with a share for each peer. Small ones, such as pings and
// Lustre's requests, are counted apart, and so find room while bulk data has taken all that it may.
class Buffers {
 public:
  Buffers(size_t limit, size_t share) : limit_(limit), share_(share) {}
  ~Buffers();
  Buffers(const Buffers&) = delete;
  Buffers& operator=(const Buffers&) = delete;

  bool has_room(Nid from, Nid to, size_t size) const;
  // Whether or not there is room.
  Buffer take(Nid from, Nid to, size_t size);
  Packet make_packet(const Header& header, ByteView payload);
  // Each of these is for payloads of that size's class.
  bool is_full(size_t size) const;
  bool is_share_full(Nid to, size_t size) const;
  // Whether some wait for the peer, and it has taken none for long.
  bool is_stuck(Nid to, size_t size, Instant now) const;

  size_t used() const { return used_[0] + used_[1]; }
  // It grows whenever there may be more room.
  uint64_t releases() const { return releases_; }

 private:
  friend class Buffer;
  struct Account {
    size_t sending = 0;   // Of the buffers that it is filling.
    size_t expected = 0;  // Of those that others are filling for it.
    size_t queued = 0;
    Instant last_departure = Clock::now();
  };

  using Key = std::pair<Nid, bool>;  // And whether it is for large payloads.

  Account account_of(Key key) const;
  void close_if_empty(Key key);
  void end_filling(Buffer::Hold& hold);
  void give_back(Buffer::Hold& hold);
  std::byte* map_block(size_t size);

  size_t limit_, share_;
  std::array<size_t, 2> used_{};  // By small payloads, and by large ones.
  size_t spare_ = 0;
  uint64_t releases_ = 0;
  std::map<Key, Account> accounts_;
  std::multimap<size_t, std::byte*> spare_blocks_;  // Fresh pages would each cost a fault.
};

}  // namespace farwire::lnet
