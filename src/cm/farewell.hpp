#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>

#include "base/descriptor.hpp"
#include "core/progress.hpp"

namespace farwire::cm {

// Gives the progress thread a moment, when the process exits normally, to tell other hosts.
//
// The exiting thread takes no lock, since exit() may come from a signal handler that has
// interrupted this library. It only rings and waits, for a bounded time.
class Farewell final : core::Watcher, core::Task {
 public:
  // Called with the engine lock held.
  class Speaker {
   public:
    virtual ~Speaker() = default;
    virtual void say_farewell() = 0;
    virtual bool is_farewell_over() const = 0;
  };

  static Result<std::unique_ptr<Farewell>> create(core::Progress& progress, Speaker& speaker);
  Farewell(core::Progress& progress, Speaker& speaker, Descriptor bell);
  ~Farewell() override;

  // Runs the latest farewell, if this process and not its parent has made it. Hold no lock.
  static void run_at_exit();

 private:
  void on_readable() override;
  void run(Instant now) override;

  core::Progress& progress_;
  Speaker& speaker_;
  Descriptor bell_;
  pid_t process_;
  std::atomic<bool> is_over_{false};
};

}  // namespace farwire::cm
