#include "cli/ranks.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>
#include <set>
#include <sstream>

#include "cli/children.hpp"
#include "cli/scratch_folder.hpp"
#include "host/text_file.hpp"
#include "util/descriptor.hpp"
#include "util/time.hpp"

namespace farwire::cli {
namespace {

// Between SIGTERM and SIGKILL.
constexpr Duration time_to_end = 2s;
// A rank that fails after losing another may exit before that one, whose status is the real one.
constexpr Duration time_to_find_the_cause = 500ms;

// On iWARP the port is TCP's. Elsewhere any number that two jobs are unlikely to share would do.
Result<uint16_t> find_free_port() {
  constexpr const char* action = "cannot find a port for the ranks to meet on";
  const auto probe = Descriptor::from(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), action);
  if (!probe) return Failure(probe.error());
  sockaddr_in address{.sin_family = AF_INET};
  socklen_t size = sizeof address;
  auto* const raw = reinterpret_cast<sockaddr*>(&address);
  if (bind(probe->get(), raw, size) != 0 || getsockname(probe->get(), raw, &size) != 0) {
    return fail_errno(action);
  }
  return ntohs(address.sin_port);
}

// The C++ API makes it when that rank finds that another has gone.
std::string loss_file(const ScratchFolder& folder, unsigned rank) {
  return folder.path().empty() ? "" : fmt::format("{}/{}", folder.path(), rank);
}

void enter_rank(unsigned rank, unsigned count, uint16_t port, const ScratchFolder& folder) {
  const auto set = [](const char* name, unsigned value) {
    setenv(name, std::to_string(value).c_str(), 1);
  };
  set("RANK", rank);
  set("LOCAL_RANK", rank);
  set("WORLD_SIZE", count);
  set("MASTER_PORT", port);
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  setenv("FARWIRE_RANK_LOSS_FILE", loss_file(folder, rank).c_str(), 1);
  // Ranks would otherwise each get some part of the input.
  if (rank != 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
}

class Ranks {
 public:
  void add(pid_t pid, unsigned rank) { running_[pid] = rank; }

  const ScratchFolder& folder() const { return folder_; }

  void fail_with(int status) {
    if (status_ != 0) return;
    status_ = status;
    kill_at_ = Clock::now() + time_to_end;
  }

  int wait(const sigset_t& signals) {
    for (;;) {
      const bool has_children = reap();
      if (suspect_ && (running_.empty() || Clock::now() >= blame_at_)) blame(*suspect_);
      if (!has_children || (status_ == 0 && running_.empty())) return status_;
      if (status_ != 0) end_children();
      siginfo_t signal{};
      const timespec moment{.tv_nsec = 50ms / 1ns};
      const bool has_failed = status_ != 0 || suspect_;
      if (sigtimedwait(&signals, &signal, has_failed ? &moment : nullptr) > 0 &&
          is_to_be_passed_on(signal)) {
        for (const auto& entry : running_) kill(entry.first, signal.si_signo);
      }
    }
  }

 private:
  struct Failed {
    unsigned rank;
    int status;
  };

  // False once there is no child left.
  bool reap() {
    int status = 0;
    pid_t ended = 0;
    while ((ended = waitpid(-1, &status, WNOHANG)) > 0) {
      const auto rank = running_.extract(ended);
      if (!rank || status == 0) continue;
      if (access(loss_file(folder_, rank.mapped()).c_str(), F_OK) != 0) {
        blame({rank.mapped(), status});
      } else if (!suspect_) {
        suspect_ = {rank.mapped(), status};
        blame_at_ = Clock::now() + time_to_find_the_cause;
      }
    }
    return ended == 0;
  }

  void blame(const Failed& failed) {
    if (status_ != 0) return;
    const auto [rank, status] = failed;
    const bool was_killed = WIFSIGNALED(status);
    complain({EIO, was_killed ? fmt::format("rank {} was ended by signal {} ({})", rank,
                                            WTERMSIG(status), strsignal(WTERMSIG(status)))
                              : fmt::format("rank {} exited with {}", rank, WEXITSTATUS(status))},
             failure);
    fail_with(was_killed ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
  }

  // A rank may be a script, whose own children come to this process when it ends.
  void end_children() {
    std::vector<pid_t> children;
    for (const auto& entry : running_) children.push_back(entry.first);
    std::istringstream listed(host::read_text_file("/proc/thread-self/children").value_or(""));
    for (pid_t pid = 0; listed >> pid;) children.push_back(pid);
    for (const pid_t pid : children) {
      if (Clock::now() >= kill_at_) {
        kill(pid, SIGKILL);
      } else if (asked_.insert(pid).second) {
        kill(pid, SIGTERM);
      }
    }
  }

  std::map<pid_t, unsigned> running_;
  std::set<pid_t> asked_;
  ScratchFolder folder_;
  std::optional<Failed> suspect_;
  int status_ = 0;
  Instant blame_at_ = never, kill_at_ = never;
};

}  // namespace

Status run_ranks(unsigned count, const std::function<Status()>& execute) {
  const auto port = find_free_port();
  if (!port) return complain(port.error(), failure);
  const ChildSignals signals;
  Ranks ranks;
  for (unsigned rank = 0; rank < count; ++rank) {
    const pid_t pid = signals.start_child([&] {
      enter_rank(rank, count, *port, ranks.folder());
      return execute();
    });
    if (pid < 0) {
      ranks.fail_with(complain(fail_errno("cannot start a rank").value(), failure));
      break;
    }
    ranks.add(pid, rank);
  }
  return static_cast<Status>(ranks.wait(signals.awaited()));
}

}  // namespace farwire::cli
