// Shared memory's protocol with a stop or a death at every step. The steps are the machine
// instructions of one call.

#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <tuple>

#include "harness/end.hpp"
#include "harness/stepper.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

// Longer than a word, so that a copy has a middle.
constexpr size_t stepped_size = 40;

// Long enough to be split.
constexpr size_t split_size = 64 * kib;

bool shares_all_work() { return variable("FARWIRE_POLL_POLICY", "") == "ring"; }
constexpr const char* needs_sharing = "only --poll-policy ring makes sure that the work is shared";

enum class Verb { write, read, atomic, send, long_write, long_read };

bool reads(Verb verb) { return verb == Verb::read || verb == Verb::long_read; }
size_t size_of(Verb verb) {
  return verb == Verb::atomic ? 8 : verb >= Verb::long_write ? split_size : stepped_size;
}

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
      const ibv_sge local = end.buffer.sge(0, size_of(verb));
      if (verb == Verb::send) return Wr::send({local});
      if (verb == Verb::atomic) return Wr::fetch_add(end.buffer.sge(0, 8), remote, 1);
      return reads(verb) ? Wr::read({local}, remote) : Wr::write({local}, remote);
    };
    const auto remote = link.hear<Remote>();
    end.qp.complete(request_for(remote + split_size));  // The first request finds the way.
    fill(end.buffer.bytes(0, size_of(verb)), 2);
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
    link.tell(Outcome{status, holds(end.buffer.bytes(0, size_of(verb)), 1)});
    leave();
  }

  static bool try_step(int step) {
    const auto [verb, blow, is_mapped] = GetParam();
    Process peer([verb = verb](const Link& link) { initiate(link, verb); }, Host::same);
    const End end(peer.link());
    const File file(File::Kind::sealed_memfd, 2 * split_size);
    const Pages pages =
        is_mapped ? Pages(2 * split_size, MAP_SHARED, file.fd()) : Pages(2 * split_size);
    Region region(end.pd.get(), pages.bytes());
    const Bytes target = pages.bytes(0, size_of(verb));
    fill(target, 1);
    const uint64_t first_word = load_word(target);
    end.qp.post_receive({region.sge(split_size, page)});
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
    if (verb == Verb::atomic || reads(verb)) {
      EXPECT_TRUE(!has_succeeded || outcome.has_original);
    } else if (has_succeeded || is_received || holds(Bytes(seen).last(1), 2, size_of(verb) - 1)) {
      EXPECT_TRUE(holds(seen, 2));
    }
    if (verb == Verb::send && has_succeeded) {
      EXPECT_TRUE(is_received);
    }
    return has_step;
  }
};

TEST_P(SteppedInitiator, CompletesTruthfullyAndLandsNothingLate) {
  SKIP_IF(!can_step(), needs_of_stepping);
  run([] { for_each_step(try_step); });
}

std::string name_of_case(const testing::TestParamInfo<Case>& info) {
  constexpr std::array verbs{"Write", "Read", "Atomic", "Send", "LongWrite", "LongRead"};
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

INSTANTIATE_TEST_SUITE_P(SteppingLong, SteppedInitiator,
                         testing::Combine(testing::Values(Verb::long_write, Verb::long_read),
                                          testing::Values(Blow::deregistration, Blow::qp_error,
                                                          Blow::death),
                                          testing::Values(false)),
                         name_of_case);

void poll_between_marks(const End& end) {
  ibv_wc completion;
  mark_step();
  ibv_poll_cq(end.cq.get(), 1, &completion);
  mark_step();
}

// Behind an SRQ there are no credits, so each Send waits for the receiver's answer.
TEST(Stepping, AReceiverThatDiesLeavesItsSenderATruthfulCompletion) {
  SKIP_IF(!can_step(), needs_of_stepping);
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
          poll_between_marks(end);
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

// An owner that stops or dies in the poll that would do the work which its peer has left to it.
class SteppedOwner : public testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  void SetUp() override {
    SKIP_IF(!can_step(), needs_of_stepping);
    SKIP_IF(!shares_all_work(), needs_sharing);
  }

  static bool is_read() { return std::get<0>(GetParam()); }
  static bool dies() { return std::get<1>(GetParam()); }
  static Wr request_for(ibv_sge local, Remote remote) {
    return is_read() ? Wr::read({local}, remote) : Wr::write({local}, remote);
  }

  static void own(const Link& to_initiator, const Link& to_stepper, Bytes bytes) {
    signal(SIGUSR1, SIG_IGN);
    const End end(to_initiator);
    const Region region(end.pd.get(), bytes);
    to_initiator.tell(region.remote());
    to_stepper.sync();
    poll_between_marks(end);
    end.qp.complete(Wr::write({}, end.remote));  // It has then read its ring to the end.
    to_stepper.sync();
    await_death();
  }

  static bool try_short_request(int step) {
    const Pages common(page, MAP_SHARED | MAP_ANONYMOUS);
    Process peer([&](const Link& link) { own(link, link, common.bytes()); }, Host::same);
    const End end(peer.link(), impatient);
    const auto remote = end.link.hear<Remote>();
    const Bytes ours = end.buffer.bytes(0, stepped_size);
    const Bytes theirs = common.bytes(0, stepped_size);
    const Bytes destination = is_read() ? ours : theirs;
    const Wr request = request_for(end.buffer.sge(0, stepped_size), remote);
    end.qp.complete(request);  // The first request finds the way.
    fill(is_read() ? theirs : ours, 5);

    std::optional<Stepper> stepper(peer.pid());
    end.sync();
    stepper->await_mark();
    stepper->freeze_other_threads();
    end.qp.post(request);
    const bool has_step = stepper->advance(step);
    // A message that the owner has claimed waits for it. Any other is taken back.
    std::optional<ibv_wc> completion;
    const auto deadline = std::chrono::steady_clock::now() + 40ms;
    while (!completion && std::chrono::steady_clock::now() < deadline)
      completion = poll_one(end.cq.get());
    if (!completion) {
      dies() ? stepper->kill(peer) : stepper.reset();
      completion = end.completion();
    }
    EXPECT_TRUE(completion->status == IBV_WC_SUCCESS ||
                (dies() && completion->status == IBV_WC_RETRY_EXC_ERR));
    EXPECT_TRUE(completion->status != IBV_WC_SUCCESS || holds(destination, 5));
    if (dies()) return has_step;

    std::ranges::fill(destination, std::byte{});
    stepper.reset();
    end.sync();
    EXPECT_TRUE(is_zero(destination)) << "bytes have landed after the completion";
    end.qp.complete(request);
    EXPECT_TRUE(holds(destination, 5));
    return has_step;
  }

  // The initiator is held just after its offer. The owner is its child, since only those can talk.
  static bool try_half_copy(int step) {
    const Pages common(2 * split_size, MAP_SHARED | MAP_ANONYMOUS);
    const Bytes first = common.bytes(0, split_size);
    const Bytes second = common.bytes(split_size);
    const Bytes destination = is_read() ? first : second;
    std::array<int, 2> sockets{};
    check(error_of(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data())));
    Process initiator(
        [&](const Link& link) {
          signal(SIGUSR1, SIG_IGN);
          Process owner([&](const Link& up) { own(up, Link(sockets[1]), second); }, Host::same);
          const End end(owner.link(), impatient);
          const Region region(end.pd.get(), first);
          const Wr request = request_for(region.sge(), end.link.hear<Remote>());
          end.qp.complete(request);
          link.tell(owner.pid());
          link.sync();
          mark_step();
          link.tell(end.qp.perform(request));
          link.sync();
          owner.kill();
          leave();
        },
        Host::same);
    const Link to_owner(sockets[0]);
    const auto owner = initiator.link().hear<pid_t>();
    fill(is_read() ? second : first, 6);

    std::optional<Stepper> helper(owner);
    to_owner.sync();
    helper->await_mark();
    helper->freeze_other_threads();
    bool has_step = false;
    {
      const Stepper offerer(initiator.pid());
      initiator.link().sync();
      offerer.await_mark();
      offerer.advance_to_system_call(is_read() ? SYS_process_vm_readv : SYS_process_vm_writev);
      has_step = helper->advance(step);
      if (dies()) helper->kill();
    }
    const auto status = initiator.link().hear<ibv_wc_status>();
    EXPECT_TRUE(status == IBV_WC_SUCCESS || dies()) << "it must not wait for a stopped helper";
    EXPECT_TRUE(status != IBV_WC_SUCCESS || holds(destination, 6));

    std::ranges::fill(destination, std::byte{});
    helper.reset();
    dies() ? static_cast<void>(waitpid(owner, nullptr, __WALL)) : to_owner.sync();
    EXPECT_TRUE(is_zero(destination)) << "bytes have landed after the completion";
    initiator.link().sync();
    initiator.join();
    for (const int socket : sockets) close(socket);
    return has_step;
  }
};

TEST_P(SteppedOwner, AShortRequestIsCarriedOutOnce) {
  run([] { for_each_step(try_short_request); });
}

TEST_P(SteppedOwner, ALongCopyNeedsNoHelperAndNothingLandsAfterIt) {
  run([] { for_each_step(try_half_copy); });
}

INSTANTIATE_TEST_SUITE_P(Stepping, SteppedOwner, testing::Combine(testing::Bool(), testing::Bool()),
                         [](const auto& instance) {
                           return std::string(std::get<0>(instance.param) ? "Read" : "Write") +
                                  (std::get<1>(instance.param) ? "MeetsDeath" : "MeetsStop");
                         });

}  // namespace
}  // namespace behaviour
