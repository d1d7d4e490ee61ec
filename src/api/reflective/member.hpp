#pragma once

#include <memory>

#include "api/mesh.hpp"
#include "api/reflective/journal.hpp"
#include "api/reflective/protocol/replica.hpp"

namespace farwire::detail {

// What a ReflectiveMemory holds: a replica, and the links and the time that drive it.
class Member final : Hub::Observer, reflective::Replica::Network {
 public:
  explicit Member(const ReflectiveConfig& config);
  ~Member() override;

  Hub& hub() const { return *hub_; }
  int id() const { return id_; }
  int count() const { return static_cast<int>(peers_.size()); }
  std::span<std::byte> copy() const { return copy_; }

  // All that follows needs the hub's lock.

  reflective::Replica& replica() { return replica_; }
  // After a call that has changed the replica. The first is enough after a write or a read.
  void follow_up();
  void advance();
  // False if the deadline came first.
  bool flush(Instant deadline);
  int event_descriptor();

  bool is_lock_claimed = false;  // By a thread of this process.

 private:
  // Where the sender takes placed writes.
  struct Door {
    reflective::Type type = reflective::Type::door;
    uint32_t key;
    uint64_t address;
    uint64_t salt;
  };
  struct Peer {
    std::vector<Address> addresses;
    Link* link = nullptr;
    bool is_linked = false;
    std::optional<reflective::Journal> journal;
    std::optional<Door> door;
    Instant next_dial{};
    Timeout redial_pause{};
  };

  void on_open(Link& link) override;
  void on_end(Link& link) override;
  void on_control(Link& link, const Message& message) override;
  void on_progress() override { advance(); }
  Instant on_turn(Instant now) override;

  Instant now() override { return Clock::now(); }
  void send(int member, std::span<const std::byte> message, bool is_urgent) override;
  bool is_backed_up(int member) override;
  void cut(int member, std::string_view cause) override;
  bool place(int member, const reflective::Write& write) override;
  std::optional<reflective::Write> next_placed(int member) override;
  void write_to(Peer& peer, size_t offset, std::span<const std::byte> bytes);
  size_t area_of(int member) const;

  const int id_;
  const Timeout patience_;
  std::vector<Peer> peers_;
  // The journals and then the copy. The engine is fastest when a QP keeps to one region.
  Block memory_;
  std::span<std::byte> copy_;
  Pages stored_;
  reflective::Replica replica_;
  std::shared_ptr<Hub> hub_;
  std::unique_ptr<Mesh> mesh_;
  Place place_;

  Instant turn_at_{};  // When the library's thread comes next, at the latest.
  uint32_t calls_ = 0, journals_ = 0;
  bool has_notification_ = false;
  std::optional<Flag> event_flag_;
};

}  // namespace farwire::detail
