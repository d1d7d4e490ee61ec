// rdma_cm: event channels, and ids whose owners or peers go away.

#include <array>
#include <deque>
#include <map>

#include "harness/cm.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

// An id with one event on its way.
Id resolving(const Cm& cm) {
  Id id = cm.make_id();
  check(rdma_resolve_addr(id.get(), nullptr, Address::of_host().get(), 5000));
  return id;
}

void start_connecting(const Connection& client) {
  auto offer = parameters();
  check(rdma_connect(client.id.get(), &offer));
}

TEST(CmChannel, WorksWithEpollAndWithoutBlocking) {
  run([] {
    const Cm cm;
    set_nonblocking(cm.channel()->fd);
    rdma_cm_event* event = nullptr;
    EXPECT_EQ(error_of(rdma_get_cm_event(cm.channel(), &event)), EAGAIN);
    const Id id = resolving(cm);
    EXPECT_TRUE(epoll_reports(cm.channel()->fd, patience));
    cm.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_FALSE(epoll_reports(cm.channel()->fd));
  });
}

TEST(CmChannel, ADestroyedIdsEventsAreWithdrawn) {
  run([] {
    const Cm cm;
    Id id = resolving(cm);
    EXPECT_TRUE(is_readable(cm.channel()->fd, patience));
    id.reset();
    EXPECT_FALSE(cm.has_event());
  });
}

TEST(CmChannel, MigrationTakesWaitingEventsAlong) {
  run([] {
    const Cm from;
    const Cm to;
    const Id id = resolving(from);
    EXPECT_TRUE(is_readable(from.channel()->fd, patience));
    check(rdma_migrate_id(id.get(), to.channel()));
    EXPECT_EQ(id->channel, to.channel());
    EXPECT_FALSE(from.has_event());
    EXPECT_EQ(to.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id, id.get());
  });
}

TEST(CmChannel, DestroyingAnIdWaitsForItsAcknowledgement) {
  run([] {
    const Cm cm;
    Id id = resolving(cm);
    rdma_cm_event* event = nullptr;
    check(rdma_get_cm_event(cm.channel(), &event));
    const Thread destroyer([&] { id.reset(); });
    EXPECT_TRUE(stays_true([&] { return !destroyer.finished(); }, 200ms));
    check(rdma_ack_cm_event(event));
  });
}

void idle_until_killed(const Cm& /*cm*/, Connection& end, const Link& link) {
  link.tell(end.buffer.remote());
  await_death();
}

// Runs `survivor` as the client of a server that it may kill.
void outlive_server(const std::function<void(Connection&, Remote, Process&)>& survivor) {
  run([&] {
    Process server(server_role(idle_until_killed));
    client_role([&](const Cm& cm, Connection& client, const Link& link) {
      survivor(client, link.hear<Remote>(), server);
      EXPECT_EQ(cm.next().event, RDMA_CM_EVENT_DISCONNECTED);
    })(server.link());
  });
}

TEST(CmKilledPeer, DisconnectsAnIdleClient) {
  outlive_server([](Connection&, Remote, Process& server) { server.kill(); });
}

TEST(CmKilledPeer, DisconnectsAWriterAndFailsItsRequests) {
  outlive_server([](Connection& client, Remote remote, Process& server) {
    const auto write = Wr::write({client.buffer.sge()}, remote);
    client.qp.complete(write);
    server.kill();
    // A kernel driver has retries to run out, for which rdma_cm chooses many seconds.
    if (!on_farwire()) return;
    auto status = IBV_WC_SUCCESS;
    wait_until([&] { return (status = client.qp.perform(write)) != IBV_WC_SUCCESS; });
    EXPECT_EQ(status, lost_peer());
  });
}

TEST(CmKilledPeer, DisconnectsAClientThatIsDisconnecting) {
  outlive_server([](Connection& client, Remote, Process& server) {
    server.stop();
    check(rdma_disconnect(client.id.get()));
    server.kill();
  });
}

TEST(CmKilledPeer, DisconnectsTheServer) {
  run([] {
    Process client(client_role(idle_until_killed));
    server_role([&](const Cm& cm, Connection&, const Link&) {
      client.kill();
      EXPECT_EQ(cm.next().event, RDMA_CM_EVENT_DISCONNECTED);
    })(client.link());
  });
}

TEST(CmKilledPeer, EndsARequestThatItHadNotAnswered) {
  run([] {
    Process server([](const Link& link) {
      const Cm cm;
      const Id listener = cm.listen(link);
      const Id request = cm.next_request();
      link.sync();
      await_death();
    });
    const Cm cm;
    const Connection client(cm.resolve(server.link().hear<Address>()));
    start_connecting(client);
    server.link().sync();
    server.kill();
    const auto type = cm.next().event;
    EXPECT_TRUE(type == RDMA_CM_EVENT_REJECTED || type == RDMA_CM_EVENT_UNREACHABLE) << type;
  });
}

TEST(CmStoppedPeer, KeepsAnIdleConnectionThroughAProbe) {
  SKIP_IF(!has_two_hosts(), "only a connection between hosts is probed");
  run([] {
    Process server(server_role([](const Cm& cm, Connection& end, const Link& link) {
      link.sync();
      expect_greeting(end.qp, end.buffer);
      EXPECT_FALSE(cm.has_event());
      link.sync();
    }));
    client_role([&](const Cm& cm, Connection& client, const Link& link) {
      server.stop();
      EXPECT_FALSE(is_readable(cm.channel()->fd, stop_time(7s)));
      server.resume();
      link.sync();
      send_greeting(client.qp, client.buffer);
      link.sync();
      server.join();
    })(server.link());
  });
}

TEST(CmStoppedPeer, IsWaitedForByMoreClientsThanItsSocketQueues) {
  SKIP_IF(!on_farwire() || on_iwarp(), "it is for farwire's own port spaces");
  SKIP_IF(!may_shorten_socket_queues(), "this user may not set up a network namespace");
  run([] {
    enter_network_with_short_queues();
    Process server(
        [](const Link& link) {
          const Cm cm;
          const Id listener = cm.listen(link, Address("127.0.0.1"));
          const std::array requests{cm.next_request(), cm.next_request()};
        },
        Host::same);
    const auto address = server.link().hear<Address>();
    server.stop();
    const Role client = [&](const Link& link) {
      const Cm cm;
      const Connection end(cm.resolve(address));
      start_connecting(end);
      EXPECT_FALSE(is_readable(cm.channel()->fd, 50ms));
      link.sync();
      constexpr int by_the_consumer = 28;
      EXPECT_EQ(cm.expect(RDMA_CM_EVENT_REJECTED).status, by_the_consumer);
    };
    std::array<Process, 2> clients{Process(client, Host::same), Process(client, Host::same)};
    for (const Process& one : clients) one.link().sync();
    std::this_thread::sleep_for(200ms);  // Longer than a client looks for a listener.
    server.resume();
    for (Process& one : clients) one.join();
    server.join();
  });
}

TEST(CmDestroy, OfAConnectedIdDisconnectsThePeer) {
  run(client_role([](const Cm&, Connection& client, const Link& link) {
        client.id.reset();
        link.sync();
      }),
      server_role([](const Cm& cm, Connection&, const Link& link) {
        EXPECT_EQ(cm.next().event, RDMA_CM_EVENT_DISCONNECTED);
        link.sync();
      }));
}

TEST(CmDestroy, OfAListenerRejectsItsWaitingRequests) {
  run(
      [](const Link& link) {
        const Cm cm;
        const Connection client(cm.resolve(link.hear<Address>()));
        start_connecting(client);
        EXPECT_EQ(cm.next().event, RDMA_CM_EVENT_REJECTED);
        link.sync();
      },
      [](const Link& link) {
        const Cm cm;
        Id listener = cm.listen(link);
        EXPECT_TRUE(is_readable(cm.channel()->fd, patience));
        listener.reset();
        EXPECT_FALSE(cm.has_event());
        link.sync();
      });
}

TEST(CmDestroy, OfAConnectingIdRejectsTheServersNewId) {
  SKIP_ON_RXE("gives the server no event");
  run(
      [](const Link& link) {
        const Cm cm;
        Connection client(cm.resolve(link.hear<Address>()));
        start_connecting(client);
        link.sync();
        client.id.reset();
        link.sync();
      },
      [](const Link& link) {
        const Cm cm;
        const Id listener = cm.listen(link);
        const Id request = cm.next_request();
        link.sync();
        EXPECT_EQ(cm.expect(RDMA_CM_EVENT_REJECTED).id, request.get());
        link.sync();
      });
}

// Accepts connections, offering each a buffer, until `count` have come and gone.
void serve(const Cm& cm, int count) {
  std::map<rdma_cm_id*, Connection> connections;
  while (count > 0) {
    const auto event = cm.next();
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      const auto remote =
          connections.emplace(event.id, own(event.id)).first->second.buffer.remote();
      auto offer = parameters({reinterpret_cast<const char*>(&remote), sizeof remote});
      check(rdma_accept(event.id, &offer));
    } else if (event.event != RDMA_CM_EVENT_ESTABLISHED) {
      EXPECT_EQ(event.event, RDMA_CM_EVENT_DISCONNECTED);
      count -= static_cast<int>(connections.erase(event.id));
    }
  }
}

void connect_write_and_disconnect(const Address& server) {
  const Cm cm;
  const Connection client(cm.resolve(server));
  start_connecting(client);
  Remote remote{};
  cm.expect(RDMA_CM_EVENT_ESTABLISHED)
      .private_data.copy(reinterpret_cast<char*>(&remote), sizeof remote);
  client.qp.complete(Wr::write({client.buffer.sge()}, remote));
  check(rdma_disconnect(client.id.get()));
}

TEST(CmChurn, AServerStaysLevelAsClientsComeAndGo) {
  // Each process is a new peer to the server, and makes several connections.
  const int processes = on_farwire() && !sanitized ? 250 : 5;
  const int each = on_farwire() && shm_tier() == "auto" && !has_two_hosts() ? 20 : 2;
  constexpr int warm_up = 3;
  run(
      [=](const Link& link) {
        const auto server = link.hear<Address>();
        for (int n = 0; n < warm_up + processes; ++n) {
          if (n == warm_up) link.sync();
          Process(
              [&](const Link&) {
                for (int k = 0; k < each; ++k) connect_write_and_disconnect(server);
                leave();
              },
              Host::same)
              .join();
        }
      },
      [=](const Link& link) {
        const Cm cm;
        const Id listener = cm.listen(link);
        serve(cm, warm_up * each);
        const size_t descriptors = open_descriptors().size();
        const size_t thread_count = threads().size();
        const size_t mappings = mapping_count();
        const size_t heap = heap_bytes();
        const size_t memory = resident_bytes();
        link.sync();
        serve(cm, processes * each);
        wait_until([&] { return open_descriptors().size() <= descriptors; });
        EXPECT_EQ(threads().size(), thread_count);
        if (sanitized) return;  // A sanitizer holds on to freed memory.
        EXPECT_LE(mapping_count(), mappings + 8);
        // Connections to another host are remembered for 2 s, and their pages stay in the heap.
        wait_until([&] { return heap_bytes() <= heap + 128 * kib; });
        EXPECT_LE(resident_bytes(), memory + (has_two_hosts() ? 4 * mib : mib));
      });
}

// What the thread that takes events knows of an id. The id's context points here.
struct Watch {
  std::atomic<int> latest = -1;
  std::atomic<bool> destroyed = false;
};

void take_events(const Cm& cm, const std::atomic<bool>& finished) {
  set_nonblocking(cm.channel()->fd);
  while (!finished) {
    rdma_cm_event* event = nullptr;
    if (!is_readable(cm.channel()->fd, 5ms) || rdma_get_cm_event(cm.channel(), &event) != 0)
      continue;
    auto* watch = static_cast<Watch*>(event->id->context);
    EXPECT_FALSE(watch->destroyed) << rdma_event_str(event->event);
    watch->latest = event->event;
    check(rdma_ack_cm_event(event));
  }
}

void connect_and_destroy(const Cm& cm, Address server, Watch& watch) {
  const auto await = [&](int type) { wait_until([&] { return watch.latest == type; }); };
  rdma_cm_id* id = nullptr;
  check(rdma_create_id(cm.channel(), &id, &watch, RDMA_PS_TCP));
  check(rdma_resolve_addr(id, nullptr, server.get(), 5000));
  await(RDMA_CM_EVENT_ADDR_RESOLVED);
  check(rdma_resolve_route(id, 5000));
  await(RDMA_CM_EVENT_ROUTE_RESOLVED);
  Connection client(own(id));
  start_connecting(client);
  await(RDMA_CM_EVENT_ESTABLISHED);
  check(rdma_disconnect(id));
  client.id.reset();  // It races with the DISCONNECTED event.
  watch.destroyed = true;
}

TEST(CmChurn, OneThreadTakesEventsWhileEightConnectAndDestroy) {
  constexpr int workers = 8;
  const int each = on_farwire() ? 25 : 3;
  run(
      [=](const Link& link) {
        const auto server = link.hear<Address>();
        const Cm cm;
        std::deque<Watch> watches(static_cast<size_t>(workers) * each);
        std::atomic<bool> finished = false;
        const Thread taker([&] { take_events(cm, finished); });
        {
          std::deque<Thread> threads;
          for (int worker = 0; worker < workers; ++worker) {
            threads.emplace_back([&, worker] {
              for (int n = 0; n < each; ++n) {
                connect_and_destroy(cm, server, watches[worker * each + n]);
              }
            });
          }
        }
        finished = true;
      },
      [=](const Link& link) {
        const Cm cm;
        const Id listener = cm.listen(link);
        serve(cm, workers * each);
      });
}

TEST(CmDisconnect, WaitsAWhileForAnUnpolledMessage) {
  FARWIRE_ONLY("no rule orders events and completions");
  SKIP_IF(variable("FARWIRE_POLL_POLICY", "") == "off", "this wait is one of the timing guesses");
  run(server_role([](const Cm& cm, Connection& connection, const Link& link) {
        connection.qp.post_receive({connection.buffer.sge()});
        link.sync();
        const auto disconnected = link.hear<Clock::time_point>();
        cm.expect(RDMA_CM_EVENT_DISCONNECTED);
        EXPECT_GE(Clock::now() - disconnected, 200ms);
        EXPECT_EQ(next_success(connection.cq.get()).opcode, IBV_WC_RECV);
        link.sync();
      }),
      client_role([](const Cm& /*cm*/, Connection& connection, const Link& link) {
        link.sync();
        send_greeting(connection.qp, connection.buffer);
        link.tell(Clock::now());
        check(rdma_disconnect(connection.id.get()));
        link.sync();
      }));
}

TEST(CmReusedQpNumber, ARejectionLeavesTheNewQpAlone) {
  FARWIRE_ONLY("other devices take long to use a number again");
  run(
      [](const Link& link) {
        const Cm cm;
        const Connection client(cm.resolve(link.hear<Address>()));
        start_connecting(client);
        const uint32_t number = client.id->qp->qp_num;
        // As many programs do, with no word to the id. The heir tends to get the address too.
        check(ibv_destroy_qp(std::exchange(client.id->qp, nullptr)));
        const auto heir =
            create_qp_with_number(client.pd.get(), small_qp(IBV_QPT_RC, client.cq.get()), number);
        link.sync();
        cm.expect(RDMA_CM_EVENT_REJECTED);
        EXPECT_EQ(Qp(heir.get()).state(), IBV_QPS_RESET);
        link.sync();
      },
      [](const Link& link) {
        const Cm cm;
        const Id listener = cm.listen(link);
        const Id request = cm.next_request();
        link.sync();
        check(rdma_reject(request.get(), nullptr, 0));
        link.sync();
      });
}

}  // namespace
}  // namespace behaviour
