#pragma once

#include <netdb.h>

#include <memory>

#include "gateway/nfs/service.hpp"

namespace farwire::nfs {

// The way to the NFS server, for any thread. It logs when the server goes and when it returns.
class Server {
 public:
  // Throws if the name is unknown, or if a reserved port is wanted and forbidden.
  explicit Server(Service& service);

  // Waits up to five seconds for each address. Empty on failure. `client` is the address of the
  // host whose calls it will carry.
  Descriptor connect(std::string_view client);
  const std::string& name() const { return name_; }

 private:
  using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

  Addresses look_up() const;
  Descriptor connect_to(const addrinfo& address, std::string_view client) const;

  Service& service_;
  std::string name_;
  std::atomic<bool> is_down_{false};
};

}  // namespace farwire::nfs
