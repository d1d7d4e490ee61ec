#pragma once

#include <vector>

#include "api/hub/handlers.hpp"

namespace farwire::detail {

// The replies that a link expects. A tag names each.
class Replies {
 public:
  explicit Replies(Link& link) : link_(link) {}

  uint32_t expect();
  void note_asked(uint32_t tag) { entry_of(tag).was_asked_for = true; }
  // Or never will.
  bool has_come(uint32_t tag);
  // Waits. The tag stays valid until it is forgotten.
  Message take(uint32_t tag, Instant deadline, Serving serving);
  void forget(uint32_t tag);
  void on_reply(uint32_t tag, bool is_failure, Message&& message);

 private:
  static constexpr uint32_t most_entries = 1U << 20;

  struct Entry {
    uint32_t tag = 0;  // The index in its low bits. 0 when the entry is free.
    bool was_asked_for = false;
    bool is_given_up = false;
    bool has_come = false;
    bool is_failure = false;
    Message message;
  };

  Entry& entry_of(uint32_t tag) { return entries_[tag % most_entries]; }

  Link& link_;
  std::vector<Entry> entries_;
  std::vector<uint32_t> free_tags_;
};

// Frees a tag.
class ExpectedReply {
 public:
  explicit ExpectedReply(Replies& replies) : replies_(replies), tag_(replies.expect()) {}
  ~ExpectedReply() {
    if (tag_ != 0) replies_.forget(tag_);
  }
  ExpectedReply(const ExpectedReply&) = delete;
  ExpectedReply& operator=(const ExpectedReply&) = delete;

  uint32_t tag() const { return tag_; }
  uint32_t release() { return std::exchange(tag_, 0); }
  Message take(Instant deadline, Serving serving) const {
    return replies_.take(tag_, deadline, serving);
  }

 private:
  Replies& replies_;
  uint32_t tag_;
};

}  // namespace farwire::detail
