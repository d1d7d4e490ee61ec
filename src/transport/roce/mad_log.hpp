#pragma once

#include <algorithm>
#include <deque>

#include "host/ip_address.hpp"
#include "util/time.hpp"
#include "wire/ib_packet.hpp"

namespace farwire::roce {

// An ICMP error that takes longer than this to come back says nothing of the present.
inline constexpr Duration longest_icmp_delay = 2s;

// The CM messages that an ICMP error may rightly quote. Each has a PSN that cannot be predicted.
class MadLog {
 public:
  static constexpr size_t most_entries = 4096;

  void note_sent(Instant now, const host::IpAddress& destination, wire::Psn psn) {
    while (!sent_.empty() && (sent_.size() == most_entries || sent_.front().expires < now)) {
      sent_.pop_front();
    }
    sent_.push_back({destination, psn, now + longest_icmp_delay});
  }

  // Its port is open, whatever became of earlier messages.
  void note_heard(const host::IpAddress& source) {
    std::erase_if(sent_, [&](const Entry& entry) { return entry.destination == source; });
  }

  bool has(Instant now, const host::IpAddress& destination, wire::Psn psn) const {
    return std::ranges::any_of(sent_, [&](const Entry& entry) {
      return entry.psn == psn && entry.destination == destination && now <= entry.expires;
    });
  }

 private:
  struct Entry {
    host::IpAddress destination;
    wire::Psn psn;
    Instant expires;
  };

  std::deque<Entry> sent_;
};

}  // namespace farwire::roce
