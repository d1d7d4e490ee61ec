#pragma once

#include <optional>
#include <span>

#include "core/qp/queue_pair.hpp"
#include "transport/shm/link.hpp"

namespace farwire::shm {

// The receiving side of a connected QP: keeps its QpRecord current, and feeds the requests that
// come by ring to the core's responder. Calls come with the QP's lock held.
class Target {
 public:
  Target(core::QueuePair& qp, Presence& presence);
  ~Target() { close(); }
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;

  Epoch epoch() const { return epoch_; }
  void on_modified();
  void on_receive_posted() {
    const core::ReceiveQueue& receives = qp_.receives();
    const uint32_t length = usable_length(receives.at(receives.tail() - 1));
    credits_ = {credits_.posted + 1,
                receives.size() == 1 ? length : std::min(credits_.shortest, length)};
    if (qp_.keys().withdrawals() != withdrawals_) [[unlikely]] {
      return count_shortest_receive();
    }
    record_.credits.store(credits_, std::memory_order_release);
  }
  // Tells the peer to start nothing more. It needs only the worker's lock.
  void close() { record_.status.store(static_cast<uint16_t>(epoch_)); }

  // With the worker's lock held too.
  void on_request(Link& link, const Header& header, std::span<const std::byte> body)
      REQUIRES(worker_lock);
  void forget_view() { view_ = {}; }

 private:
  using Outcome = std::optional<Refusal>;  // Empty for a request that was executed.

  // 0 for a receive that may fail, which a sender must then hear of.
  uint32_t usable_length(const core::ReceiveRequest& receive) const {
    for (const ibv_sge& segment : receive.segments()) {
      if (!qp_.keys().vouch_for(segment, qp_.domain())) return 0;
    }
    return receive.length;
  }
  void count_shortest_receive();
  void take_request(Link& link, const Header& header, std::span<const std::byte> body)
      REQUIRES(worker_lock);
  bool claim(Link& link, const Header& header) REQUIRES(worker_lock);
  void note_executed(Link& link, const Header& header, bool used_receive);
  core::Arrival arrival_of(const Header& header, host::Path path) const;
  Outcome take_send(const Header& header, std::span<const std::byte> payload);
  Outcome execute(Link& link, const Header& header, std::span<const std::byte> body);
  Outcome fetch_send(Link& link, const Header& header, const Range& source);
  std::optional<Outcome> fetch_in_lane(Link& link, memory::Lane& lane, const Header& header,
                                       const Range& source);
  Outcome write(const Header& header, const Range& rest, std::span<const std::byte> payload);
  Outcome read(Link& link, const Header& header, const Range& rest);
  Outcome read_aside(Link& link, const Header& answer, core::Reached source, uint32_t size);
  Outcome atomic(Link& link, const Header& header, const Range& word,
                 core::AtomicOperands operands);

  core::QueuePair& qp_;
  QpRecord& record_;
  std::atomic<bool>& busy_;
  Epoch epoch_;
  uint16_t lid_;
  QpRecord::Credits credits_{};
  uint32_t withdrawals_ = 0;  // When the receives were last counted.
  QpRecord::Executed executed_{};
  uint32_t claimed_end_ = 0;
  uint32_t received_ = 0;  // Of the Send that is arriving.
  host::Path path_ = host::Path::ring;
  bool awaits_resend_ = false;
  bool drops_message_ = false;
  View view_;
};

}  // namespace farwire::shm
