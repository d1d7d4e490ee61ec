// Peers that are killed or stopped, and threads that share objects.

#include <arpa/inet.h>
#include <unistd.h>

#include <array>
#include <deque>

#include "harness/end.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

// Shared memory notices a death at once, so there the timeout is infinite.
Settings mortal() {
  return {.timeout = static_cast<uint8_t>(on_shared_memory() ? 0 : 16), .retry_count = 2};
}

void serve_until_killed(const Link& link) {
  const End b(link);
  b.sync();
  for (uint32_t n = 0; n < b.settings.depth; ++n) b.qp.post_receive({b.buffer.sge()});
  spin_until([&] {
    if (poll_one(b.cq.get())) b.qp.post_receive({b.buffer.sge()});
    return false;
  });
}

std::array<Wr, 6> each_request(const End& a) {
  return {Wr::write({a.buffer.sge(0, 8)}, a.remote),
          Wr::write({a.buffer.sge()}, a.remote),
          Wr::read({a.buffer.sge()}, a.remote),
          Wr::fetch_add(a.buffer.sge(0, 8), a.remote, 1),
          Wr::send({a.buffer.sge(0, 8)}),
          Wr::send({a.buffer.sge()})};
}

TEST(KilledPeer, FailsEachKindOfRequestWheneverItDies) {
  for (size_t kind = 0; kind < 6; ++kind) {
    run([=] {
      Process peer(serve_until_killed);
      const End a(peer.link(), mortal());
      const auto request = each_request(a).at(kind);
      a.sync();
      a.qp.complete(request);
      const Thread killer([&] { peer.kill(); });
      for (int n = 0; n < 4; ++n) a.qp.post(request);
      auto status = IBV_WC_SUCCESS;
      const auto deadline = Clock::now() + patience;
      while ((status = a.completion().status) == IBV_WC_SUCCESS && Clock::now() < deadline) {
        a.qp.post(request);
      }
      EXPECT_EQ(status, lost_peer()) << "request " << kind;
      for (int n = 0; n < 3; ++n) EXPECT_EQ(a.completion().status, IBV_WC_WR_FLUSH_ERR);
    });
  }
}

TEST(KilledPeer, FailsTheFirstRequestEver) {
  run([] {
    Process peer(serve_until_killed);
    const End a(peer.link(), mortal());
    peer.kill();
    EXPECT_EQ(a.qp.perform(Wr::send({})), lost_peer());
  });
}

TEST(KilledPeer, WakesASenderThatSleepsOnAReceiverNotReady) {
  run([] {
    Process peer([](const Link& link) {
      const End b(link);
      await_death();
    });
    const End a(peer.link(), mortal());
    a.qp.post_waiting_send();
    check(ibv_req_notify_cq(a.cq.get(), 0));
    EXPECT_FALSE(is_readable(a.channel->fd, 10ms));
    peer.kill();
    EXPECT_TRUE(is_readable(a.channel->fd, patience));
    EXPECT_EQ(a.completion().status, lost_peer());
  });
}

TEST(KilledPeer, DoesNotHoldUpDeregistration) {
  const Settings large{.buffer = on_farwire() ? 8 * mib : 64 * kib};
  run([&] {
    Process writer([&](const Link& link) {
      const End a(link, large);
      fill(a.buffer.bytes(), 1);
      spin_until([&] { return a.qp.perform(Wr::write({a.buffer.sge()}, a.remote)) != 0; });
      await_death();
    });
    End b(writer.link(), large);
    wait_until([&] { return load_word(b.buffer.bytes()) != 0; });
    writer.stop();  // Most likely in the middle of a copy.
    const Thread deregisterer([&] { b.buffer.deregister(); });
    stays_true([&] { return !deregisterer.finished(); });
    writer.kill();
    wait_until([&] { return deregisterer.finished(); });
    EXPECT_EQ(b.buffer.mr(), nullptr);
  });
}

TEST(KilledPeer, ItsSuccessorIsNotMistakenForIt) {
  run([] {
    Process first(serve_until_killed);
    Process second([](const Link& link) {
      link.sync();
      const End b(link);
      offer_buffer(b);
      b.qp.post_receive({b.buffer.sge()});
      b.sync();
      b.sync();
      EXPECT_FALSE(poll_one(b.cq.get()));
    });
    const End stale(first.link(), mortal());
    first.kill();
    second.link().sync();
    const End fresh(second.link());
    use_region(fresh);
    fresh.sync();
    EXPECT_EQ(stale.qp.perform(Wr::send({})), lost_peer());
    fresh.sync();
    second.join();
  });
}

// As fio's server does. On one core, the woken thread runs ahead of the one that woke it.
void receive_and_leave(const Link& link) {
  keep_to_one_core();
  const End b(link);
  b.qp.post_receive({b.buffer.sge()});
  check(ibv_req_notify_cq(b.cq.get(), 0));
  for (const int thread : threads()) {
    if (thread != getpid()) check(setpriority(PRIO_PROCESS, thread, std::min(nice(0) + 10, 19)));
  }
  b.sync();
  EXPECT_TRUE(is_readable(b.channel->fd, patience));
  b.success();
  leave();
}

TEST(DepartedPeer, HasAcknowledgedWhatItReceived) {
  for (int round = 0; round < 3; ++round) {
    run([] {
      Process peer(receive_and_leave);
      const End a(peer.link());
      a.sync();
      std::this_thread::sleep_for(5ms);
      a.qp.post(Wr::send({a.buffer.sge(0, 8)}));
      EXPECT_EQ(a.completion().status, IBV_WC_SUCCESS);
      peer.join();
    });
  }
}

// As ibv_srq_pingpong does, which may post up to 15 Sends more than its peer waits for.
TEST(DepartedPeer, LeavesTimeToFinishBeforeASurplusSendFails) {
  SKIP_IF(on_iwarp(), "the end of the TCP stream flushes the QP at once");
  run([] {
    Process peer([](const Link& link) {
      const End b(link);
      b.sync();
      b.qp.complete(Wr::send({}));
    });
    const End a(peer.link(), mortal());
    a.qp.post_receive({a.buffer.sge()});
    a.sync();
    a.success();
    peer.join();
    const auto start = Clock::now();
    EXPECT_EQ(a.qp.perform(Wr::send({})), lost_peer());
    EXPECT_GE(Clock::now() - start, 250ms);
  });
}

// Receives one Send on each of two QPs, which it connects only when told.
void receive_from_two(const Link& link) {
  const Node node;
  const std::array<Qp, 2> qps{Qp(node), Qp(node)};
  for (const Qp& qp : qps) link.tell(qp.address());
  for (const Qp& qp : qps) {
    qp.connect(link.hear<QpAddress>());
    qp.post_receive({node.buffer.sge()});
    next_success(node.cq.get());
  }
}

void send_to_the_one_named(const Link& link) {
  const Node node;
  const Qp qp(node);
  qp.connect(link.hear<QpAddress>());
  qp.post(Wr::send({}));
  link.tell(qp.address());
  next_success(node.cq.get());
}

TEST(StoppedPeer, IsWaitedForByMoreCallersThanItsSocketQueues) {
  SKIP_IF(!on_farwire() || variable("FARWIRE_WIRE", "auto") != "auto", "it is for shared memory");
  SKIP_IF(!may_shorten_socket_queues(), "this user may not set up a network namespace");
  run([] {
    enter_network_with_short_queues();
    Process server(receive_from_two, Host::same);
    std::array<Process, 2> clients{Process(send_to_the_one_named, Host::same),
                                   Process(send_to_the_one_named, Host::same)};
    const std::array places{server.link().hear<QpAddress>(), server.link().hear<QpAddress>()};
    server.stop();
    for (size_t n = 0; n < clients.size(); ++n) {
      server.link().tell(clients.at(n).link().exchange(places.at(n)));
    }
    server.resume();
    for (Process& client : clients) client.join();
    server.join();
  });
}

TEST(StoppedPeer, OutlastsTheRetriesAndCarriesOn) {
  run([] {
    Process peer(serve_until_killed);
    // Only shared memory can tell a stopped process from a lost one, whatever the timeout.
    const End a(peer.link(),
                on_shared_memory() ? Settings{.timeout = 8, .retry_count = 1} : Settings{});
    a.sync();
    a.qp.complete(Wr::send({}));
    peer.stop();
    for (const auto& request : each_request(a)) a.qp.post(request);
    EXPECT_TRUE(stays_true([&] { return a.qp.state() == IBV_QPS_RTS; }, stop_time(200ms)));
    peer.resume();
    for (size_t n = 0; n < each_request(a).size(); ++n) a.success();
  });
}

TEST(StoppedPeer, FailsARequestWhenTheRetriesRunOutButNeverWithinAMoment) {
  ROCE_ONLY("nothing answers for a stopped process there");
  run([] {
    Process peer(serve_until_killed);
    const End a(peer.link(), {.timeout = 1, .retry_count = 1});
    a.sync();
    peer.stop();
    const auto start = Clock::now();
    EXPECT_EQ(a.qp.perform(Wr::write({a.buffer.sge(0, 8)}, a.remote)), IBV_WC_RETRY_EXC_ERR);
    EXPECT_GE(Clock::now() - start, 50ms) << "a peer that is only descheduled must survive";
  });
}

// Each client sends numbered messages whose size and pattern follow from the number.
class SharedServer : public testing::Test {
 protected:
  static constexpr size_t slot = 40'000;
  static constexpr size_t slots = 32;
  static size_t size_of(uint32_t n) { return n % 3 == 0 ? slot - n % 100 : n % 200; }

  static Role client(uint32_t count) {
    return [count](const Link& link) {
      const End a(link);
      link.sync();
      for (uint32_t n = 0; n < count; ++n) {
        fill(a.buffer.bytes(0, size_of(n)), n);
        Wr send = Wr::send({a.buffer.sge(0, size_of(n))});
        a.qp.complete(on_iwarp() ? send : send.immediate(n));
      }
      link.sync();
    };
  }
};

TEST_F(SharedServer, ClientsLoseNothingWhenOthersAreKilledOrStopped) {
  const uint32_t count = on_farwire() ? 300 : 30;
  constexpr size_t victims = 4;
  run([&] {
    std::deque<Process> clients;
    for (size_t n = 0; n < 8; ++n) clients.emplace_back(client(n < victims ? 1'000'000 : count));
    const Node server({.buffer = slots * slot, .srq = true});
    std::deque<Qp> qps;
    for (size_t n = 0; n < slots; ++n) {
      check(try_post_receive(server.srq.get(), {server.buffer.sge(n * slot, slot)}, n));
    }
    for (const auto& each : clients) meet(each.link(), qps.emplace_back(server), server.buffer);
    for (const auto& each : clients) each.link().sync();

    std::array<uint32_t, 8> received{};
    const auto serve_one = [&] {
      const auto done = next_completion(server.cq.get());
      size_t from = 0;
      while (qps.at(from).get()->qp_num != done.qp_num) ++from;
      if (done.status == IBV_WC_SUCCESS) {
        const uint32_t n = received.at(from)++;
        EXPECT_TRUE(on_iwarp() || ntohl(done.imm_data) == n);
        EXPECT_EQ(done.byte_len, size_of(n));
        EXPECT_TRUE(holds(server.buffer.bytes(done.wr_id * slot, size_of(n)), n));
        if (from < victims && n == 3 + from) {
          from % 2 == 0 ? clients[from].kill() : clients[from].stop();
        }
      } else {
        EXPECT_LT(from, size_t{victims});
      }
      qps[from].post_receive({server.buffer.sge(done.wr_id * slot, slot)}, done.wr_id);
    };
    for (size_t n = 0; n < clients.size(); ++n) {
      while (received.at(n) < (n < victims ? 4 + n : count) && !HasFailure()) serve_one();
    }
    clients[1].resume();
    while (received[1] < count && !HasFailure()) serve_one();
    clients[1].kill();  // It would fail when its peer goes.
    for (size_t n = victims; n < clients.size(); ++n) {
      clients[n].link().sync();
      clients[n].join();
    }
  });
}

void in_four_threads(const std::function<void(size_t)>& body) {
  std::deque<Thread> threads;
  for (size_t index = 0; index < 4; ++index) threads.emplace_back([&, index] { body(index); });
}

TEST(Threads, ShareAQpAndACq) {
  const uint32_t each = on_farwire() ? 500 : 50;
  connected(
      {.depth = 2048, .cq_entries = 2048},
      [=](End& a) {
        a.sync();
        in_four_threads([&](size_t thread) {
          for (uint32_t n = 0; n < each; ++n) {
            const Sges data{a.buffer.sge(0, n)};
            Wr request = on_iwarp() ? Wr::write(data, a.remote) : Wr::send(data);
            a.qp.post(request.immediate(thread * each + n));
            a.success();
          }
        });
      },
      [=](End& b) {
        std::vector<std::atomic<int>> seen(4UL * each);
        b.sync();
        in_four_threads([&](size_t) {
          for (uint32_t n = 0; n < each; ++n) {
            b.qp.post_receive({b.buffer.sge()});
            ++seen.at(ntohl(b.success().imm_data));
          }
        });
        for (const auto& times : seen) ASSERT_EQ(times, 1);
      });
}

TEST(Threads, CreateUseAndDestroyObjectsAtOnce) {
  run([] {
    const Node node;
    in_four_threads([&](size_t thread) {
      for (int round = 0; round < (on_farwire() ? 50 : 5); ++round) {
        const auto cq = own(ibv_create_cq(node.context.get(), 4, nullptr, nullptr, 0));
        auto init = node.qp_init_attributes();
        init.send_cq = init.recv_cq = cq.get();
        const Qp qp(node, init);
        const Region region(node.pd.get(), 4 * page);
        qp.connect(qp.address());
        fill(region.bytes(0, 2 * page), thread);
        qp.complete(Wr::write({region.sge(0, 2 * page)}, region.remote() + 2 * page));
        EXPECT_TRUE(holds(region.bytes(2 * page), thread));
      }
    });
  });
}

}  // namespace
}  // namespace behaviour
