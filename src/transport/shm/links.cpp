#include "transport/shm/links.hpp"

#include <algorithm>

namespace farwire::shm {

Result<> Links::start(const Link::Home& home, int listener) {
  if (acceptor_) return {};
  home_.emplace(home);
  acceptor_.emplace(home.device.worker(), listener,
                    [this](host::LocalSocket socket) REQUIRES(worker_lock) {
                      if (auto link = Link::answer(*home_, std::move(socket)))
                        links_.push_back(std::move(*link));
                    });
  auto started = acceptor_->start();
  if (!started) acceptor_.reset();
  return started;
}

Result<std::shared_ptr<Link>> Links::to(host::SlotNumber slot) {
  const std::shared_ptr<Link>& known = routes_[static_cast<size_t>(slot)];
  if (known && (known->state() != Link::State::open || !known->peer_has_died())) return known;
  auto link = Link::call(*home_, slot);
  if (link) {
    links_.push_back(*link);
    set_route(slot, *link);
    if (slot == home_->slot) answer_calls();
  }
  return link;
}

// Does not leave them to the worker's thread, so that even the first datagram within a device
// completes as it is posted. The called end, which is the newer, reads its greeting first.
void Links::answer_calls() {
  const size_t known = links_.size();
  acceptor_->accept_now();
  std::vector<std::shared_ptr<Link>> unread;
  for (size_t index = links_.size(); index-- != 0;) {
    const Link& link = *links_[index];
    const bool is_due =
        index >= known || link.peer_slot() == home_->slot || link.peer_slot() == host::SlotNumber{};
    if (link.state() == Link::State::greeting && is_due) unread.push_back(links_[index]);
  }
  for (const auto& link : unread) link->read_socket_now();
}

bool Links::reach(host::SlotNumber slot) {
  const std::shared_ptr<Link>& known = routes_[static_cast<size_t>(slot)];
  if (!known) answer_calls();
  return known && (known->state() != Link::State::open || !known->peer_has_died());
}

void Links::set_route(host::SlotNumber slot, std::shared_ptr<Link> link) {
  const Lock lock(routes_lock_);
  routes_[static_cast<size_t>(slot)].swap(link);
}

void Links::on_open(Link& link) {
  if (route(link.peer_slot()) != nullptr) return;
  set_route(link.peer_slot(), *std::ranges::find(links_, &link, &std::shared_ptr<Link>::get));
}

void Links::remove(Link& link) {
  if (route(link.peer_slot()) == &link) set_route(link.peer_slot(), nullptr);
  links_.erase(std::ranges::find(links_, &link, &std::shared_ptr<Link>::get));
}

}  // namespace farwire::shm
