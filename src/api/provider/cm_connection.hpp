#pragma once

#include "api/provider/device.hpp"

namespace farwire::detail {

// A provider, and an address that it might reach.
struct Way {
  Stack* stack;
  Address address;
};
std::vector<Way> ways_to(const std::vector<Address>& addresses, Provider provider);

// An id of rdma_cm with its QP, from the first step of connecting. Its owner passes it the id's
// events. A step that fails throws an Error with the bare cause.
class CmConnection {
 public:
  enum class Progress { pending, routed, established };

  // Both take the token that is to get the id's events.
  void resolve(Way way, std::optional<Address> source, Service::Token token);
  void adopt(const CmEvent& request, CmId id, Service::Token token);
  Progress on_event(const CmEvent& event);
  // Once it is routed or adopted. False, with errno, if the device refuses those attributes.
  // Otherwise they now say what it has granted.
  bool create_qp(ibv_pd* domain, ibv_qp_init_attr& attributes, Timeout peer_timeout);
  // Connects, or accepts.
  void establish(std::span<const std::byte> private_data);
  void disconnect() const { id_.get_deleter().calls->rdma_disconnect(id_.get()); }
  // Refuses a request that has not been accepted. The QP is destroyed, but the addresses stay.
  void close(std::span<const std::byte> refusal = {}) noexcept;
  // For an owner that rejects a request itself.
  CmId take_id();

  explicit operator bool() const { return id_ != nullptr; }
  bool is_request() const { return is_request_; }
  ibv_qp* qp() const { return id_->qp; }
  const Device& device() const { return *device_; }
  const Address& peer_address() const { return peer_address_; }
  Route route() const { return device_->route(local_address_, peer_address_); }
  bool may_read() const { return reads_started_ != 0; }

 private:
  void note_route(Stack& stack);

  CmId id_;
  const Device* device_ = nullptr;
  Address local_address_, peer_address_;
  bool is_request_ = false;
  uint8_t reads_served_ = 0, reads_started_ = 0;
};

}  // namespace farwire::detail
