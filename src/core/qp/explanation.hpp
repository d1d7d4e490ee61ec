#pragma once

#include <string>
#include <string_view>

#include "core/qp/responder.hpp"

// Says in words which rule a request has broken. Nothing here decides anything.
namespace farwire::core {

class Device;

std::string_view name_of(Opcode opcode);
std::string_view name_of(ibv_wc_status status);
// As in "Write of 512 bytes (wr_id 7)".
std::string describe(Opcode opcode, uint64_t length, uint64_t id);

// Why a QP with these rules refuses a Write, a Read or an atomic. Empty if it would not.
std::string why_denied(const KeyView& keys, RemoteRules rules, std::optional<QpSerial> qp,
                       Opcode opcode, uint32_t key, uint64_t iova, uint64_t length);
// Why a request's own segments cannot be used.
std::string why_unusable(const KeyView& keys, DomainId domain, std::span<const ibv_sge> segments,
                         Right right);
// What the requester alone can say about a failure.
std::string why_failed(const QueuePair& qp, const SendRequest& request, ibv_wc_status status);
// Why a request could not be posted.
std::string why_refused(const QueuePair& qp, const ibv_send_wr& posted, int error);
void explain_refused_receive(const Device& device, std::string_view call, const ReceiveQueue& queue,
                             const ibv_recv_wr& posted);

}  // namespace farwire::core
