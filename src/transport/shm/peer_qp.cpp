#include "transport/shm/peer_qp.hpp"

#include "core/qp/explanation.hpp"

namespace farwire::shm {

std::optional<QpRecord::Executed> PeerQp::meet() {
  record_ = &look_up();
  const uint32_t status = record_->status.load();
  const QpRecord::Executed executed = record_->executed.load();
  const bool reliable = qp_.is_reliable();
  // Once messages have flowed, nobody here knows which PSN an adapter would expect.
  const bool psn_fits =
      !reliable || executed.messages != 0 || record_->first_psn == qp_.attributes().sq_psn;
  if ((status & QpRecord::open_bit) == 0 || record_->peer_qp != qp_.qp_num ||
      record_->reliable != reliable || !psn_fits) {
    return std::nullopt;
  }
  status_ = status;
  generation_ = record_->claim.load().generation;
  return executed;
}

// It is too late while the peer is executing `next`, and too early while it is still before that.
// The claim is read first, so that the swap fails if the peer gets there meanwhile.
bool PeerQp::revoke(uint32_t next) {
  QpRecord::Claim claim = record_->claim.load();
  if (claim.epoch != epoch() || claim.end == next + 1 ||
      record_->executed.load().messages != next) {
    return false;
  }
  const auto raised = static_cast<uint16_t>(claim.generation + 1);
  if (!record_->claim.compare_exchange_strong(claim, {claim.epoch, raised, claim.end}))
    return false;
  generation_ = raised;
  return true;
}

std::optional<uint32_t> PeerQp::executed() const {
  if (!is_met()) return std::nullopt;
  const uint32_t messages = record_->executed.load().messages;
  if (static_cast<Epoch>(record_->status.load()) != epoch()) return std::nullopt;
  return messages;
}

bool PeerQp::has_closed() const {
  const uint32_t status = look_up().status.load();
  return status != 0 && (status & QpRecord::open_bit) == 0;
}

std::string PeerQp::why_failed(const core::SendRequest& request, ibv_wc_status status) const {
  if (status == IBV_WC_RETRY_EXC_ERR) return fmt::format("QP {:#x} {}", number_, why_silent());
  const bool is_refusal = status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR;
  if (!is_refusal || link_.state() != Link::State::open || record_ == nullptr) return {};
  if (request.opcode == core::Opcode::send) {
    return status == IBV_WC_REM_INV_REQ_ERR ? "it is longer than the peer's receive" : "";
  }
  return core::why_denied(link_.peer().keys(), {record_->domain, record_->access}, std::nullopt,
                          request.opcode, request.remote.key, request.remote.address,
                          request.length);
}

std::string PeerQp::why_silent() const {
  if (link_.state() != Link::State::open || link_.peer_has_died()) {
    return "is in no running process: its owner has ended, or dest_qp_num is wrong";
  }
  const QpRecord& peer = look_up();
  const uint32_t status = peer.status.load();
  if (status == 0) return "has not reached RTR, or dest_qp_num is wrong";
  if ((status & QpRecord::open_bit) == 0) return "is in error, or has been reset or destroyed";
  if (peer.peer_qp != qp_.qp_num) {
    return fmt::format("is connected to QP {:#x}, not to this one", peer.peer_qp);
  }
  if (!peer.reliable) return "is a UC QP";
  if (peer.first_psn == qp_.attributes().sq_psn) return "was not ready in time";
  return fmt::format("has rq_psn {:#x}, and this QP has sq_psn {:#x}", peer.first_psn,
                     qp_.attributes().sq_psn);
}

}  // namespace farwire::shm
