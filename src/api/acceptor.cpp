#include "api/acceptor.hpp"

namespace farwire::detail {
namespace {

void answer(const CmEvent& event, CmId id, Use use, const Acceptor::OnHello& on_hello) {
  const Calls& calls = event.stack->calls();
  const auto hello = Hello::parse(event.private_data);
  Incoming incoming{event, hello.value_or(Hello{}), std::move(id)};
  if (!hello || hello->version != protocol_version) {
    incoming.verdict = Verdict::other_version;
  } else if (hello->use != use) {
    incoming.verdict = Verdict::other_use;
  } else {
    on_hello(incoming);
  }
  const Hello rejection{.use = use, .verdict = incoming.verdict};
  if (incoming.id) calls.rdma_reject(incoming.id.get(), &rejection, sizeof rejection);
}

}  // namespace

Acceptor::OnRequest Acceptor::greeting_for(Use use, OnHello on_hello) {
  return [use, callback = std::move(on_hello)](const CmEvent& event, CmId id) {
    answer(event, std::move(id), use, callback);
  };
}

Acceptor::Acceptor(const std::vector<Address>& addresses, Provider provider, Breadth breadth,
                   OnRequest on_request)
    : token_(Service::get().subscribe([callback = std::move(on_request)](const CmEvent* event) {
        if (event->type != RDMA_CM_EVENT_CONNECT_REQUEST) return;
        callback(*event, CmId(event->id, {&event->stack->calls()}));
      })) {
  try {
    int error = 0;
    for (const Address& address : addresses) {
      for (Stack* stack : Stack::candidates(provider, address)) {
        const bool is_first = ids_.empty();
        error = listen(*stack, is_first ? address : address.with_port(address_.port()));
        if (error == EADDRINUSE && is_first) {
          fail(Errc::system, "cannot listen on {}: {}", address.text(), errno_text(error));
        }
        if (error == 0 && breadth == Breadth::first_that_works) return;
        if (error == 0 && !address.is_wildcard()) break;
      }
    }
    if (ids_.empty()) {
      fail(error == EADDRNOTAVAIL || error == ENODEV ? Errc::unreachable : Errc::system,
           "cannot listen on {}: {}", addresses.front().text(), errno_text(error));
    }
  } catch (...) {
    Service::get().unsubscribe(token_);
    throw;
  }
}

Acceptor::~Acceptor() { Service::get().unsubscribe(token_); }

int Acceptor::listen(Stack& stack, Address address) {
  constexpr int backlog = 1024;
  const Calls& calls = stack.calls();
  CmId id = stack.create_id(token_);
  if (int only = 1; address.is_ipv6()) {
    calls.rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only, sizeof only);
  }
  if (calls.rdma_bind_addr(id.get(), address.raw()) != 0) return errno;
  if (stack.provider() == Provider::system && id->verbs == nullptr && !address.is_wildcard()) {
    return ENODEV;
  }
  if (calls.rdma_listen(id.get(), backlog) != 0) return errno;
  if (ids_.empty()) {
    address_ = address.with_port(Address(rdma_get_local_addr(id.get())).port());
    stack_ = &stack;
  }
  ids_.push_back(std::move(id));
  return 0;
}

}  // namespace farwire::detail
