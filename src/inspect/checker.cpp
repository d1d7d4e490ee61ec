#include "inspect/checker.hpp"

#include <algorithm>
#include <array>

#include "core/qp/explanation.hpp"
#include "inspect/symbols.hpp"
#include "memory/region_access.hpp"
#include "util/log.hpp"
#include "util/valgrind.hpp"
#include "wire/mpa.hpp"

namespace farwire::inspect {
namespace {

using core::Resource;

std::string name_request(const Account& account, const Pending& request) {
  const std::string queue =
      account.qp != nullptr ? fmt::format("QP {:#x}", account.qp->qp_num) : "an SRQ";
  if (request.opcode) {
    return fmt::format("a {} on {}", core::describe(*request.opcode, request.length, request.id),
                       queue);
  }
  return fmt::format("a receive of {} bytes (wr_id {:#x}) on {}", request.length, request.id,
                     queue);
}

// Of as much as can be read.
uint32_t checksum_of(const Pending& request) {
  const LikeDma like_dma;
  const UnseenByValgrind unseen;
  wire::Crc32c crc;
  for (const auto& [range, region] : request.pieces) {
    if (const memory::AccessGuard guard; region->is_intact()) {
      crc.add({as_pointer(range.begin), range.size()});
      continue;
    }
    std::array<std::byte, 4096> copy;
    for (uintptr_t next = range.begin; next < range.end; next += copy.size()) {
      const size_t size = std::min(range.end - next, copy.size());
      if (!memory::copy_from_region(*region, copy.data(), as_pointer(next), size)) break;
      crc.add(std::span(copy).first(size));
    }
  }
  uint32_t checksum = crc.field();
  mark_defined(std::as_bytes(std::span(&checksum, 1)));
  return checksum;
}

}  // namespace

Checker::Checker(Ledger& ledger, Rules<CheckRule> rules) : ledger_(ledger), rules_(rules) {
  load_symbolizer();
}

bool Checker::is_news(CheckRule rule, const Stack* stack) {
  return rules_.has(rule) && reported_.emplace(rule, stack).second;
}

void Checker::trace_region(uint32_t key, std::vector<Trace>& traces) const {
  for (const auto& [resource, stack] : created_) {
    if (resource->kind() == Resource::Kind::region &&
        static_cast<const core::MemoryRegion*>(resource)->lkey == key) {
      traces.push_back(trace_of("registered at", *stack));
    }
  }
}

std::vector<Trace> Checker::traces_of(const Pending& request) const {
  std::vector<Trace> traces{trace_of("posted at", *request.stack)};
  if (!request.pieces.empty()) trace_region(request.pieces[0].region->key, traces);
  return traces;
}

std::vector<Trace> Checker::trace_oldest(const Account& account) const {
  const auto oldest = std::ranges::find(account.sends, account.retired, &Pending::position);
  return oldest != account.sends.end() ? traces_of(*oldest) : std::vector<Trace>();
}

std::vector<Trace> Checker::trace_creation(const Resource& resource) const {
  return {trace_of("created at", *created_.at(&resource))};
}

bool Checker::is_mapped(const Account& account, const Pending& request, std::string_view when) {
  if (request.has_its_pages()) return true;
  if (is_news(CheckRule::unmapped, request.stack)) {
    record({"unmapped",
            fmt::format("the registered memory of {} was unmapped {}",
                        name_request(account, request), when),
            traces_of(request)});
  }
  return false;
}

bool Checker::on_send_posted(const Account& account, Pending& request) {
  request.stack = stacks_.here();
  const uint32_t depth = account.qp->capacities().max_send_wr;
  if (account.posted - account.signalled == depth &&
      is_news(CheckRule::never_signalled, request.stack)) {
    record({"never-signalled",
            fmt::format("all {} slots of the send queue of QP {:#x} hold unsignalled requests. An "
                        "adapter frees them only when a later signalled one is polled, so that "
                        "queue can never drain",
                        depth, account.qp->qp_num),
            {trace_of("posted at", *request.stack)}});
  }
  if (!is_mapped(account, request, "before it was posted")) return false;
  // A fence lets a request send what an earlier one has yet to fetch.
  const auto fills_it = [&](const Pending& earlier) {
    return core::fetches(*earlier.opcode) && earlier.overlaps(request);
  };
  if (rules_.has(CheckRule::buffer_changed) && !core::fetches(*request.opcode) &&
      !(request.fenced && std::ranges::any_of(account.sends, fills_it))) {
    request.checksum = checksum_of(request);
  }
  return true;
}

void Checker::on_receive_posted(const Account& account, Pending& request) {
  request.stack = stacks_.here();
  if (!ledger_.overlaps_a_receive(request) ||
      !is_news(CheckRule::overlapping_receives, request.stack))
    return;
  Finding finding{"overlapping-receives",
                  name_request(account, request) +
                      " overlaps one that is still posted, so one message can overwrite the other",
                  traces_of(request)};
  for (const auto& [queue, other] : ledger_.accounts()) {
    const auto earlier = std::ranges::find_if(
        other.receives, [&](const Pending& posted) { return posted.overlaps(request); });
    if (earlier == other.receives.end()) continue;
    finding.traces.push_back(trace_of("the other was posted at", *earlier->stack));
    break;
  }
  record(finding);
}

void Checker::on_mtu_mismatch(const Account& account, const Pending& request,
                              const std::string& words) {
  if (!is_news(CheckRule::path_mtu, request.stack)) return;
  record({"path-mtu",
          fmt::format("{} would fail on a network: {}", name_request(account, request), words),
          {trace_of("posted at", *request.stack)}});
}

void Checker::on_released(const Account& account, Pending& request, Look& last) {
  if (request.pieces != last.pieces) {
    if (!is_mapped(account, request, "while it was outstanding")) return;
    last.checksum.reset();
  }
  if (request.checksum && !last.checksum) last.checksum = checksum_of(request);
  // A buffer that also awaits the answer is changed by that answer.
  if (request.checksum && request.checksum != last.checksum &&
      !ledger_.overlaps_a_receive(request) && is_news(CheckRule::buffer_changed, request.stack)) {
    record({"buffer-changed",
            fmt::format("the buffer of {} changed before its completion was polled",
                        name_request(account, request)),
            traces_of(request)});
  }
  last.pieces = std::move(request.pieces);
}

void Checker::find_unmapped(const Account& account) {
  constexpr std::string_view when = "while it was outstanding";
  for (const Pending& request : account.sends) {
    if (request.position >= account.retired) is_mapped(account, request, when);
  }
  for (const Pending& request : account.receives) is_mapped(account, request, when);
}

void Checker::on_deregistering(const core::MemoryRegion& region, const Account& account,
                               const Pending& request) {
  if (!is_news(CheckRule::deregistered, request.stack)) return;
  std::vector<Trace> traces = traces_of(request);
  traces.insert(traces.begin(), trace_of("deregistered at", unwind()));
  record({"deregistered",
          fmt::format("region {} ({} bytes) was deregistered while {} was outstanding", region.addr,
                      region.length, name_request(account, request)),
          std::move(traces)});
}

void Checker::on_receiver_not_ready(const Account& account, uint8_t timer_code) {
  if (timer_code != 0 || !is_news(CheckRule::rnr_stall, nullptr)) return;
  record({"rnr-stall",
          fmt::format("a request of QP {:#x} found no receive posted. The peer's min_rnr_timer is "
                      "0, as rdma_cm leaves it, so an adapter would stall for 655 ms",
                      account.qp->qp_num),
          trace_oldest(account), false});
}

bool Checker::on_reached(const core::QueuePair& qp, const core::RegionRecord& region,
                         host::AddressRange range) {
  if (!rules_.has(CheckRule::unmapped) || memory::has_its_pages(region, range)) return true;
  Finding finding{"unmapped", fmt::format("the peer of QP {:#x} asks for {:#x}, which was unmapped "
                                          "while it was registered",
                                          qp.qp_num, range.begin)};
  trace_region(region.key, finding.traces);
  record(finding);
  return false;
}

void Checker::at_exit(const Resource* own) {
  constexpr std::array<std::string_view, Resource::kind_count> names{
      "QP", "SRQ",          "address handle", "window", "region", "CQ", "completion channel",
      "PD", "thread domain"};
  std::map<std::pair<Resource::Kind, const Stack*>, size_t> leaks;
  for (const auto& [resource, stack] : created_) {
    if (resource != own && rules_.has(CheckRule::leak)) ++leaks[{resource->kind(), stack}];
  }
  for (const auto& [origin, count] : leaks) {
    if (is_call_of_the_api(*origin.second)) continue;  // Its thread uses them to the end.
    record({"leak",
            fmt::format("{} {}{} never destroyed", count, names[static_cast<size_t>(origin.first)],
                        count == 1 ? " was" : "s were"),
            {trace_of("created at", *origin.second)}});
  }
  const uint64_t errors = error_count();
  const std::string summary =
      errors == 0 ? std::string("check: no errors")
                  : fmt::format("check: {} error{}", errors, errors == 1 ? "" : "s");
  write_lines({&summary, 1}, Pacing::always);
}

}  // namespace farwire::inspect
