#pragma once

#include <functional>
#include <vector>

#include "api/link/link.hpp"

namespace farwire::detail {

// Listens on some addresses with every provider that can, all on one port.
class Acceptor {
 public:
  // Called by the library's thread. A call may outlast the acceptor.
  using OnRequest = std::function<void(const CmEvent& event, CmId id)>;
  using OnHello = std::function<void(Incoming& incoming)>;
  enum class Breadth { everywhere, first_that_works };

  // Passes on the requests of our own protocol that have this version and use.
  static OnRequest greeting_for(Use use, OnHello on_hello);

  Acceptor(const std::vector<Address>& addresses, Provider provider, Breadth breadth,
           OnRequest on_request);
  ~Acceptor();
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;

  // Of the first place where it listens.
  const Address& address() const { return address_; }
  Stack& stack() const { return *stack_; }
  Device& device() const { return stack_->device_of(*ids_.front()); }

 private:
  // Returns an errno, or 0.
  int listen(Stack& stack, Address address);

  Service::Token token_;
  std::vector<CmId> ids_;
  Address address_;
  Stack* stack_ = nullptr;
};

}  // namespace farwire::detail
