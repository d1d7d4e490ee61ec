#pragma once

#include <memory>

#include "api/link/link.hpp"

namespace farwire::detail {

// What a Connection holds.
struct Endpoint final : Hub::Observer {
  // A connection of its own, with a new hub.
  explicit Endpoint(const Options& options);
  // One of a group's. A member's connection to itself has two links.
  Endpoint(Link& sending, Link& receiving);
  ~Endpoint() override;

  void close();
  void on_end(Link& /*link*/) override { hub->count_waiting(1); }

  std::shared_ptr<Hub> hub;
  Link* out = nullptr;
  Link* in = nullptr;
  bool owns_hub;
};

Connection connect(const std::vector<Address>& addresses, const Options& options,
                   const Greeting& greeting);
Listener listen(const std::vector<Address>& addresses, const Options& options,
                const Greeting& greeting);

}  // namespace farwire::detail
