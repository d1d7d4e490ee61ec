#pragma once

#include <set>
#include <string>
#include <unordered_map>

#include "core/mr/memory_region.hpp"
#include "inspect/ledger.hpp"

namespace farwire::inspect {

// --check. Each mistake is reported once for each call stack that makes it.
class Checker {
 public:
  Checker(Ledger& ledger, Rules<CheckRule> rules);

  void on_created(const core::Resource& resource) { created_[&resource] = stacks_.here(); }
  void on_destroyed(const core::Resource& resource) { created_.erase(&resource); }
  // For each request that uses the region.
  void on_deregistering(const core::MemoryRegion& region, const Account& account,
                        const Pending& request);

  // Before the ledger has them. The first returns false if the buffers are not mapped.
  bool on_send_posted(const Account& account, Pending& request);
  void on_receive_posted(const Account& account, Pending& request);
  void on_mtu_mismatch(const Account& account, const Pending& request, const std::string& words);
  // What was last found in memory, while one completion releases many requests.
  struct Look {
    std::vector<Pending::Piece> pieces;
    std::optional<uint32_t> checksum;
  };
  // The program may use the buffers again.
  void on_released(const Account& account, Pending& request, Look& last);
  // Reports the unfinished requests whose buffers have gone.
  void find_unmapped(const Account& account);
  void on_receiver_not_ready(const Account& account, uint8_t timer_code);
  bool on_reached(const core::QueuePair& qp, const core::RegionRecord& region,
                  host::AddressRange range);

  // `own` is not the program's to destroy.
  void at_exit(const core::Resource* own);

  std::vector<Trace> trace_oldest(const Account& account) const;
  std::vector<Trace> trace_creation(const core::Resource& resource) const;

 private:
  bool is_news(CheckRule rule, const Stack* stack);
  std::vector<Trace> traces_of(const Pending& request) const;
  void trace_region(uint32_t key, std::vector<Trace>& traces) const;
  bool is_mapped(const Account& account, const Pending& request, std::string_view when);

  Ledger& ledger_;
  Rules<CheckRule> rules_;
  Stacks stacks_;
  std::unordered_map<const core::Resource*, const Stack*> created_;
  std::set<std::pair<CheckRule, const Stack*>> reported_;
};

}  // namespace farwire::inspect
