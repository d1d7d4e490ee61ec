#include "core/qp/connection.hpp"

#include "core/qp/queue_pair.hpp"
#include "util/log.hpp"

namespace farwire::core {
namespace {

class DeadEnd final : public Connection {
 public:
  DeadEnd(QueuePair& qp, std::string cause) : Connection(qp, nullptr), cause_(std::move(cause)) {}

 private:
  void transmit() override {
    while (!qp().sends().empty()) {
      if (const auto status = qp().sends().check(qp().sends().front()); status != IBV_WC_SUCCESS) {
        return fail(status);
      }
      if (qp().is_reliable()) return fail(IBV_WC_RETRY_EXC_ERR);
      if (!cause_.empty() && !std::exchange(has_warned_, true)) {
        warn_of_failure("QP {:#x} cannot reach QP {:#x}: {}", qp().qp_num,
                        qp().attributes().dest_qp_num, cause_);
      }
      qp().sends().complete_lost();
    }
  }

  std::string why_failed(const SendRequest& /*request*/, ibv_wc_status status) override {
    if (status != IBV_WC_RETRY_EXC_ERR || cause_.empty()) return {};
    return fmt::format("QP {:#x} cannot be reached: {}", qp().attributes().dest_qp_num, cause_);
  }

  bool has_warned_ = false;
  std::string cause_;
};

}  // namespace

Connection::Connection(QueuePair& qp, const Transport* transport)
    : Task(qp.device().worker()), qp_(qp), transport_(transport) {}

void Connection::retry_at(Instant due) {
  held_up_ = true;
  schedule(due);
}

void Connection::fail(ibv_wc_status status) {
  qp_.sends().set_failure(status);
  take_up_failure();
}

bool Connection::take_up_failure() {
  if (has_failed()) retry_at(Instant{});
  return has_failed();
}

bool Connection::has_failed() const { return qp_.sends().failure().has_value(); }

void Connection::await_worker_lock() {
  held_up_ = true;
  qp_.resume_after_post();
}

void Connection::resume() {
  if (!held_up_ || has_failed() || !qp_.can_send()) return;
  held_up_ = false;
  resumed_ = true;
  try_to_transmit();
  resumed_ = false;
}

void Connection::run(Instant /*now*/) {
  {
    const Lock lock(qp_.lock());
    resume();
    if (!has_failed() || !qp_.can_send()) return;
  }
  if (qp_.is_reliable()) quiesce();
  const Lock lock(qp_.lock());
  if (has_failed() && qp_.can_send()) qp_.sends().fail(*qp_.sends().failure());
}

std::unique_ptr<Connection> make_dead_end(QueuePair& qp, std::string cause) {
  return std::make_unique<DeadEnd>(qp, std::move(cause));
}

}  // namespace farwire::core
