// What a peer is told when a program replies or ends the moment that it sees a message.

#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "harness/cm.hpp"
#include "harness/end.hpp"

namespace behaviour {
namespace {

// Enough for a wire to take the traffic for a ping-pong.
constexpr int rallies = 40;

void take_cq_event(const End& end) {
  if (!is_readable(end.channel->fd, patience)) fail("no completion event");
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  check(ibv_get_cq_event(end.channel.get(), &cq, &context));
  ibv_ack_cq_events(cq, 1);
}

ibv_wc spin_for_success(const End& end) {
  std::optional<ibv_wc> found;
  spin_until([&] { return (found = poll_one(end.cq.get())).has_value(); });
  EXPECT_EQ(found->status, IBV_WC_SUCCESS);
  return *found;
}

ibv_wc sleep_for_success(const End& end) {
  for (;; take_cq_event(end)) {
    check(ibv_req_notify_cq(end.cq.get(), 0));
    if (const auto found = poll_one(end.cq.get())) {
      EXPECT_EQ(found->status, IBV_WC_SUCCESS);
      return *found;
    }
  }
}

using Wait = ibv_wc (*)(const End&);

// `size` is that of each request.
void expect_sends_before_replies(size_t size, Wait wait) {
  connected(
      [&](End& a) {
        a.sync();
        for (int round = 0; round < rallies; ++round) {
          a.qp.post_receive({});
          a.qp.post(Wr::send({a.buffer.sge(0, size)}));
          ASSERT_EQ(wait(a).opcode, IBV_WC_SEND) << "in round " << round;
          ASSERT_EQ(wait(a).opcode, IBV_WC_RECV);
        }
      },
      [&](End& b) {
        for (int round = 0; round < rallies; ++round) b.qp.post_receive({b.buffer.sge()});
        b.sync();
        for (int round = 0; round < rallies && !b.link.has_news(); ++round) {
          wait(b);
          b.qp.post(Wr::send({}).unsignalled());
        }
      });
}

TEST(Reply, ArrivesAfterItsSendHasCompleted) {
  FARWIRE_ONLY("no standard promises it, though programs rely on it");
  for (const size_t size : {size_t{8}, 64 * kib}) {
    SCOPED_TRACE(size);
    expect_sends_before_replies(size, spin_for_success);
    expect_sends_before_replies(size, sleep_for_success);
  }
}

TEST(Reply, ArrivesAfterItsWriteHasCompleted) {
  FARWIRE_ONLY("no standard promises it, though programs rely on it");
  connected(
      [](End& a) {
        for (uint64_t round = 1; round <= rallies; ++round) {
          a.qp.post_receive({});
          store_word(a.buffer.bytes(), round);
          a.qp.post(Wr::write({a.buffer.sge(0, 8)}, a.remote));
          ASSERT_EQ(spin_for_success(a).opcode, IBV_WC_RDMA_WRITE) << "in round " << round;
          ASSERT_EQ(spin_for_success(a).opcode, IBV_WC_RECV_RDMA_WITH_IMM);
        }
      },
      [](End& b) {
        for (uint64_t round = 1; round <= rallies; ++round) {
          // Polling makes the reply quick, which is what could overtake.
          spin_until([&] { return !poll_one(b.cq.get()) && load_word(b.buffer.bytes()) == round; });
          b.qp.post(Wr::write({}, b.remote).immediate(1).unsignalled());
        }
      });
}

// `see_last` returns once it knows of the last Send, which it does not answer.
void expect_success_though_receiver_dies(const std::function<void(const End&)>& see_last) {
  run([&] {
    Process receiver([&](const Link& link) {
      const End b(link);
      for (int round = 0; round <= rallies; ++round) b.qp.post_receive({});
      for (int round = 0; round < rallies; ++round) {
        b.success();
        b.qp.post(Wr::send({}).unsignalled());
      }
      check(ibv_req_notify_cq(b.cq.get(), 0));
      b.sync();
      see_last(b);
      check(std::raise(SIGKILL));
    });
    const End a(receiver.link());
    for (int round = 0; round < rallies; ++round) {
      a.qp.post_receive({});
      a.qp.post(Wr::send({}));
      a.success();
      a.success();
    }
    a.sync();
    a.qp.post(Wr::send({}));
    EXPECT_EQ(a.completion().status, IBV_WC_SUCCESS);
  });
}

TEST(Ending, ASendSucceedsThoughItsReceiverIsKilledOnSeeingIt) {
  FARWIRE_ONLY("a kernel driver may complete first");
  expect_success_though_receiver_dies(spin_for_success);
  expect_success_though_receiver_dies(take_cq_event);
}

struct Ending {
  const char* name;
  void (*end)();
};
const auto endings = std::to_array<Ending>({
    {"exit", [] { std::exit(0); }},
    {"_exit", [] { _exit(0); }},
    {"_Exit", [] { std::_Exit(0); }},
    {"quick_exit", [] { std::quick_exit(0); }},
    {"execlp", [] { execlp("true", "true", nullptr); }},
});
constexpr int tries_of_a_race = 5;

TEST(Ending, AWriteSucceedsThoughItsTargetEndsOnSeeingIt) {
  FARWIRE_ONLY("a kernel driver may place first");
  for (const Ending& ending : endings) {
    SCOPED_TRACE(ending.name);
    for (int count = 0; count < tries_of_a_race; ++count) {
      run(
          [](const Link& link) {
            const End a(link);
            fill(a.buffer.bytes(0, page), 1);
            a.qp.post(Wr::write({a.buffer.sge(0, page)}, a.remote));
            EXPECT_EQ(a.completion().status, IBV_WC_SUCCESS);
          },
          [&](const Link& link) {
            const End b(link);
            spin_until([&] { return load_last_byte(b.buffer.bytes(0, page)) != std::byte{}; });
            ending.end();
            fail("the process did not end");
          });
    }
  }
}

TEST(Ending, CompletedSendsArriveThoughTheirSenderEndsWithInputUnread) {
  IWARP_ONLY("elsewhere they have arrived when they complete");
  constexpr int sends = 8;
  constexpr size_t size = 32 * kib;
  for (const Ending& ending : endings) {
    SCOPED_TRACE(ending.name);
    run(
        [](const Link& link) {
          const End b(link);
          // With no receive posted, the Sends wait in the sender's socket. These make it reset.
          b.sync();
          for (int count = 0; count < 20; ++count) {
            b.qp.post(Wr::write({}, b.remote).unsignalled());
            std::this_thread::sleep_for(1ms);
          }
          for (int count = 0; count < sends; ++count) {
            b.qp.post_receive({b.buffer.sge(count * size, size)});
          }
          for (int count = 0; count < sends; ++count) b.success();
          EXPECT_TRUE(holds(b.buffer.bytes(0, sends * size), 1));
        },
        [&](const Link& link) {
          const End a(link);
          fill(a.buffer.bytes(), 1);
          for (int count = 0; count < sends; ++count) {
            a.qp.post(Wr::send({a.buffer.sge(count * size, size)}));
          }
          for (int count = 0; count < sends; ++count) a.success();
          a.sync();
          ending.end();
          fail("the process did not end");
        });
  }
}

TEST(Ending, AnExitHandlerStillReceives) {
  constexpr int sends = 2;
  static const End* own_end = nullptr;
  run(
      [](const Link& link) {
        const End a(link);
        fill(a.buffer.bytes(), 1);
        for (int count = 0; count < sends; ++count) {
          a.qp.post(Wr::send({a.buffer.sge(count * page, page)}));
          // On iWARP the first then waits for its receive, and the second in the socket.
          std::this_thread::sleep_for(20ms);
        }
        a.sync();
        for (int count = 0; count < sends; ++count) a.success();
        a.sync();
      },
      [](const Link& link) {
        // Handlers run in reverse, so this one follows any that the device registers.
        check(std::atexit([] {
          for (int count = 0; count < sends; ++count) {
            own_end->qp.post_receive({own_end->buffer.sge(count * page, page)});
            own_end->success();
          }
          EXPECT_TRUE(holds(own_end->buffer.bytes(0, sends * page), 1));
          own_end->sync();
          leave();
        }));
        const End b(link);
        own_end = &b;
        b.sync();
        std::exit(EXIT_FAILURE);
      });
}

TEST(Ending, ASignalHandlerMayEndAThreadThatIsInTheLibrary) {
  for (int count = 0; count < tries_of_a_race; ++count) {
    run([] {
      const Node node;
      const Qp first(node);
      const Qp second(node);
      join(first, second);
      struct sigaction action {};
      action.sa_handler = [](int) { _exit(0); };
      check(sigaction(SIGALRM, &action, nullptr));
      const itimerval soon{.it_value = {.tv_usec = 5000}};
      check(setitimer(ITIMER_REAL, &soon, nullptr));
      spin_until([&] {
        first.complete(Wr::read({node.buffer.sge(0, page)}, node.buffer.remote() + page));
        return false;
      });
    });
  }
}

TEST(Ending, AVforkChildAndAFailedExecLeaveTheConnection) {
  SKIP_IF(thread_sanitizer, "ThreadSanitizer turns vfork into fork");
  run(client_role([](const Cm& cm, Connection& connection, const Link& link) {
        const pid_t child = vfork();  // NOLINT(*-vfork)
        if (child == 0) _exit(0);
        EXPECT_EQ(waitpid(child, nullptr, 0), child);
        EXPECT_EQ(error_of(execl("/", "/", nullptr)), EACCES);
        link.sync();
        send_greeting(connection.qp, connection.buffer);
        EXPECT_FALSE(cm.has_event());
        link.sync();
      }),
      server_role([](const Cm& cm, Connection& connection, const Link& link) {
        link.sync();
        EXPECT_FALSE(cm.has_event());
        expect_greeting(connection.qp, connection.buffer);
        link.sync();
      }));
}

TEST(Ending, ExecGetsItsArgumentsAndEnvironment) {
  run([] {
    const std::array<const char*, 2> environment{"WORD=two", nullptr};
    check(execle("/bin/sh", "sh", "-c", R"(test "$0 $WORD $#" = "one two 0")", "one", nullptr,
                 environment.data()));
  });
}

}  // namespace
}  // namespace behaviour
