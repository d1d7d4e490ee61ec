#include "api/mesh.hpp"

#include <cstring>

namespace farwire::detail {

Mesh::Mesh(Hub& hub, Use use, uint64_t set, int self, int size, const std::vector<Address>& own)
    : hub_(hub),
      badge_{set, random_bits(), self, size},
      greeting_(use, badge_),
      links_(static_cast<size_t>(size)) {
  // Until its owner observes the hub, the mesh may not even exist.
  const auto on_request = [this, weak = hub.weak_from_this()](Incoming& incoming) {
    const auto alive = weak.lock();
    if (!alive) return;
    const Hub::Guard guard(*alive);
    if (alive->is_shut_down()) return;
    incoming.verdict = Verdict::busy;
    if (alive->is_observed()) take(incoming);
  };
  acceptor_ =
      std::make_unique<Acceptor>(own, hub.options().provider, Acceptor::Breadth::first_that_works,
                                 Acceptor::greeting_for(use, on_request));
  device_ = &acceptor_->device();
}

Link& Mesh::link(int member) {
  Link*& link = links_[static_cast<size_t>(member)];
  if (link == nullptr) link = &hub_.add_link(member);
  return *link;
}

Link& Mesh::own_far_end() {
  if (own_far_end_ == nullptr) own_far_end_ = &hub_.add_link(badge_.member);
  return *own_far_end_;
}

void Mesh::dial(int member, const std::vector<Address>& addresses, Timeout timeout) {
  Dialling dialling{.source = address().with_port(0), .greeting = greeting_, .timeout = timeout};
  for (const Address& theirs : addresses) {
    if (theirs.is_ipv6() == address().is_ipv6()) {
      dialling.ways.push_back({&acceptor_->stack(), theirs});
    }
  }
  if (dialling.ways.empty()) dialling.ways.push_back({&acceptor_->stack(), addresses.front()});
  link(member).dial(std::move(dialling));
}

Mesh::Badge Mesh::badge_of(const Hello& hello) {
  Badge badge{};
  std::memcpy(&badge, hello.data.data(), sizeof badge);
  return badge;
}

// A request that is left alone is rejected as busy, and its sender tries again.
void Mesh::take(Incoming& incoming) {
  const Badge theirs = badge_of(incoming.hello);
  const bool is_self = theirs.member == badge_.member;
  if (theirs.set != badge_.set || theirs.size != badge_.size || theirs.member < 0 ||
      theirs.member >= badge_.size || (is_self && theirs.incarnation != badge_.incarnation)) {
    incoming.verdict = Verdict::stranger;
    return;
  }
  Link& ours = is_self ? own_far_end() : link(theirs.member);
  if (ours.has_ended() && greeting_.hello.use == Use::group) {
    incoming.verdict = Verdict::failed;
  } else if (ours.is_dialling()) {
    // When two requests cross, that of the lower member wins.
    if (theirs.member < badge_.member || !ours.is_calling()) ours.accept(incoming, greeting_);
  } else if (!ours.is_in_use()) {
    ours.accept(incoming, greeting_);
  } else if (theirs.incarnation != badge_of(ours.peer_hello()).incarnation) {
    ours.abort(Errc::peer_lost, "another process has taken the peer's place");
  }
}

}  // namespace farwire::detail
