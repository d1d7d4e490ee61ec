// The library inside somebody else's program: signals, output, descriptors, limits and fork.

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <list>

#include "harness/cm.hpp"
#include "harness/end.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

// Uses both libraries, and calls `inspect` while everything is still open.
void after_traffic(const std::function<void()>& prepare, const std::function<void()>& inspect) {
  run(
      [&](const Link& link) {
        prepare();
        server_role([&](const Cm&, Connection& connection, const Link&) {
          expect_greeting(connection.qp, connection.buffer);
          const End b(link);
          offer_buffer(b);
          inspect();
          link.sync();
        })(link);
      },
      client_role([](const Cm&, Connection& connection, const Link& link) {
        send_greeting(connection.qp, connection.buffer);
        const End a(link);
        use_region(a);
        link.sync();
      }));
}

std::vector<int> added(const std::vector<int>& before, std::vector<int> now) {
  std::erase_if(now, [&](int n) { return std::binary_search(before.begin(), before.end(), n); });
  return now;
}

// What a program can see of its signal handlers and its mask.
std::vector<uintptr_t> signal_state() {
  std::vector<uintptr_t> state;
  sigset_t blocked{};
  check(pthread_sigmask(SIG_BLOCK, nullptr, &blocked));
  for (int number = 1; number <= SIGRTMAX; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    state.push_back(reinterpret_cast<uintptr_t>(action.sa_handler));
    state.push_back(sigismember(&blocked, number));
  }
  return state;
}

TEST(Guest, LeavesSignalHandlersAndTheMaskAlone) {
  const auto before = signal_state();
  after_traffic([] {}, [&] { EXPECT_EQ(signal_state(), before); });
}

TEST(Guest, StartsAtMostOneThreadForEachDeviceWhichBlocksAllSignals) {
  SKIP_IF(thread_sanitizer, "ThreadSanitizer has a thread of its own");
  EXPECT_EQ(threads().size(), 1U) << "loading the library started a thread";
  after_traffic([] {},
                [] {
                  const auto started = added({getpid()}, threads());
                  EXPECT_LE(std::ssize(started), device_count());
                  // All but SIGKILL, SIGSTOP and the two that glibc keeps for itself.
                  constexpr uint64_t blockable = 0xffff'fffe'7ffb'feff;
                  for (const int thread : started) {
                    const auto mask = std::stoull(status_field(thread, "SigBlk"), nullptr, 16);
                    EXPECT_EQ(mask & blockable, blockable);
                  }
                });
}

TEST(Guest, DescriptorsAreClosedOnExec) {
  std::vector<int> before;
  after_traffic([&] { before = open_descriptors(); },
                [&] {
                  for (const int fd : added(before, open_descriptors())) {
                    EXPECT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC) << "descriptor " << fd;
                  }
                });
}

TEST(Guest, ListingTheDevicesLeavesNoDescriptorOpen) {
  run([] {
    const auto before = open_descriptors();
    ibv_device** list = check(ibv_get_device_list(nullptr));
    EXPECT_STRNE(ibv_get_device_name(list[0]), "");
    EXPECT_NE(ibv_get_device_guid(list[0]), 0U);
    ibv_get_device_index(list[0]);
    EXPECT_EQ(open_descriptors(), before);
    ibv_free_device_list(list);
    EXPECT_EQ(open_descriptors(), before);
  });
}

TEST(Guest, ClosingADeviceThatHadNoQpLeavesNoDescriptorOpen) {
  SKIP_IF(on_farwire() && shm_tier() == "map", "pages that were moved keep the engine");
  const auto look_and_use = [](const Side& side) {
    return [side](const Link& link) {
      const auto before = open_descriptors();
      for (int count = 0; count < 3; ++count) {
        EXPECT_EQ(port_attributes(Node().context.get()).state, IBV_PORT_ACTIVE);
        EXPECT_EQ(open_descriptors(), before);
      }
      End end(link);
      side(end);
      end.sync();
    };
  };
  run(look_and_use(use_region), look_and_use(offer_buffer));
}

TEST(Guest, ADaemonMayCloseAllDescriptorsAfterClosingTheDevice) {
  SKIP_IF(sanitized, "sanitizers need descriptors of their own");
  const auto use_device = [] {
    const Node node;
    const Qp qp(node);
    if (on_iwarp()) return;  // Connecting takes rdma_cm, which keeps its device open.
    qp.connect(qp.address());
    qp.complete(Wr::write({node.buffer.sge(0, page)}, node.buffer.remote() + page));
  };
  const std::array<void (*)(), 3> sweeps{[] { closefrom(3); },
                                         [] {
                                           if (close_range(3, ~0U, 0) != 0)
                                             closefrom(3);  // Before Linux 5.9.
                                         },
                                         [] {
                                           for (const int fd : added({0, 1, 2}, open_descriptors()))
                                             close(fd);
                                         }};
  for (const auto sweep : sweeps) {
    run([&] {
      const int early = dup(STDERR_FILENO);
      use_device();
      const int late = fcntl(STDERR_FILENO, F_DUPFD, 100);
      sweep();
      EXPECT_EQ(error_of(fcntl(early, F_GETFD)), EBADF);
      EXPECT_EQ(error_of(fcntl(late, F_GETFD)), EBADF);

      std::list<File> files;
      for (int count = 0; count < 32; ++count) files.emplace_back(File::Kind::memfd, 0);
      use_device();
      Process(
          [&](const Link&) {
            for (const File& file : files) EXPECT_EQ(lseek(file.fd(), 0, SEEK_END), 0);
          },
          Host::same)
          .join();
    });
  }
}

TEST(Guest, PrintsNothingWhenAllIsWell) {
  const File output(File::Kind::memfd, 0);
  run([&] {
    check(error_of(dup2(output.fd(), STDOUT_FILENO)));
    check(error_of(dup2(output.fd(), STDERR_FILENO)));
    after_traffic([] {}, [] {});
  });
  EXPECT_EQ(output.text(), "");
}

TEST(Guest, ADestroyThatWaitsLongSaysWhyOnStandardError) {
  FARWIRE_ONLY("the system's library waits in silence");
  SKIP_IF(!on_shared_memory() || shm_tier() != "auto",
          "it takes seconds and depends on no wire or tier");
  run([] {
    const File errors(File::Kind::memfd, 0);
    check(error_of(dup2(errors.fd(), STDERR_FILENO)));
    const Cm cm;
    Id id = cm.make_id();
    check(rdma_resolve_addr(id.get(), nullptr, Address::of_host().get(), 1000));
    rdma_cm_event* event = nullptr;
    check(rdma_get_cm_event(cm.channel(), &event));
    const Thread destroyer([&] { id.reset(); });
    wait_until([&] { return !errors.text().empty(); });
    EXPECT_NE(errors.text().find("ack"), std::string::npos) << errors.text();
    check(rdma_ack_cm_event(event));
  });
}

TEST(Guest, AnIdleProcessIsNeverWoken) {
  SKIP_IF(thread_sanitizer, "ThreadSanitizer's own thread wakes");
  const auto activity = [] {
    std::string all;
    for (const int thread : added({getpid()}, threads())) {
      const bool asleep = status_field(thread, "State").starts_with('S');
      all += asleep ? status_field(thread, "voluntary_ctxt_switches") + " " : "running";
    }
    return all;
  };
  after_traffic([] {},
                [&] {
                  wait_until([&] {
                    const auto before = activity();
                    return before.find("running") == std::string::npos &&
                           stays_true([&] { return activity() == before; }, 300ms);
                  });
                });
}

TEST(Guest, AKilledProcessLeavesNoFile) {
  SKIP_IF(!may_unshare(CLONE_NEWNS), "this user may not make a mount namespace");
  run([] {
    const std::vector<std::string> directories{"/dev/shm", "/run", "/tmp", "/var/tmp"};
    cover_directories(directories, 0);
    Process victim([](const Link& link) {
      const Cm cm;
      const Id listener = cm.listen(link);
      const End b(link);
      offer_buffer(b);
      await_death();
    });
    victim.link().hear<Address>();
    const End a(victim.link());
    use_region(a);
    victim.kill();
    for (const auto& directory : directories) {
      EXPECT_EQ(entries(directory), std::vector<std::string>()) << directory;
    }
  });
}

// A call that waits like read(2) for a descriptor on which nothing comes. It returns its errno.
void with_each_blocking_call(const std::function<void(const std::function<int()>&)>& test) {
  const Node node;
  const Cm cm;
  test([&] {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    return error_of(ibv_get_cq_event(node.channel.get(), &cq, &context));
  });
  test([&] {
    ibv_async_event event{};
    return error_of(ibv_get_async_event(node.context.get(), &event));
  });
  test([&] {
    rdma_cm_event* event = nullptr;
    return error_of(rdma_get_cm_event(cm.channel(), &event));
  });
}

void catch_signal(int number, int flags) {
  struct sigaction action {};
  action.sa_handler = [](int) {};
  action.sa_flags = flags;
  check(sigaction(number, &action, nullptr));
}

TEST(BlockingCall, IsInterruptedByASignalUnlessItAsksForARestart) {
  run([] {
    catch_signal(SIGUSR1, SA_RESTART);
    catch_signal(SIGUSR2, 0);
    with_each_blocking_call([](const auto& call) {
      Thread waiter([&] { EXPECT_EQ(call(), EINTR); });
      waiter.wait_until_asleep();
      check(pthread_kill(waiter.handle(), SIGUSR1));
      EXPECT_TRUE(stays_true([&] { return !waiter.finished(); }));
      wait_until([&] { return waiter.finished() || pthread_kill(waiter.handle(), SIGUSR2) != 0; });
    });
  });
}

TEST(BlockingCall, CanBeCancelled) {
  SKIP_IF(sanitized, "sanitizers lose track of a stack that cancellation unwinds");
  run([] {
    with_each_blocking_call([](const auto& call) {
      Thread waiter([&] { ADD_FAILURE() << "it returned, with errno " << call(); });
      waiter.wait_until_asleep();
      EXPECT_EQ(pthread_cancel(waiter.handle()), 0);
    });
  });
}

// Makes one object of each kind and destroys them again. It returns the first errno.
int make_everything() {
  const Pages pages(4 * page);
  const Owned<ibv_context> context(open_device());
  if (!context) return errno;
  const Owned<ibv_pd> pd(ibv_alloc_pd(context.get()));
  if (!pd) return errno;
  const Owned<ibv_mr> mr(ibv_reg_mr(pd.get(), pages.bytes().data(), 4 * page, all_rights));
  if (!mr) return errno;
  const Owned<ibv_comp_channel> channel(ibv_create_comp_channel(context.get()));
  if (!channel) return errno;
  const Owned<ibv_cq> cq(ibv_create_cq(context.get(), 16, nullptr, channel.get(), 0));
  if (!cq) return errno;
  auto init = small_qp(IBV_QPT_RC, cq.get());
  const Owned<ibv_qp> qp(ibv_create_qp(pd.get(), &init));
  if (!qp) return errno;
  const Owned<rdma_event_channel> events(rdma_create_event_channel());
  if (!events) return errno;
  rdma_cm_id* made = nullptr;
  if (rdma_create_id(events.get(), &made, nullptr, RDMA_PS_TCP) != 0) return errno;
  const Id id(made);
  if (rdma_bind_addr(made, Address("0.0.0.0").get()) != 0) return errno;
  return error_of(rdma_listen(made, 1));
}

TEST(Shortage, OfDescriptorsIsAnErrnoAndPasses) {
  FARWIRE_ONLY("the system's libraries give up for good");
  SKIP_IF(sanitized, "sanitizers need descriptors of their own");
  run([] {
    int error = EMFILE;
    for (rlim_t most = 3; most < 100 && error == EMFILE; ++most) {
      const Limit limit(RLIMIT_NOFILE, most);
      error = make_everything();
    }
    EXPECT_EQ(error, 0);
  });
}

TEST(Shortage, OfMemoryIsAnErrnoAndPasses) {
  FARWIRE_ONLY("a kernel driver's memory is not the process's");
  SKIP_IF(sanitized, "sanitizers need address space of their own");
  // The processes map each other's tables in the background, which must not meet the shortage.
  const auto meet = [](const End& end) {
    end.qp.complete(Wr::write({}, end.remote));
    end.sync();
  };
  connected(
      [&](End& a) {
        meet(a);
        const int entries = device_attributes(a.context.get()).max_cqe;
        auto init = a.qp_init_attributes();
        init.cap.max_send_wr = 4096;
        std::vector<Owned<ibv_qp>> qps;
        qps.reserve(1000);
        int cq_error = 0;
        int qp_error = 0;
        {
          const Limit limit(RLIMIT_AS, std::stoul(status_field(getpid(), "VmSize")) * kib + mib);
          cq_error = error_of(ibv_create_cq(a.context.get(), entries, nullptr, nullptr, 0));
          while (qp_error == 0 && qps.size() < qps.capacity()) {
            qp_error = error_of(qps.emplace_back(ibv_create_qp(a.pd.get(), &init)).get());
          }
        }
        EXPECT_EQ(cq_error, ENOMEM);
        EXPECT_EQ(qp_error, ENOMEM);
        use_region(a);
      },
      [&](End& b) {
        meet(b);
        offer_buffer(b);
      });
}

TEST(Fork, NeedsNoPreparation) {
  run([] {
    EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
    EXPECT_EQ(ibv_fork_init(), 0);
  });
}

TEST(Fork, TheChildHasItsOwnCopyAndTheRegionStillWorks) {
  for (const size_t registered : {page / 2, 16 * page + page / 2}) {
    connected(use_region, [=](End& b) {
      const Pages pages(17 * page);
      const Region region(b.pd.get(), pages.bytes(0, registered));
      fill(pages.bytes(), 1);
      Process child([&](const Link& parent) {
        parent.sync();
        EXPECT_TRUE(holds(pages.bytes(), 1));
        fill(pages.bytes(), 2);
        leave();
      });
      offer_region(b, region);
      child.link().sync();
      child.join();
      EXPECT_TRUE(holds(region.bytes(), 103));
      EXPECT_TRUE(holds(pages.bytes(registered), 1, registered));
    });
  }
}

TEST(Fork, AChildThatExitsOrRunsAProgramLeavesTheConnection) {
  SKIP_IF(sanitized, "the leak check would count what the child inherited");
  connected(use_region, [](End& b) {
    Process([](const Link&) {}).join();
    Process([](const Link&) { check(execlp("true", "true", nullptr)); }).join();
    offer_buffer(b);
  });
}

TEST(Fork, AChildCannotDisturbTheParentsObjects) {
  FARWIRE_ONLY("with a kernel driver, the child shares the queues");
  connected(use_region, [](End& b) {
    Process([&](const Link&) {
      ibv_wc completion{};
      b.qp.try_post_receive({b.buffer.sge(0, 1)});
      b.qp.try_post(Wr::send({}));
      EXPECT_LE(ibv_poll_cq(b.cq.get(), 1, &completion), 0);
      b.qp.try_modify({{.qp_state = IBV_QPS_ERR}, IBV_QP_STATE});
      ibv_destroy_qp(b.qp.get());
      ibv_dereg_mr(b.buffer.mr());
      ibv_close_device(b.context.get());
      leave();
    }).join();
    offer_buffer(b);
  });
}

TEST(Fork, AChildOpensTheDeviceAfreshAndReachesItsParent) {
  SKIP_IF(thread_sanitizer, "ThreadSanitizer allows no thread after a threaded program forks");
  connected(use_region, [](End& b) {
    Process child([](const Link& parent) {
      const End end(parent);
      use_region(end);
      end.sync();
      leave();
    });
    const End second(child.link());
    offer_buffer(second);
    second.sync();
    child.join();
    offer_buffer(b);
  });
}

TEST(Fork, ASurvivingChildDoesNotHideItsParentsDeath) {
  FARWIRE_ONLY("with a kernel driver, the child keeps the objects alive");
  run([] {
    Process parent(server_role([](const Cm&, Connection&, const Link& link) {
      if (fork() == 0) {
        link.sync();
        is_readable(link.fd(), patience);  // Until the test ends.
        _exit(0);
      }
      await_death();
    }));
    client_role([&](const Cm& cm, Connection&, const Link& link) {
      link.sync();
      parent.kill();
      EXPECT_EQ(cm.next().event, RDMA_CM_EVENT_DISCONNECTED);
    })(parent.link());
  });
}

TEST(Guest, TheProcessEndsWithTheProgramsLastThread) {
  SKIP_IF(sanitized, "a sanitizer has threads of its own, or does not follow pthread_exit");
  run([] {
    const Pages shared(page, MAP_SHARED | MAP_ANONYMOUS);
    // GoogleTest would catch a pthread_exit. The thread that forks is the child's main thread, and
    // ends in the same way as it returns.
    pid_t child = -1;
    std::thread([&] {
      child = fork();
      if (child != 0) return;
      (void)new Cm;
      std::thread([&, node = new Node] {
        std::this_thread::sleep_for(50ms);
        const Qp qp(*node);
        store_word(shared.bytes(), 1);
      }).detach();
    }).join();
    int status = -1;
    if (!stays_true([&] { return waitpid(child, &status, WNOHANG) == 0; }, patience)) {
      EXPECT_EQ(status, 0);
    } else {
      kill(child, SIGKILL);
      ADD_FAILURE() << "the process stays";
    }
    EXPECT_EQ(load_word(shared.bytes()), 1U);
  });
}

TEST(Guest, NoThreadOrDescriptorOutlastsTheLastContext) {
  FARWIRE_ONLY("it is about farwire's own threads");
  SKIP_IF(shm_tier() == "map" || on_iwarp() || thread_sanitizer,
          "moved pages and rdma_cm keep the device open, and the sanitizer starts a thread");
  run([] {
    const auto descriptors = open_descriptors();
    for (int round = 0; round < 3; ++round) {
      {
        const Node node;
        const Qp first(node);
        const Qp second(node);
        join(first, second);
        first.complete(Wr::write({node.buffer.sge(0, 8)}, node.buffer.remote() + page));
      }
      EXPECT_EQ(open_descriptors(), descriptors);
      wait_until([] { return threads().size() == 1; });
    }
  });
}

TEST(Guest, AnMlockallPastTheLimitChangesNothing) {
  SKIP_IF(sanitized, "a sanitizer takes mlock away");
  run([] {
    const Node node;
    drop_capabilities();
    const Limit limit(RLIMIT_MEMLOCK, 64 * kib);
    const Pages secret(system_page);
    check(mlock(secret.bytes().data(), system_page));
    const std::string locked = status_field(getpid(), "VmLck");
    EXPECT_EQ(error_of(mlockall(MCL_CURRENT)), ENOMEM);
    EXPECT_EQ(status_field(getpid(), "VmLck"), locked);
  });
}

TEST(Guest, MlockallLocksTheProgramsMemoryAndNotTheSparseTables) {
  FARWIRE_ONLY("the tables are farwire's");
  SKIP_IF(sanitized || !may_become_nobody(), "it needs root, and no sanitizer");
  connected(
      [](End& a) {
        const Pages before(mib);
        const size_t resident = resident_bytes();
        check(mlockall(MCL_CURRENT | MCL_FUTURE));
        const Pages after(mib);
        EXPECT_EQ(resident_pages(before.bytes()), mib / system_page);
        EXPECT_EQ(resident_pages(after.bytes()), mib / system_page);
        EXPECT_LT(resident_bytes() - resident, (16 + 8 * device_count()) * mib)
            << "a thread's stack has 8 MiB";
        use_region(a);
      },
      offer_buffer);
}

}  // namespace
}  // namespace behaviour
