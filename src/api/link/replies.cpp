#include "api/link/link.hpp"

namespace farwire::detail {

uint32_t Replies::expect() {
  if (free_tags_.empty()) {
    if (entries_.size() == most_entries) {
      fail(Errc::system, "{} calls on this connection are waiting already", entries_.size());
    }
    free_tags_.reserve(std::bit_ceil(entries_.size() + 1));
    free_tags_.push_back(static_cast<uint32_t>(entries_.size()));
    entries_.emplace_back();
  }
  uint32_t tag = free_tags_.back() + most_entries;
  free_tags_.pop_back();
  if (tag < most_entries) tag += most_entries;
  return entry_of(tag).tag = tag;
}

bool Replies::has_come(uint32_t tag) { return entry_of(tag).has_come || link_.has_ended(); }

Message Replies::take(uint32_t tag, Instant deadline, Serving serving) {
  if (!link_.hub().wait([&] { return has_come(tag); }, deadline, serving)) {
    fail(Errc::timed_out, "no reply has come from {} in time", link_.peer_address().text());
  }
  Entry& entry = entry_of(tag);
  if (!entry.has_come) link_.throw_error();
  if (entry.is_failure) {
    constexpr size_t longest_cause = 1000;
    fail(Errc::handler_failed, "at {}, {}", link_.peer_address().text(),
         entry.message.text().substr(0, longest_cause));
  }
  return std::move(entry.message);
}

void Replies::forget(uint32_t tag) {
  Entry& entry = entry_of(tag);
  entry.message = {};
  // The tag of a call that was given up serves no other until the late reply has come.
  entry.is_given_up = !entry.has_come && entry.was_asked_for;
  if (entry.is_given_up) return;
  entry = {};
  free_tags_.push_back(tag);
}

void Replies::on_reply(uint32_t tag, bool is_failure, Message&& message) {
  if (tag == 0 || tag % most_entries >= entries_.size() || entry_of(tag).tag != tag) return;
  Entry& entry = entry_of(tag);
  entry.has_come = true;
  entry.is_failure = is_failure;
  entry.message = std::move(message);
  if (entry.is_given_up) forget(tag);
}

}  // namespace farwire::detail
