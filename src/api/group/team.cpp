#include "api/group/team.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <deque>

#include "api/endpoint.hpp"
#include "farwire/group.hpp"

namespace farwire::detail {

void throw_no_such_rank(int rank, size_t size) {
  fail(Errc::invalid_argument, "a group of {} has no rank {}", size, rank);
}

Team::Team(const Options& options, const Meet& meet) {
  try {
    addresses_ = meet([&](const Membership& membership, const std::vector<Address>& own) {
      rank_ = membership.rank;
      size_ = membership.size;
      hub_ = Hub::create(options, static_cast<size_t>(size_) + 1);
      mesh_ = std::make_unique<Mesh>(*hub_, Use::group, membership.job, rank_, size_, own);
      const Hub::Guard guard(*hub_);
      hub_->set_observer(this);
      return mesh_->address();
    });
  } catch (...) {
    if (hub_) hub_->shut_down();
    throw;
  }
}

Team::~Team() {
  if (hub_->is_inherited()) {
    abandon(std::pair(std::move(hub_), std::move(mesh_)));
    return;
  }
  hub_->close_all(hub_->options().peer_timeout);
}

Link& Team::link_to(int member, Instant deadline) {
  if (member < 0 || member >= size_) throw_no_such_rank(member, addresses_.size());
  Link& link = mesh_->link(member);
  if (link.was_open()) return link;
  if (link.is_idle()) mesh_->dial(member, {addresses_[member]}, hub_->options().timeout);
  const auto is_settled = [&](const Link& it) { return it.was_open() || it.has_ended(); };
  const bool is_in_time = hub_->sleep_until(
      [&] {
        return link.has_ended() ||
               (is_settled(link) && (member != rank_ || is_settled(mesh_->own_far_end())));
      },
      deadline);
  if (!is_in_time) fail(Errc::timed_out, "rank {} has not answered in time", member);
  if (!link.was_open()) {
    const Errc code = link.error().code();
    fail(code == Errc::refused || code == Errc::unreachable ? Errc::peer_lost : code,
         "rank {} has left or is lost: {}", member, link.error().what());
  }
  return link;
}

Connection& Team::peer(int member) {
  if (const auto known = connections_.find(member); known != connections_.end()) {
    return known->second;
  }
  Link& link = link_to(member, never);
  auto endpoint = std::make_unique<Endpoint>(link, member == rank_ ? mesh_->own_far_end() : link);
  return connections_.try_emplace(member, std::move(endpoint)).first->second;
}

void Team::flush(Instant deadline) {
  std::vector<Link*> busy;
  for (const auto& link : hub_->links()) {
    if (link->transfers().needs_flush()) busy.push_back(link.get());
  }
  // All probes travel at once.
  for (Link* link : busy) {
    if (link->has_room(1)) link->transfers().start_flush();
  }
  std::optional<Error> loss;
  for (Link* link : busy) {
    try {
      link->transfers().flush(deadline);
    } catch (const Error& error) {
      if (!link->has_ended()) throw;
      link->transfers().reset();
      loss = error;
    }
  }
  if (loss) throw Error(*loss);
}

void Team::on_end(Link& link) {
  if (link.peer() == rank_) return;
  ++gone_;
  if (!link.is_closed()) unreported_ = &link;
  tell_launcher_of_loss();
}

void Team::tell_launcher_of_loss() {
  if (loss_file_.empty()) return;
  const int file =
      open(std::exchange(loss_file_, {}).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  if (file >= 0) close(file);
}

void Team::await_word(const Awaited& awaited, Instant deadline) {
  const auto is_hopeless = [&] {
    return unreported_ != nullptr || (gone_ != 0 && gone_ == size_ - 1);
  };
  if (hub_->await_word(awaited, deadline, is_hopeless)) return;
  const Link* lost = std::exchange(unreported_, nullptr);
  if (lost == nullptr)
    fail(Errc::closed, "rank {} waits for a word, but all others have left", rank_);
  fail(Errc::peer_lost, "rank {} is lost: {}", lost->peer(), lost->error().what());
}

void Team::await_handlers(Instant deadline) {
  std::vector<Link*> busy;
  for (const auto& link : hub_->links()) {
    if (link->messages().has_sent_requests() && link->is_open()) busy.push_back(link.get());
  }
  if (busy.empty()) return;
  std::deque<ExpectedReply> replies;
  for (Link* link : busy) {
    const uint32_t tag = replies.emplace_back(link->replies()).tag();
    link->replies().note_asked(tag);
    link->messages().tell({.kind = Kind::marker, .tag = tag});
  }
  for (const ExpectedReply& reply : replies) reply.take(deadline, Serving::yes);
}

}  // namespace farwire::detail
