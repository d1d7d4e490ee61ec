#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>

// The messages of the InfiniBand communication manager: InfiniBand Architecture Specification,
// volume 1, 12.6 and 12.11. Alternate paths and end-to-end contexts are left out.
namespace farwire::wire {

// Where they travel between hosts.
inline constexpr uint32_t management_qp = 1;
inline constexpr uint32_t management_key = 0x8001'0000;

using Gid = std::array<uint8_t, 16>;
template <size_t Size>
using PrivateData = std::array<std::byte, Size>;

enum class ServiceType : uint8_t { reliable = 0, unreliable = 1 };

// "Local" is the sender's side.
struct ConnectRequest {
  uint64_t service_id;
  uint64_t guid;
  uint32_t qp_number;
  uint32_t first_psn;
  uint8_t responder_resources;
  uint8_t initiator_depth;
  uint8_t remote_response_timeout;
  uint8_t local_response_timeout;
  ServiceType service_type;
  bool flow_control;
  bool has_srq;
  uint8_t retry_count;
  uint8_t rnr_retry_count;
  uint8_t max_cm_retries;
  uint16_t partition_key;
  uint8_t path_mtu;
  uint16_t local_lid;
  uint16_t remote_lid;
  Gid local_gid;
  Gid remote_gid;
  uint32_t flow_label;
  uint8_t traffic_class;
  uint8_t hop_limit;
  uint8_t ack_timeout;
  PrivateData<92> private_data;
  bool operator==(const ConnectRequest&) const = default;
};

// Which message a rejection or a receipt is about.
enum class Subject : uint8_t { request = 0, reply = 1, other = 2 };

// Asks for patience: an MRA.
struct Receipt {
  Subject subject;
  uint8_t service_timeout;
  bool operator==(const Receipt&) const = default;
};

enum class RejectReason : uint16_t {
  timeout = 4,
  invalid_communication_id = 6,
  invalid_service_id = 8,
  invalid_path_mtu = 26,
  consumer = 28,
};

struct Reject {
  Subject subject;
  RejectReason reason;
  PrivateData<148> private_data;
  // The start of the additional reject information, from the most significant bit, and its bytes.
  uint64_t information;
  uint8_t information_size;
  bool operator==(const Reject&) const = default;
};

struct ConnectReply {
  uint64_t guid;
  uint32_t qp_number;
  uint32_t first_psn;
  uint8_t responder_resources;
  uint8_t initiator_depth;
  uint8_t ack_delay;
  bool flow_control;
  bool has_srq;
  uint8_t rnr_retry_count;
  PrivateData<196> private_data;
  bool operator==(const ConnectReply&) const = default;
};

struct ReadyToUse {
  bool operator==(const ReadyToUse&) const = default;
};

struct DisconnectRequest {
  uint32_t remote_qp_number;
  bool operator==(const DisconnectRequest&) const = default;
};

struct DisconnectReply {
  bool operator==(const DisconnectReply&) const = default;
};

// Asks for the UD QP behind a service: SIDR_REQ.
struct ServiceRequest {
  uint64_t service_id;
  uint16_t partition_key;
  PrivateData<216> private_data;
  bool operator==(const ServiceRequest&) const = default;
};

enum class ServiceStatus : uint8_t { valid = 0, unsupported = 1, rejected = 2 };

struct ServiceReply {
  ServiceStatus status;
  uint64_t service_id;
  uint32_t qp_number;
  uint32_t queue_key;
  PrivateData<136> private_data;
  bool operator==(const ServiceReply&) const = default;
};

// Names one end of a connection within its host.
enum class CommunicationId : uint32_t {};

struct CmMessage {
  static constexpr size_t size = 256;
  // In the order of their attribute ids.
  using Body = std::variant<ConnectRequest, Receipt, Reject, ConnectReply, ReadyToUse,
                            DisconnectRequest, DisconnectReply, ServiceRequest, ServiceReply>;

  uint64_t transaction;
  CommunicationId from;  // A ServiceReply has none.
  CommunicationId to;    // Neither kind of request has one.
  Body body;

  // Empty for anything but a CM message of a kind above.
  static std::optional<CmMessage> parse(std::span<const std::byte> mad);
  std::array<std::byte, size> emit() const;
  bool operator==(const CmMessage&) const = default;
};

// The start of a request's private data under rdma_cm: annex A11 of the specification.
struct IpHeader {
  static constexpr size_t size = 36;

  bool is_ipv4;
  uint16_t source_port;
  Gid source;  // An IPv4 address is in its mapped form.
  Gid destination;

  static std::optional<IpHeader> parse(std::span<const std::byte, size> bytes);
  void emit(std::span<std::byte, size> bytes) const;
  bool operator==(const IpHeader&) const = default;
};

}  // namespace farwire::wire
