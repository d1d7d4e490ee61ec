#pragma once

#include <optional>
#include <string>

#include "core/qp/queue_pair.hpp"
#include "transport/shm/link.hpp"

namespace farwire::shm {

// What a connected QP can tell of its peer from that one's QpRecord, with no help from its process.
class PeerQp {
 public:
  PeerQp(const core::QueuePair& qp, Link& link)
      : qp_(qp), link_(link), number_(qp.attributes().dest_qp_num) {}

  uint32_t number() const { return number_; }
  // With an open link. If the peer is ready for this QP, it says how far that has got.
  std::optional<QpRecord::Executed> meet();
  void forget() { status_ = 0; }
  bool is_met() const { return status_ != 0; }
  // Whether it is still the QP that was met, and takes requests.
  bool is_open() const { return is_met() && is_unchanged() && !link_.peer_has_died(); }

  // These need a meeting.
  bool is_unchanged() const { return record_->status.load() == status_; }
  const QpRecord& record() const { return *record_; }
  Epoch epoch() const { return static_cast<Epoch>(status_); }
  // By the peer's own rule. Hold a lane, and see first that the peer is open.
  core::RemoteAccess check_access(core::Opcode opcode, uint32_t key, uint64_t iova, uint32_t length,
                                  core::Mover mover) const {
    const core::RemoteRules rules{record_->domain, record_->access.load(std::memory_order_relaxed)};
    return core::check_remote_access(link_.peer().keys(), rules, opcode, key, iova, length, mover);
  }

  // The messages that it has executed. A closed QP still shows that, until it is connected again.
  std::optional<uint32_t> executed() const;
  // What messages must carry so as not to count as taken back.
  uint16_t generation() const { return generation_; }
  // Takes back the revocable message `next` and all behind it, unless it has been claimed.
  bool revoke(uint32_t next);
  // With a link that has been open: whether the QP was closed, and did not just die with its
  // process.
  bool has_closed() const;
  std::string why_failed(const core::SendRequest& request, ibv_wc_status status) const;

 private:
  QpRecord& look_up() const { return link_.peer().presence().qps[host::within_slot(number_)]; }
  std::string why_silent() const;

  const core::QueuePair& qp_;
  Link& link_;
  QpRecord* record_ = nullptr;
  uint32_t status_ = 0;  // What the record said at the meeting.
  uint32_t number_;
  uint16_t generation_ = 0;
};

}  // namespace farwire::shm
