#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <optional>

#include "cm/id/manager.hpp"

namespace farwire::cm {

Result<host::SocketAddress> address_from(const sockaddr* address);

// An id's two ends, the path between them, and the device that follows from those. It shows them to
// the program in the rdma_cm_id.
class Addresses {
 public:
  // What rdma_set_option changes.
  struct Options {
    bool reuses_address = false;
    bool is_ipv6_only = false;
  };

  Addresses(Manager& manager, rdma_cm_id& id);

  const Path& path() const { return path_; }
  Options& options() { return options_; }
  void set_traffic_class(uint8_t traffic_class) { path_.traffic_class = traffic_class; }
  void set_ack_timeout(uint8_t code);
  void set_mtu(ibv_mtu mtu);

  // EINVAL until the id is bound to an interface's address or resolved.
  Result<const Manager::OpenDevice*> open_device() const;
  // The first device until then.
  core::Device& device() const;
  // Once it is bound.
  Port& port() const { return *port_; }

  Result<> bind(host::SocketAddress address, bool may_listen) REQUIRES(worker_lock);
  // After bind(). A failure is the id's ADDR_ERROR.
  Result<> resolve(host::SocketAddress remote) REQUIRES(worker_lock);
  void publish_route();
  // For the id of a request that has come to `listener`.
  void take_request(const Path& path, const Addresses& listener);
  void unbind() REQUIRES(worker_lock) { port_.reset(); }

  ibv_ah_attr address_vector() const;

 private:
  Result<> choose_source(host::SocketAddress& remote) REQUIRES(worker_lock);
  void choose_device();
  void publish_addresses();

  Manager& manager_;
  rdma_cm_id& id_;
  Path path_;
  Options options_;
  bool has_own_ack_timeout_ = false;
  const Manager::OpenDevice* device_ = nullptr;
  std::unique_ptr<Port> port_;
  ibv_sa_path_rec path_record_{};
};

}  // namespace farwire::cm
