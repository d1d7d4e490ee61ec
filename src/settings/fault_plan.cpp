#include "settings/fault_plan.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <string>

#include "util/text.hpp"

namespace farwire {
namespace {

constexpr std::string_view valid_forms =
    "the forms are loss=2%, duplicate=2%, reorder=2%, corrupt=2%, delay=5ms, qp-error=N, "
    "disconnect=N, port-down=N, port-up=500ms, device-fatal=N and fail=VERB:N, joined by commas";
constexpr size_t longest_plan = 4096;

// Separated by spaces.
constexpr std::string_view failable_verbs =
    "ibv_open_device ibv_query_port ibv_query_gid ibv_alloc_pd ibv_dealloc_pd "
    "ibv_reg_mr ibv_rereg_mr ibv_dereg_mr ibv_alloc_mw ibv_bind_mw ibv_create_comp_channel "
    "ibv_create_cq ibv_create_cq_ex ibv_resize_cq ibv_destroy_cq ibv_create_srq ibv_modify_srq "
    "ibv_destroy_srq ibv_create_qp ibv_create_qp_ex ibv_modify_qp ibv_query_qp ibv_destroy_qp "
    "ibv_create_ah ibv_destroy_ah ibv_attach_mcast ibv_post_send ibv_post_recv ibv_post_srq_recv "
    "ibv_poll_cq ibv_req_notify_cq rdma_create_id rdma_bind_addr "
    "rdma_resolve_addr rdma_resolve_route rdma_listen rdma_create_qp rdma_connect rdma_accept "
    "rdma_reject rdma_disconnect rdma_join_multicast";

// Calls `take` for each piece that is not empty, up to its first failure.
template <class Take>
Result<> for_each_piece(std::string_view text, std::string_view separators, Take take) {
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find_first_of(separators));
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
    if (trimmed(piece).empty()) continue;
    if (auto taken = take(trimmed(piece)); !taken) return taken;
  }
  return {};
}

// "2" could mean 2% or a mistake, so only a fraction goes without the sign.
Result<> read_rate(double& rate, std::string_view text) {
  double number = 0.01;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number);
  const std::string_view unit = trimmed({stop, text.end()});
  const bool is_read = text.empty() || (error == std::errc{} && (unit == "%" || unit.empty()));
  rate = unit == "%" ? number / 100 : number;
  if (is_read && rate >= 0 && (unit == "%" ? rate <= 1 : rate < 1)) return {};
  return fail(EINVAL, "needs a rate from 0% to 100%, such as 2% or 0.02");
}

template <class Time>
Result<> read_time(Time& time, std::string_view text, Duration longest) {
  const auto read = duration_from(text);
  if (!read || *read > longest) {
    return fail(EINVAL, "needs a time with its unit, such as 5ms, of at most {} s", longest / 1s);
  }
  time = *read;
  return {};
}

Result<> read_count(std::optional<uint64_t>& count, std::string_view text) {
  count = count_from(text);
  if (!count) return fail(EINVAL, "needs the number of requests that come before it");
  return {};
}

Result<> read_call(FaultPlan& plan, std::string_view text) {
  const size_t mark = text.find_first_of(":@# ");
  const std::string_view name = text.substr(0, mark);
  const size_t digits = text.find_first_not_of(":@# ", mark);
  const auto number = mark == std::string_view::npos
                          ? std::optional<uint64_t>(1)
                          : count_from(text.substr(std::min(digits, text.size())));
  if (number.value_or(0) == 0) return fail(EINVAL, "needs the number of the call, from 1");
  const size_t before = plan.calls.size();
  (void)for_each_piece(failable_verbs, " ", [&](std::string_view verb) {
    if (verb == name) plan.calls.push_back({verb, *number});
    return Result<>();
  });
  if (plan.calls.size() == before) return fail(EINVAL, "needs one of {}", failable_verbs);
  return {};
}

Result<> read_fault(FaultPlan& plan, std::string name, std::string_view value) {
  std::ranges::replace(name, '_', '-');
  std::ranges::replace(name, ' ', '-');
  if (name == "loss" || name == "drop") return read_rate(plan.loss, value);
  if (name == "duplicate" || name == "dup") return read_rate(plan.duplication, value);
  if (name == "reorder") return read_rate(plan.reordering, value);
  if (name == "corrupt") return read_rate(plan.corruption, value);
  if (name == "delay") return read_time(plan.delay, value, 10s);
  if (name == "qp-error") return read_count(plan.qp_error, value);
  if (name == "disconnect") return read_count(plan.disconnect, value);
  if (name == "port-down") return read_count(plan.port_down, value);
  if (name == "port-up") return read_time(plan.port_up, value, 1h);
  if (name == "device-fatal") return read_count(plan.device_fatal, value);
  if (name == "fail") return read_call(plan, value);
  return fail(EINVAL, "is no fault");
}

}  // namespace

Result<FaultPlan> FaultPlan::parse(std::string_view text) {
  if (text.size() > longest_plan) return fail(EINVAL, "it is over {} bytes long", longest_plan);
  FaultPlan plan;
  auto read = for_each_piece(text, ",;\n", [&](std::string_view item) -> Result<> {
    const std::string lower = lower_case(item);
    const std::string_view fault = lower;
    const size_t equals = std::min(fault.find('='), fault.size());
    const auto stored = read_fault(plan, std::string(trimmed(fault.substr(0, equals))),
                                   trimmed(fault.substr(std::min(equals + 1, fault.size()))));
    if (!stored) return fail(EINVAL, "'{}' {}; {}", item, stored.error().cause, valid_forms);
    return {};
  });
  if (!read) return pass_on(read);
  if (plan.port_up && !plan.port_down) return fail(EINVAL, "port-up needs port-down=N too");
  return plan;
}

}  // namespace farwire
