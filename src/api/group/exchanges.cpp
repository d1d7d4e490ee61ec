#include <algorithm>
#include <array>
#include <cstring>

#include "api/arithmetic.hpp"
#include "api/group/team.hpp"
#include "util/bytes.hpp"

namespace farwire::detail {
namespace {

// From here on, reading a piece in place is quicker than copying it through messages.
constexpr size_t worth_offering = size_t{64} * 1024;

template <class Byte>
std::span<Byte> piece_at(std::span<Byte> data, size_t offset) {
  return data.subspan(offset, std::min(data.size() - offset, Exchanges::largest_piece));
}

Message joined(const Step& step, Bytes tail) {
  Message message(sizeof step + tail.size());
  store(message.data(), step);
  copy_bytes(message.data() + sizeof step, tail);
  return message;
}

const char* name_of(const Step& step) {
  constexpr std::array names{
      "a barrier", "a broadcast", "a reduction",  "an all-gather, an allocation or a split",
      "a gather",  "a scatter",   "an all-to-all"};
  const auto index = static_cast<size_t>(step.operation);
  return index < names.size() ? names[index] : "an unknown call";
}

bool is_same(const Step& one, const Step& other) {
  static_assert(std::has_unique_object_representations_v<Step>);
  return std::memcmp(&one, &other, sizeof one) == 0;
}

}  // namespace

void Exchanges::begin(const Step& step, Instant deadline) {
  if (failure_) throw Error(*failure_);
  if (step_) fail(Errc::invalid_argument, "this member is in another collective call");
  step_ = step;
  step_->number = ++calls_;
  deadline_ = deadline;
  team_.hub().handlers().on_collective_start();
}

void Exchanges::end() {
  step_.reset();
  team_.hub().handlers().on_collective_end(failure_ ? UINT64_MAX : calls_);
  if (!failure_) return;
  if (failure_->code() == Errc::peer_lost) team_.tell_launcher_of_loss();
  for (const auto& link : team_.hub().links()) report_failure(*link);
  throw Error(*failure_);
}

void Exchanges::report_failure(Link& link) const {
  const Step step{Step::Operation::failure, {}, static_cast<int32_t>(failure_->code())};
  link.messages().tell({.kind = Kind::collective}, joined(step, failure_->what()));
}

void Exchanges::on_open(Link& link) {
  if (failure_) report_failure(link);
}

// A piece at a time, so that members who all send before they receive do not block.
void Exchanges::exchange(int to, In out, int from, Out in, bool combines) {
  for (size_t offset = 0; offset == 0 || offset < std::max(out.size(), in.size());
       offset += largest_piece) {
    const bool sends = to != nobody && (offset == 0 || offset < out.size());
    const bool receives = from != nobody && (offset == 0 || offset < in.size());
    Registration in_place;
    const bool offered = sends && send_piece(to, piece_at(out, offset), in_place);
    Message message;
    const In arrived =
        receives ? receive_piece(from, piece_at(in, offset), combines, message) : In();
    if (offered && next_from(to).size() != sizeof(Step)) fail_for_disagreement(to, *step_);
    if (arrived.empty()) continue;
    combines ? combine(step_->arithmetic, &in[offset], arrived) : copy_bytes(&in[offset], arrived);
  }
}

// Says whether it was offered. If so, `in_place` must last until the receiver has read it.
bool Exchanges::send_piece(int to, In piece, Registration& in_place) {
  std::optional<Offer> offer;
  const bool is_long = piece.size() >= worth_offering;
  if (is_long && team_.link_to(to, deadline_).is_on_shared_memory()) {
    // The receiver maps our own pages. Reaching the program's would cost more than this copy.
    if (!outgoing_) outgoing_.emplace(largest_piece);
    copy_bytes(outgoing_->bytes().data(), piece);
    const Place place = outgoing_->share(team_.device(), Access::read_only);
    offer = {place.base, place.key};
  } else if (is_long) {
    in_place = team_.device().try_register(piece, IBV_ACCESS_REMOTE_READ);
    if (in_place) offer = {as_address(piece.data()), in_place->rkey};
  }
  send(to, offer ? In(Bytes(*offer)) : piece);
  return offer.has_value();
}

// Returns its bytes, unless they are in place already.
Exchanges::In Exchanges::receive_piece(int from, Out piece, bool combines, Message& message) {
  message = next_from(from);
  const In body = Bytes(message).subspan(sizeof(Step));
  if (body.size() == piece.size()) return body;
  if (body.size() != sizeof(Offer) || piece.size() < worth_offering)
    fail_for_disagreement(from, *step_);

  if (combines && !scratch_) scratch_.emplace(largest_piece);
  const Out target = combines ? scratch_->bytes().first(piece.size()) : piece;
  const auto offer = load<Offer>(body.data());
  Link& link = team_.link_to(from, deadline_);
  const Ticket ticket =
      link.transfers().get(offer.address, static_cast<uint32_t>(offer.key), target);
  link.ring();
  if (!link.transfers().await(ticket, deadline_)) {
    // Nothing else would give the program its buffer back.
    link.abort(Errc::timed_out, "its part of a collective call did not come in time");
    link.transfers().await(ticket);
  }
  send(from, {});
  return combines ? target : In();
}

void Exchanges::send(int to, In data) {
  Link& link = team_.link_to(to, deadline_);
  try {
    link.messages().send_copy(Kind::collective, Bytes(joined(*step_, data)), deadline_);
  } catch (const Error&) {
    if (!link.has_ended()) throw;
    // It may have said why it left.
    for (;;) (void)next_from(to);
  }
}

// It is of this call. Throws if that member has failed or gone.
Message Exchanges::next_from(int member) {
  Link& link = team_.link_to(member, deadline_);
  const auto has_news = [&] { return link.messages().has(Kind::collective) || link.has_ended(); };
  // Most answers come before a look at the clock would pay.
  for (int polls = 0; polls < 64 && !has_news(); ++polls) team_.hub().progress();
  while (!has_news() &&
         !team_.hub().wait(has_news, std::min(deadline_, after(Link::tick)), Serving::yes)) {
    look_for_disagreement();
    if (Clock::now() < deadline_) continue;
    fail(Errc::timed_out, "rank {} has waited in vain for rank {} in {}", team_.rank(), member,
         name_of(*step_));
  }
  if (!link.messages().has(Kind::collective)) {
    fail(Errc::peer_lost, "rank {} is missing from {}: {}", member, name_of(*step_),
         link.error().what());
  }
  Message message = link.messages().take(Kind::collective);
  if (message.size() < sizeof(Step)) fail(Errc::protocol, "rank {} sent too little", member);
  const auto theirs = load<Step>(message.data());
  if (theirs.operation == Step::Operation::failure) {
    constexpr size_t longest_cause = 1000;
    fail(std::clamp(static_cast<Errc>(theirs.root), Errc::invalid_argument, Errc::system), "{}",
         message.text().substr(sizeof theirs, longest_cause));
  }
  if (!is_same(theirs, *step_)) fail_for_disagreement(member, theirs);
  return message;
}

// A member in another call sends to those who do not wait for it.
void Exchanges::look_for_disagreement() const {
  for (const auto& link : team_.hub().links()) {
    const Messenger& messages = link->messages();
    if (!messages.has(Kind::collective) || messages.peek(Kind::collective).size() < sizeof(Step)) {
      continue;
    }
    const auto theirs = load<Step>(messages.peek(Kind::collective).data());
    if (theirs.number == step_->number && !is_same(theirs, *step_)) {
      fail_for_disagreement(link->peer(), theirs);
    }
  }
}

void Exchanges::fail_for_disagreement(int member, const Step& theirs) const {
  const bool looks_alike = theirs.operation == step_->operation && theirs.size == step_->size;
  fail(Errc::invalid_argument, "rank {} is in {} of {} bytes, but rank {} made another call: {}",
       team_.rank(), name_of(*step_), step_->size, member,
       looks_alike ? "with another root, type or operation, or after more or fewer calls"
                   : fmt::format("{} of {} bytes", name_of(theirs), theirs.size));
}

}  // namespace farwire::detail
