// The calls as --trace sees them. Posts and completions are inspect::RequestTrace's.

#include <algorithm>
#include <array>
#include <cstring>
#include <system_error>

#include "abi/api_calls.hpp"
#include "abi/engine_calls.hpp"
#include "abi/trace/arguments.hpp"
#include "abi/verbs/handles.hpp"
#include "core/qp/qp_state.hpp"
#include "inspect/trace_file.hpp"
#include "util/text.hpp"

namespace farwire::abi::trace {
namespace {

using inspect::TraceFile;

// One call, from before it is made until after it has returned.
class Call {
 public:
  // `parameters` has their names, as in "(qp, mask)".
  Call(const TraceFile& file, std::string_view name, std::string_view parameters)
      : file_(file), name_(name), names_(items_of(parameters.substr(1, parameters.size() - 2))) {}

  // Beforehand, since the call may destroy what they point to.
  template <class... Arguments>
  void describe(Arguments... arguments) {
    [[maybe_unused]] size_t index = 0;
    (add(names_.at(index++), arguments), ...);
  }
  void describe(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
    arguments_ = fmt::format("qp={}, attributes={}, mask={}", value_text("", qp),
                             attributes != nullptr ? attributes_text(*attributes, mask) : "NULL",
                             core::names_in(mask, "|"));
  }

  void finish() const { file_.add_call(name_, start_, arguments_, ""); }
  template <class Value, class... Arguments>
  void finish(Value result, Arguments... arguments) const {
    const int code = errno;
    std::string outcome = value_text("", result);
    const bool has_failed = is_failure(result);
    if (has_failed) {
      const char* cause = farwire_last_cause();
      outcome += fmt::format(" ({}{}{})", std::generic_category().message(code),
                             *cause != '\0' ? ": " : "", cause);
    } else if (name_.starts_with("ibv_post_")) {
      return;
    } else {
      ((outcome += new_id(arguments)), ...);
    }
    file_.add_call(name_, start_, arguments_, outcome);
    if (!has_failed && name_.find("_get_") != std::string_view::npos) (add_event(arguments), ...);
  }

 private:
  template <class T>
  void add(std::string_view name, T value) {
    // These calls only fill their structures in.
    constexpr std::array fillers{"ibv_query_", "ibv_init_", "raccept", "rget"};
    const bool is_unset =
        std::ranges::any_of(fillers, [&](auto* it) { return name_.starts_with(it); });
    std::string text;
    if constexpr (std::is_pointer_v<T> && !std::is_same_v<T, ibv_qp*>) {
      if (is_unset) text = text_of(static_cast<const void*>(value));
    }
    arguments_ += fmt::format("{}{}={}", arguments_.empty() ? "" : ", ", name,
                              text.empty() ? value_text(name, value) : text);
  }

  template <class Value>
  bool is_failure(Value result) const {
    if constexpr (std::is_pointer_v<Value>) {
      return result == nullptr;
    } else if constexpr (std::is_same_v<Value, int>) {
      return result < 0 ||
             (result > 0 && name_.starts_with("ibv_") && name_ != "ibv_get_pkey_index");
    } else {
      return std::is_signed_v<Value> && static_cast<int64_t>(result) < 0;
    }
  }

  template <class T>
  static std::string new_id(T argument) {
    if constexpr (std::is_same_v<T, rdma_cm_id**>) return ", id=" + value_text("", *argument);
    return {};
  }

  template <class T>
  void add_event([[maybe_unused]] T argument) const {
    if constexpr (std::is_same_v<T, rdma_cm_event**>)
      file_.add_event("cm-event", event_text(**argument));
    if constexpr (std::is_same_v<T, ibv_async_event*>)
      file_.add_event("async-event", event_text(*argument));
  }

  const TraceFile& file_;
  std::string_view name_;
  std::vector<std::string_view> names_;
  std::string arguments_;
  TraceFile::Microseconds start_ = TraceFile::now();
};

bool is_data_path(std::string_view call) {
  constexpr auto calls =
      std::to_array<std::string_view>({"ibv_get_cq_event", "ibv_ack_cq_events", "ibv_req_notify_cq",
                                       "rsendmsg", "rrecvmsg", "rpoll", "repoll_wait"});
  return std::ranges::count(calls, call) != 0;
}

// A trace with no memory has gaps, and the call goes on.
template <class Step>
void attempt(Step step) {
  const KeptErrno kept;
  try {
    step();
  } catch (const std::exception&) {
  }
}

// Stands in for a function, which it calls.
template <class Value, class... Arguments>
struct Traced {
  const char* name;
  const char* parameters;
  Value (*function)(Arguments...);

  Value operator()(Arguments... arguments) const {
    const TraceFile* file = TraceFile::get();
    if (file == nullptr || (!file->has_data_path() && is_data_path(name)))
      return function(arguments...);
    std::optional<Call> call;
    attempt([&] { call.emplace(*file, name, parameters).describe(arguments...); });
    if constexpr (std::is_void_v<Value>) {
      function(arguments...);
      attempt([&] { call.value().finish(); });
    } else {
      const Value result = function(arguments...);
      attempt([&] { call.value().finish(result, arguments...); });
      return result;
    }
  }
};
template <class Value, class... Arguments>
Traced(const char*, const char*, Value (*)(Arguments...)) -> Traced<Value, Arguments...>;

// `Slot` gives each its own copy.
template <auto Slot, class Table>
void trace_slot(Table& table, const char* name, const char* parameters) {
  if (table.*Slot == nullptr) return;
  static const Traced traced{name, parameters, table.*Slot};
  table.*Slot = [](auto... arguments) { return traced(arguments...); };
}

}  // namespace
}  // namespace farwire::abi::trace

void farwire::abi::trace_tables(verbs_context& context) {
  if (inspect::TraceFile::get() == nullptr) return;
  using trace::trace_slot;
  using Extended = verbs_context;
  trace_slot<&Extended::query_port>(context, "ibv_query_port", "(context, port, attributes, size)");
  trace_slot<&Extended::query_device_ex>(context, "ibv_query_device_ex",
                                         "(context, input, attributes, size)");
  trace_slot<&Extended::query_rt_values>(context, "ibv_query_rt_values_ex", "(context, values)");
  trace_slot<&Extended::create_qp_ex>(context, "ibv_create_qp_ex", "(context, initial)");
  trace_slot<&Extended::create_cq_ex>(context, "ibv_create_cq_ex", "(context, initial)");
  trace_slot<&Extended::alloc_td>(context, "ibv_alloc_td", "(context, initial)");
  trace_slot<&Extended::dealloc_td>(context, "ibv_dealloc_td", "(td)");
  trace_slot<&Extended::alloc_parent_domain>(context, "ibv_alloc_parent_domain",
                                             "(context, initial)");
  trace_slot<&Extended::advise_mr>(context, "ibv_advise_mr",
                                   "(pd, advice, flags, segments, count)");
  using Basic = ibv_context_ops;
  Basic& table = context.context.ops;
  trace_slot<&Basic::alloc_mw>(table, "ibv_alloc_mw", "(pd, type)");
  trace_slot<&Basic::bind_mw>(table, "ibv_bind_mw", "(qp, mw, request)");
  trace_slot<&Basic::dealloc_mw>(table, "ibv_dealloc_mw", "(mw)");
  if (!inspect::TraceFile::get()->has_data_path()) return;
  trace_slot<&Basic::req_notify_cq>(table, "ibv_req_notify_cq", "(cq, solicited_only)");
  trace_slot<&Basic::post_send>(table, "ibv_post_send", "(qp, wr, bad_wr)");
  trace_slot<&Basic::post_recv>(table, "ibv_post_recv", "(qp, wr, bad_wr)");
  trace_slot<&Basic::post_srq_recv>(table, "ibv_post_srq_recv", "(srq, wr, bad_wr)");
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FARWIRE_CALL(result, name, parameters, arguments)                            \
  result farwire_traced_##name parameters {                                          \
    return farwire::abi::trace::Traced{#name, #arguments, farwire_##name} arguments; \
  }
// NOLINTEND(bugprone-macro-parentheses)
#include "abi/rdmacm/calls.inc"
#include "abi/rsocket/calls.inc"
#include "abi/verbs/calls.inc"
#undef FARWIRE_CALL
