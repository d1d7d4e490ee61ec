#include "cm/farewell.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <thread>

#include "base/cancellation.hpp"

namespace farwire::cm {
namespace {

// Enough to send a disconnect four times.
constexpr Duration longest_farewell = 200ms;
constexpr Duration look_interval = 200us;

std::atomic<Farewell*> latest{nullptr};

}  // namespace

Result<std::unique_ptr<Farewell>> Farewell::create(core::Progress& progress, Speaker& speaker) {
  auto bell = Descriptor::from(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd");
  if (!bell) return pass_on(bell);
  auto farewell = std::make_unique<Farewell>(progress, speaker, std::move(*bell));
  if (auto watched = progress.watch(farewell->bell_.get(), *farewell); !watched) {
    return pass_on(watched);
  }
  latest = farewell.get();
  return farewell;
}

Farewell::Farewell(core::Progress& progress, Speaker& speaker, Descriptor bell)
    : Task(progress),
      progress_(progress),
      speaker_(speaker),
      bell_(std::move(bell)),
      process_(getpid()) {}

Farewell::~Farewell() {
  Farewell* self = this;
  latest.compare_exchange_strong(self, nullptr);
  progress_.unwatch(bell_.get());
}

void Farewell::run_at_exit() {
  const Farewell* farewell = latest.exchange(nullptr);
  if (farewell == nullptr || farewell->process_ != getpid()) return;
  const NoCancellation no_cancellation;
  if (eventfd_write(farewell->bell_.get(), 1) != 0) return;
  const Instant limit = Clock::now() + longest_farewell;
  while (!farewell->is_over_ && Clock::now() < limit) std::this_thread::sleep_for(look_interval);
}

void Farewell::on_readable() {
  eventfd_t rings = 0;
  if (eventfd_read(bell_.get(), &rings) != 0) return;
  speaker_.say_farewell();
  run(Clock::now());
}

void Farewell::run(Instant now) {
  is_over_ = speaker_.is_farewell_over();
  if (!is_over_) schedule(now + look_interval);
}

}  // namespace farwire::cm
