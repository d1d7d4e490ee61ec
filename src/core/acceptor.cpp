#include "core/acceptor.hpp"

#include "base/log.hpp"

namespace farwire::core {
namespace {

constexpr Duration pause_when_short = 50ms;

}  // namespace

void Acceptor::on_readable() {
  auto socket = host::LocalSocket::accept(listener_);
  if (socket) {
    warned_ = false;
    handler_(std::move(*socket));
    return;
  }
  const int code = socket.error().code;
  if (code == EAGAIN || code == EACCES || code == ECONNABORTED) return;
  // Out of descriptors or memory. The peer stays queued, and the listener would stay readable.
  if (!std::exchange(warned_, true)) warn("{}; it has to wait", socket.error().cause);
  progress_.unwatch(listener_);
  schedule(Clock::now() + pause_when_short);
}

void Acceptor::run(Instant now) {
  if (!start()) schedule(now + pause_when_short);
}

}  // namespace farwire::core
