#include "transport/iwarp/session.hpp"

namespace farwire::iwarp {
namespace {

using wire::Fault;
using wire::FaultKind;
using wire::Terminate;
using Kind = Receiver::Outcome::Kind;

ibv_event_type event_for(Fault fault) {
  switch (wire::kind_of(fault)) {
    case FaultKind::access: return IBV_EVENT_QP_ACCESS_ERR;
    case FaultKind::request: return IBV_EVENT_QP_REQ_ERR;
    default: return IBV_EVENT_QP_FATAL;
  }
}

ibv_wc_status status_for(Fault fault) {
  switch (wire::kind_of(fault)) {
    case FaultKind::access: return IBV_WC_REM_ACCESS_ERR;
    case FaultKind::request: return IBV_WC_REM_INV_REQ_ERR;
    default: return IBV_WC_REM_OP_ERR;
  }
}

}  // namespace

Session::Intake Session::receive(std::span<const std::byte> bytes, Outbox* outbox) {
  Intake intake;
  while (is_running()) {
    const auto fpdu = wire::Fpdu::first_of(bytes.subspan(intake.consumed));
    if (!fpdu) break;
    if (has_crc_ && !fpdu->has_valid_crc()) [[unlikely]] {
      end({{Fault::crc}, false});
      break;
    }
    const Receiver::Outcome outcome = receiver_.on_segment(fpdu->segment);
    switch (outcome.kind) {
      case Kind::taken: break;
      case Kind::written: intake.has_write = true; break;
      case Kind::asked:
        intake.has_fetch = true;
        if (outbox != nullptr) sender_.fill_answers(*outbox);
        check_source();
        break;
      case Kind::no_receive: intake.lacks_receive = true; return intake;
      case Kind::failed_receive: qp_.raise(event_for(outcome.fault)); [[fallthrough]];
      case Kind::refused: end({Terminate::about(outcome.fault, fpdu->segment), false}); break;
      case Kind::terminated: on_terminate(fpdu->segment); break;
    }
    intake.consumed += fpdu->bytes.size();
  }
  return intake;
}

void Session::fill(Outbox& outbox) {
  sender_.fill(outbox);
  check_source();
}

void Session::check_source() {
  if (sender_.lost_source() && !ending_) [[unlikely]] {
    end({*sender_.lost_source(), false});
  }
}

void Session::give_up_on(std::span<const std::byte> bytes) {
  end({Terminate::about(Fault::no_buffer, wire::Fpdu::first_of(bytes)->segment), false});
}

// For the faults that it found itself, the core has put the QP in error already.
void Session::end(const Ending& ending) {
  ending_ = ending;
  if (!ending.is_theirs) qp_.counters().count(host::Drop::corrupt);
  sender_.retire();
  qp_.enter_error(event_for(ending.terminate.fault));
}

// A Send or a Write has usually completed by now, so the event is all that tells of its fate.
void Session::on_terminate(std::span<const std::byte> segment) {
  const Terminate terminate = Terminate::parse(segment.subspan(wire::DdpHeader::untagged_size))
                                  .value_or(Terminate{Fault::stream_catastrophe});
  sender_.retire();
  if (terminate.culprit && sender_.is_of_oldest(terminate.culprit->header)) {
    qp_.raise(event_for(terminate.fault));
    qp_.sends().fail(status_for(terminate.fault));
  }
  end({terminate, true});
}

}  // namespace farwire::iwarp
