#pragma once

#include "inspect/ledger.hpp"
#include "inspect/trace_file.hpp"

namespace farwire::inspect {

// The data path of --trace, by whichever calls a request was posted and its completion polled.
class RequestTrace {
 public:
  explicit RequestTrace(const TraceFile& file) : file_(file) {}

  // Both before the account counts the request.
  void on_send_posted(const Account& account, const core::SendRequest& request) const;
  void on_send_retired(const Account& account, const core::SendRequest& request,
                       ibv_wc_status status) const;
  void on_receive_posted(const Account& account, const core::ReceiveRequest& request,
                         Pending& pending);
  void on_received(const Account& account, const Pending& receive, ibv_wc_status status) const;
  void on_polled(const ibv_wc& completion) const;

 private:
  const TraceFile& file_;
  uint64_t receives_ = 0;
};

}  // namespace farwire::inspect
