#include "worker/acceptor.hpp"

#include "util/log.hpp"

namespace farwire {
namespace {

constexpr Duration pause_when_short = 50ms;

}  // namespace

void Acceptor::accept_now() {
  constexpr int most_at_once = 1024;
  for (int count = 0; count < most_at_once && accept_one();) ++count;
}

bool Acceptor::accept_one() {
  auto socket = host::LocalSocket::accept(listener_, users_);
  if (socket) {
    warned_ = false;
    handler_(std::move(*socket));
    return true;
  }
  const int code = socket.error().code;
  if (code == EAGAIN || code == EACCES || code == ECONNABORTED) return code != EAGAIN;
  // Out of descriptors or memory. The peer stays queued, and the listener would stay readable.
  if (!std::exchange(warned_, true)) warn("{}; it has to wait", socket.error().cause);
  worker_.unwatch(listener_);
  schedule(Clock::now() + pause_when_short);
  return false;
}

void Acceptor::run(Instant now) {
  if (!start()) schedule(now + pause_when_short);
}

}  // namespace farwire
