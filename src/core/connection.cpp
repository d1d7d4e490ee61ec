#include "core/connection.hpp"

#include "base/log.hpp"
#include "core/queue_pair.hpp"

namespace farwire::core {
namespace {

class DeadEnd final : public Connection {
 public:
  DeadEnd(QueuePair& qp, std::string cause) : Connection(qp, nullptr), cause_(std::move(cause)) {}

 private:
  void transmit() override {
    while (!qp().sends().empty()) {
      if (const auto status = qp().check(qp().sends().front()); status != IBV_WC_SUCCESS) {
        return fail(status);
      }
      if (qp().is_reliable()) return fail(IBV_WC_RETRY_EXC_ERR);
      if (!cause_.empty() && !std::exchange(has_warned_, true)) {
        warn("QP {:#x} cannot reach QP {:#x}: {}", qp().qp_num, qp().attributes().dest_qp_num,
             cause_);
      }
      qp().complete_lost_send();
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
    : Task(qp.device().progress()), qp_(qp), transport_(transport) {}

void Connection::restart() {
  failure_ = IBV_WC_SUCCESS;
  held_up_ = false;
}

void Connection::retry_at(Instant due) {
  held_up_ = true;
  schedule(due);
}

void Connection::fail(ibv_wc_status status) {
  if (!has_failed()) failure_ = status;
  retry_at(Instant{});
}

void Connection::resume() {
  if (!held_up_ || has_failed() || !qp_.can_send()) return;
  held_up_ = false;
  resumed_ = true;
  try_to_transmit();
  resumed_ = false;
}

std::optional<std::unique_lock<Mutex>> Connection::borrow_engine_lock() {
  if (engine_locked()) return std::unique_lock<Mutex>();
  // Against the order of the locks, so it must not wait.
  Mutex& engine_lock = qp_.device().engine_lock();
  if (engine_lock.try_lock_without_waiting()) return std::unique_lock(engine_lock, std::adopt_lock);
  retry_at(Instant{});
  return std::nullopt;
}

void Connection::run(Instant /*now*/) {
  {
    const Lock lock(qp_.lock());
    resume();
    if (!has_failed()) return;
  }
  if (qp_.is_reliable()) quiesce();
  const Lock lock(qp_.lock());
  if (has_failed()) qp_.fail_send(failure_);
}

std::unique_ptr<Connection> make_dead_end(QueuePair& qp, std::string cause) {
  return std::make_unique<DeadEnd>(qp, std::move(cause));
}

}  // namespace farwire::core
