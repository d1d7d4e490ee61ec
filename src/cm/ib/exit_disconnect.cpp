#include "cm/ib/exit_disconnect.hpp"

#include <sys/eventfd.h>

#include "worker/wait.hpp"

namespace farwire::cm {
namespace {

// Enough to send a disconnect four times.
constexpr Duration longest_wait = 200ms;
constexpr Duration look_interval = 200us;

}  // namespace

Result<> ExitDisconnect::arm() {
  if (signal_) return {};
  auto made = Descriptor::from(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd");
  if (!made) return pass_on(made);
  if (auto watched = worker_.watch(made->get(), *this); !watched) return watched;
  signal_ = std::move(*made);
  is_armed_ = true;
  return {};
}

void ExitDisconnect::run_and_wait() {
  if (!is_armed_.exchange(false) || eventfd_write(signal_.get(), 1) != 0) return;
  const Instant limit = Clock::now() + longest_wait;
  while (!is_over_ && Clock::now() < limit) sleep_until(Clock::now() + look_interval);
}

void ExitDisconnect::on_readable() {
  eventfd_t count = 0;
  if (eventfd_read(signal_.get(), &count) != 0) return;
  owner_.disconnect_hosts();
  run(Clock::now());
}

void ExitDisconnect::run(Instant now) {
  is_over_ = !owner_.is_disconnecting();
  if (!is_over_) schedule(now + look_interval);
}

}  // namespace farwire::cm
