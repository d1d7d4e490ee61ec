// Shared memory's protocol with a stop or a death at every step. The steps are the machine
// instructions of one call, through which ptrace takes the peer one by one.
//
// BEHAVIOUR_STRIDE=1 takes all steps, and N every Nth, from the one that BEHAVIOUR_SEED names.

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <tuple>

#include "harness/end.hpp"
#include "harness/system.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::weak, gnu::visibility("default")]] const ptrdiff_t __rseq_offset;

namespace behaviour {
namespace {

// Longer than a word, so that a copy has a middle.
constexpr size_t stepped_size = 40;

// The peer calls it on both sides of the call that is stepped through.
void mark_step() { syscall(SYS_tkill, gettid(), SIGUSR1); }

// Holds a child's main thread, and lets it go on when it is destroyed.
class Stepper {
 public:
  explicit Stepper(pid_t child) : child_(child) {
    check(error_of(ptrace(PTRACE_SEIZE, child_, nullptr, nullptr)));
  }
  ~Stepper() {
    for (const int thread : frozen_) ptrace(PTRACE_DETACH, thread, nullptr, nullptr);
    if (!is_dead_) ptrace(PTRACE_DETACH, child_, nullptr, nullptr);
  }
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;

  void await_mark() const {
    if (wait_for_stop(child_) != SIGUSR1) fail("the peer has stopped for another cause");
  }

  // So that the main thread is left to do their work.
  void freeze_other_threads() {
    for (const std::string& name : entries("/proc/" + std::to_string(child_) + "/task")) {
      const int thread = std::stoi(name);
      if (thread == child_) continue;
      wait_until([&] { return status_field(thread, "State").starts_with('S'); });
      check(error_of(ptrace(PTRACE_SEIZE, thread, nullptr, nullptr)));
      ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);
      wait_for_stop(frozen_.emplace_back(thread));
    }
  }

  // False if the call ends first. Each stop would restart a restartable sequence for ever, so the
  // kernel hears of one only at the last.
  bool advance(int steps) const {
    constexpr ptrdiff_t sequence_field = 8;
    char* const field = &__rseq_offset != nullptr ? static_cast<char*>(__builtin_thread_pointer()) +
                                                        __rseq_offset + sequence_field
                                                  : nullptr;
    long sequence = 0;
    for (int step = 0; step < steps; ++step) {
      ptrace(PTRACE_SINGLESTEP, child_, nullptr, nullptr);
      if (wait_for_stop(child_) == SIGUSR1) return false;
      const long named = field != nullptr ? ptrace(PTRACE_PEEKDATA, child_, field, nullptr) : 0;
      if (named == 0) continue;
      sequence = named;
      ptrace(PTRACE_POKEDATA, child_, field, nullptr);
    }
    if (sequence != 0) ptrace(PTRACE_POKEDATA, child_, field, sequence);
    return true;
  }

  void kill(Process& process) {
    ::kill(child_, SIGKILL);
    for (const int thread : std::exchange(frozen_, {})) waitpid(thread, nullptr, __WALL);
    process.kill();
    is_dead_ = true;
  }

 private:
  static int wait_for_stop(pid_t thread) {
    int status = 0;
    if (waitpid(thread, &status, __WALL) != thread || !WIFSTOPPED(status))
      fail("the peer has gone");
    return WSTOPSIG(status);
  }

  pid_t child_;
  std::vector<int> frozen_;
  bool is_dead_ = false;
};

// Calls `try_step(step)` until that says that the call has no such step.
void for_each_step(const std::function<bool(int)>& try_step) {
  const int stride = std::stoi(variable("BEHAVIOUR_STRIDE", ""));
  const int first = std::stoi(variable("BEHAVIOUR_SEED", "1")) % stride;
  keep_to_one_core();  // A step then needs no other core to wake.
  const Node keeps_the_device_open;
  int step = first;
  for (; !testing::Test::HasFailure(); step += stride) {
    SCOPED_TRACE("at step " + std::to_string(step));
    if (!try_step(step)) break;
  }
  EXPECT_GT(step, 100) << "no call is that short";
}

constexpr const char* needs =
    "it needs BEHAVIOUR_STRIDE, shared memory, x86-64, ptrace and no sanitizer";

bool can_step() {
#if defined(__x86_64__)
  return !variable("BEHAVIOUR_STRIDE", "").empty() && on_shared_memory() && !sanitized &&
         may_read_its_child();
#else
  return false;  // A step would break each load-exclusive's hold.
#endif
}

enum class Verb { write, read, atomic, send };
enum class Blow { deregistration, qp_error, death };
using Case = std::tuple<Verb, Blow, bool>;

class SteppedInitiator : public testing::TestWithParam<Case> {
 protected:
  struct Outcome {
    ibv_wc_status status;
    bool has_original;
  };

  static void initiate(const Link& link, Verb verb) {
    signal(SIGUSR1, SIG_IGN);
    const End end(link, {.timeout = 8, .retry_count = 1});
    const auto request_for = [&](Remote remote) {
      const ibv_sge local = end.buffer.sge(0, stepped_size);
      if (verb == Verb::send) return Wr::send({local});
      if (verb == Verb::atomic) return Wr::fetch_add(end.buffer.sge(0, 8), remote, 1);
      return verb == Verb::read ? Wr::read({local}, remote) : Wr::write({local}, remote);
    };
    const auto remote = link.hear<Remote>();
    end.qp.complete(request_for(remote + page));  // The first request finds the way.
    fill(end.buffer.bytes(0, stepped_size), 2);
    Wr request = request_for(remote);
    ibv_send_wr* const raw = request.raw();
    ibv_send_wr* failed = nullptr;
    link.sync();
    link.sync();
    mark_step();
    const int error = ibv_post_send(end.qp.get(), raw, &failed);
    mark_step();
    check(error);
    const ibv_wc_status status = end.completion().status;
    link.tell(
        Outcome{status, holds(end.buffer.bytes(0, verb == Verb::atomic ? 8 : stepped_size), 1)});
    leave();
  }

  static bool try_step(int step) {
    const auto [verb, blow, is_mapped] = GetParam();
    Process peer([verb = verb](const Link& link) { initiate(link, verb); }, Host::same);
    const End end(peer.link());
    const File file(File::Kind::sealed_memfd, 2 * page);
    const Pages pages = is_mapped ? Pages(2 * page, MAP_SHARED, file.fd()) : Pages(2 * page);
    Region region(end.pd.get(), pages.bytes());
    const Bytes target = pages.bytes(0, stepped_size);
    fill(target, 1);
    const uint64_t first_word = load_word(target);
    end.qp.post_receive({region.sge(page, page)});
    end.qp.post_receive({region.sge(0, page)});
    end.link.tell(region.remote());
    if (verb == Verb::send) end.success();
    end.sync();

    std::vector<std::byte> seen;
    bool has_step = false;
    bool is_received = false;
    {
      Stepper stepper(peer.pid());
      end.sync();
      stepper.await_mark();
      has_step = stepper.advance(step);
      // None of these may wait for the peer.
      if (blow == Blow::death) stepper.kill(peer);
      if (blow != Blow::deregistration) end.qp.move_to(IBV_QPS_ERR);
      if (blow != Blow::qp_error) region.deregister();
      seen.assign(target.begin(), target.end());
      std::ranges::fill(target, std::byte{});
    }
    const auto outcome =
        blow == Blow::death ? Outcome{IBV_WC_GENERAL_ERR} : end.link.hear<Outcome>();
    while (const auto completion = poll_one(end.cq.get())) {
      is_received |= verb == Verb::send && completion->status == IBV_WC_SUCCESS;
    }
    EXPECT_TRUE(is_zero(target)) << "bytes have landed after the call returned";

    const bool has_succeeded = outcome.status == IBV_WC_SUCCESS;
    if (verb == Verb::atomic) {
      const uint64_t added = load_word(seen) - first_word;
      EXPECT_TRUE(added == 1 || (added == 0 && !has_succeeded)) << added;
    }
    if (verb == Verb::atomic || verb == Verb::read) {
      EXPECT_TRUE(!has_succeeded || outcome.has_original);
    } else if (has_succeeded || is_received || holds(Bytes(seen).last(1), 2, stepped_size - 1)) {
      EXPECT_TRUE(holds(seen, 2));
    }
    if (verb == Verb::send && has_succeeded) {
      EXPECT_TRUE(is_received);
    }
    return has_step;
  }
};

TEST_P(SteppedInitiator, CompletesTruthfullyAndLandsNothingLate) {
  SKIP_IF(!can_step(), needs);
  run([] { for_each_step(try_step); });
}

std::string name_of_case(const testing::TestParamInfo<Case>& info) {
  constexpr std::array verbs{"Write", "Read", "Atomic", "Send"};
  constexpr std::array blows{"Deregistration", "QpError", "Death"};
  const auto [verb, blow, is_mapped] = info.param;
  return std::string(is_mapped ? "Mapped" : "") + verbs.at(static_cast<size_t>(verb)) + "Meets" +
         blows.at(static_cast<size_t>(blow));
}

INSTANTIATE_TEST_SUITE_P(
    Stepping, SteppedInitiator,
    testing::Combine(testing::Values(Verb::write, Verb::read, Verb::atomic, Verb::send),
                     testing::Values(Blow::deregistration, Blow::qp_error, Blow::death),
                     testing::Bool()),
    name_of_case);

// Behind an SRQ there are no credits, so each Send waits for the receiver's answer.
TEST(Stepping, AReceiverThatDiesLeavesItsSenderATruthfulCompletion) {
  SKIP_IF(!can_step(), needs);
  const auto try_step = [](int step) {
    const Pages common(page, MAP_SHARED | MAP_ANONYMOUS);
    Process peer(
        [&](const Link& link) {
          signal(SIGUSR1, SIG_IGN);
          const End end(link, {.srq = true});
          const Region region(end.pd.get(), common.bytes());
          end.qp.post_receive({end.buffer.sge()});
          end.qp.post_receive({region.sge()});
          link.sync();
          link.sync();
          end.success();
          link.sync();
          ibv_wc completion;
          mark_step();
          ibv_poll_cq(end.cq.get(), 1, &completion);
          mark_step();
          await_death();
        },
        Host::same);
    const End end(peer.link(), impatient);
    end.sync();
    end.qp.complete(Wr::send({}));
    end.sync();
    Stepper stepper(peer.pid());
    end.sync();
    stepper.await_mark();
    stepper.freeze_other_threads();
    fill(end.buffer.bytes(), 4);
    end.qp.post(Wr::send({end.buffer.sge(0, stepped_size)}));
    const bool has_step = stepper.advance(step);
    stepper.kill(peer);

    const ibv_wc_status status = end.completion().status;
    if (status == IBV_WC_SUCCESS) {
      EXPECT_TRUE(holds(common.bytes(0, stepped_size), 4));
    } else {
      EXPECT_EQ(status, IBV_WC_RETRY_EXC_ERR);
      EXPECT_TRUE(has_step) << "the receiver had seen its completion";
    }
    return has_step;
  };
  run([&] { for_each_step(try_step); });
}

}  // namespace
}  // namespace behaviour
