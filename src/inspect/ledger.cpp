#include "inspect/ledger.hpp"

#include <algorithm>

#include "memory/region_access.hpp"

namespace farwire::inspect {
namespace {

// Beyond these, a program that never signals is no longer followed.
constexpr size_t most_pending_sends = size_t{2} * core::limits::queue_depth;

// Programs give all their UD receives one place for the GRH, and never read it.
std::span<const Pending::Piece> payload_of(const Pending& receive) {
  const bool has_grh =
      receive.pieces.size() > 1 && receive.pieces[0].range.size() == sizeof(ibv_grh);
  return std::span(receive.pieces).subspan(has_grh ? 1 : 0);
}

}  // namespace

Pending Pending::of(const core::KeyView& keys, core::DomainId domain, uint64_t id, uint32_t length,
                    std::span<const ibv_sge> segments, core::Right right) {
  Pending request{id, length};
  for (const ibv_sge& segment : segments) {
    const core::RegionRecord* region = keys.find_local(segment, domain, right);
    if (region == nullptr || region->is_on_demand()) continue;
    request.pieces.push_back({region->range_of(segment.addr, segment.length), region});
  }
  return request;
}

bool Pending::has_its_pages() const {
  return std::ranges::all_of(
      pieces, [](const Piece& piece) { return memory::has_its_pages(*piece.region, piece.range); });
}

bool Pending::overlaps(const Pending& other) const {
  return std::ranges::any_of(pieces, [&](const Piece& ours) {
    return std::ranges::any_of(
        other.pieces, [&](const Piece& theirs) { return ours.range.overlaps(theirs.range); });
  });
}

void Ledger::open(core::Resource& queue) {
  const bool is_qp = queue.kind() == core::Resource::Kind::qp;
  Account& account =
      accounts_[&queue] = {&queue, is_qp ? static_cast<core::QueuePair*>(&queue) : nullptr};
  if (is_qp) by_number_[account.qp->qp_num] = &account;
}

void Ledger::close(const core::Resource& queue) {
  Account& account = account_of(queue);
  reset(account);
  if (account.qp != nullptr) by_number_.erase(account.qp->qp_num);
  accounts_.erase(&queue);
}

Account* Ledger::account_of(uint32_t qp_number) {
  const auto found = by_number_.find(qp_number);
  return found != by_number_.end() ? found->second : nullptr;
}

void Ledger::reset(Account& account) {
  for (const Pending& receive : account.receives) index(receive, -1);
  account = {account.queue, account.qp};
}

void Ledger::add_send(Account& account, Pending request) {
  request.position = account.posted++;
  if (request.signalled) account.signalled = account.posted;
  if (account.sends.size() == most_pending_sends) account.sends.pop_front();
  account.sends.push_back(std::move(request));
}

void Ledger::add_receive(Account& account, Pending request) {
  index(account.receives.emplace_back(std::move(request)), 1);
}

// Those of an SRQ can complete out of order, and are lost with a QP that has claimed them.
std::optional<Pending> Ledger::take_receive(Account& account, uint64_t id) {
  const auto found = std::ranges::find(account.receives, id, &Pending::id);
  if (found == account.receives.end()) return std::nullopt;
  Pending taken = std::move(*found);
  account.receives.erase(found);
  index(taken, -1);
  return taken;
}

void Ledger::forget_memory(Pending& receive) {
  index(receive, -1);
  receive.forget_memory();
}

void Ledger::index(const Pending& receive, int change) {
  for (const auto& [range, region] : payload_of(receive)) {
    const auto entry = receive_ranges_.try_emplace({range.begin, range.end}).first;
    if ((entry->second += change) == 0) receive_ranges_.erase(entry);
  }
}

// The nearest range is enough, as long as the earlier ones do not overlap each other.
bool Ledger::overlaps_a_receive(const Pending& request) const {
  return std::ranges::any_of(payload_of(request), [&](const Pending::Piece& piece) {
    const auto after = receive_ranges_.lower_bound({piece.range.end, 0});
    return after != receive_ranges_.begin() && std::prev(after)->first.second > piece.range.begin;
  });
}

}  // namespace farwire::inspect
