// Extended CQs and QPs, parent and thread domains, the GID table, and the SQD state.

#include <arpa/inet.h>

#include <array>
#include <cstring>
#include <map>

#include "harness/end.hpp"

namespace behaviour {
namespace {

constexpr uint64_t sends_and_writes = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE;
constexpr uint64_t rc_operations = sends_and_writes | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                                   IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                   IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

ibv_qp_init_attr_ex extended_attributes(const Node& node, uint64_t operations) {
  const ibv_qp_init_attr plain = node.qp_init_attributes();
  return {.send_cq = plain.send_cq,
          .recv_cq = plain.recv_cq,
          .cap = plain.cap,
          .qp_type = plain.qp_type,
          .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
          .pd = node.pd.get(),
          .send_ops_flags = operations};
}

ibv_qp* make_extended_qp(const Node& node, uint64_t operations) {
  auto attributes = extended_attributes(node, operations);
  return ibv_create_qp_ex(node.context.get(), &attributes);
}

// An RC QP for ibv_wr_* calls, connected to an End.
struct Poster : Node {
  explicit Poster(const Link& link)
      : owned(own(make_extended_qp(*this, rc_operations))),
        qp(owned.get()),
        ex(check(ibv_qp_to_qp_ex(qp.get()))),
        remote(meet(link, qp, buffer).buffer) {}

  void next(uint64_t id) const {
    ex->wr_id = id;
    ex->wr_flags = IBV_SEND_SIGNALED;
  }
  void set_data(size_t offset, size_t size) const {
    const ibv_sge data = buffer.sge(offset, size);
    ibv_wr_set_sge(ex, data.lkey, data.addr, data.length);
  }
  void add_write(uint64_t id, size_t offset, size_t size) const {
    next(id);
    ibv_wr_rdma_write(ex, remote.rkey, remote.address + offset);
    set_data(offset, size);
  }
  void expect_completions(uint64_t first_id, uint64_t last_id) const {
    for (uint64_t id = first_id; id <= last_id; ++id) EXPECT_EQ(next_success(cq.get()).wr_id, id);
  }

  Owned<ibv_qp> owned;
  Qp qp;
  ibv_qp_ex* ex;
  Remote remote;
};

void with_poster(const std::function<void(Poster&, const Link&)>& requester,
                 const Side& responder) {
  run(
      [&](const Link& link) {
        Poster poster(link);
        requester(poster, link);
        link.sync();
      },
      [&](const Link& link) {
        End end(link);
        responder(end);
        end.sync();
      });
}

TEST(WrPost, OneBatchCarriesEveryOperationInOrder) {
  SKIP_ON_RXE("gives a list of segments the wrong length");
  with_poster(
      [](Poster& a, const Link& link) {
        fill(a.buffer.bytes(0, 2 * page), 1);
        link.sync();
        ibv_wr_start(a.ex);
        a.add_write(1, 0, page);
        a.next(2);
        ibv_wr_rdma_read(a.ex, a.remote.rkey, a.remote.address);
        a.set_data(3 * page, page);
        a.next(3);
        ibv_wr_atomic_fetch_add(a.ex, a.remote.rkey, a.remote.address + 2 * page, 5);
        a.set_data(2 * page, 8);
        a.next(4);
        ibv_wr_atomic_cmp_swp(a.ex, a.remote.rkey, a.remote.address + 2 * page, 5, 9);
        a.set_data(2 * page + 8, 8);
        a.next(5);
        ibv_wr_rdma_write_imm(a.ex, a.remote.rkey, a.remote.address, htonl(77));
        a.set_data(0, 8);
        a.next(6);
        ibv_wr_send(a.ex);
        const std::array pieces{a.buffer.sge(page, 100), a.buffer.sge(page + 100, page - 100)};
        ibv_wr_set_sge_list(a.ex, pieces.size(), pieces.data());
        check(ibv_wr_complete(a.ex));
        a.expect_completions(1, 6);
        EXPECT_TRUE(holds(a.buffer.bytes(3 * page, page), 1));
        EXPECT_EQ(load_word(a.buffer.bytes(2 * page + 8)), 5U);
      },
      [](End& b) {
        b.qp.post_receive({});
        b.qp.post_receive({b.buffer.sge(page, page)});
        b.sync();
        EXPECT_EQ(ntohl(b.success().imm_data), 77U);
        EXPECT_EQ(b.success().byte_len, page);
        EXPECT_TRUE(holds(b.buffer.bytes(0, 2 * page), 1));
        EXPECT_EQ(load_word(b.buffer.bytes(2 * page)), 9U);
      });
}

TEST(WrPost, InlineDataIsCopiedByTheSetter) {
  FARWIRE_ONLY("an empty piece in a list is not portable");
  with_poster(
      [](Poster& a, const Link& link) {
        std::array<std::byte, max_inline> data{};
        fill(data, 2);
        const std::array<ibv_data_buf, 3> pieces{{{&data[0], 7}, {}, {&data[7], max_inline - 7}}};
        link.sync();
        ibv_wr_start(a.ex);
        a.next(1);
        ibv_wr_send(a.ex);
        ibv_wr_set_inline_data_list(a.ex, pieces.size(), pieces.data());
        data.fill({});
        check(ibv_wr_complete(a.ex));
        a.expect_completions(1, 1);
      },
      [](End& b) {
        b.qp.post_receive({b.buffer.sge()});
        b.sync();
        EXPECT_EQ(b.success().byte_len, max_inline);
        EXPECT_TRUE(holds(b.buffer.bytes(0, max_inline), 2));
      });
}

TEST(WrPost, UnderStrictUnsignalledRequestsLeaveNoRoomForPartOfABatch) {
  FARWIRE_ONLY("it needs --strict");
  run(
      [](const Link& link) {
        check(setenv("FARWIRE_STRICT", "1", 1));
        const Poster a(link);
        fill(a.buffer.bytes(), 1);
        for (uint32_t count = 1; count < a.settings.depth; ++count) {
          a.qp.post(Wr::write({a.buffer.sge(0, 8)}, a.remote).unsignalled());
        }
        link.sync();
        ibv_wr_start(a.ex);
        for (const uint64_t id : {1, 2}) a.add_write(id, 8, 8);
        EXPECT_EQ(ibv_wr_complete(a.ex), ENOMEM);
        a.qp.post(Wr::read({a.buffer.sge(0, 8)}, a.remote + 8).id(3));
        a.expect_completions(3, 3);
        EXPECT_TRUE(is_zero(a.buffer.bytes(0, 8)));
        link.sync();
      },
      [](const Link& link) {
        const End b(link);
        wait_until([&] { return load_word(b.buffer.bytes()) != 0; });
        b.sync();
        b.sync();
      });
}

TEST(WrPost, ABatchThatIsAbortedOrRefusedPostsNothing) {
  FARWIRE_ONLY("providers differ in what they check, and when");
  with_poster(
      [](Poster& a, const Link& link) {
        fill(a.buffer.bytes(), 1);
        const auto outcome_of = [&](const std::function<void()>& spoil) {
          ibv_wr_start(a.ex);
          a.add_write(1, 0, 8);
          spoil();
          return ibv_wr_complete(a.ex);
        };
        const Sges too_many(max_sges + 1, a.buffer.sge(0, 1));
        EXPECT_EQ(outcome_of([&] { ibv_wr_set_sge_list(a.ex, too_many.size(), too_many.data()); }),
                  EINVAL);
        EXPECT_EQ(outcome_of([&] { ibv_wr_set_inline_data(a.ex, a.buffer.bytes().data(), page); }),
                  EINVAL);
        EXPECT_EQ(outcome_of([&] { ibv_wr_send_tso(a.ex, nullptr, 0, 0); }), EOPNOTSUPP);
        EXPECT_EQ(outcome_of([&] {
                    for (uint32_t count = 0; count < 3 * a.settings.depth; ++count)
                      a.add_write(1, 0, 8);
                  }),
                  ENOMEM);
        ibv_wr_start(a.ex);
        a.add_write(1, 0, 8);
        ibv_wr_abort(a.ex);

        // With one slot taken by an unpolled completion, a full batch does not fit either.
        a.qp.post(Wr::read({a.buffer.sge(0, 8)}, a.remote + page).id(2));
        EXPECT_EQ(outcome_of([&] {
                    for (uint32_t count = 1; count < a.settings.depth; ++count)
                      a.add_write(1, 8, 8);
                  }),
                  ENOMEM);
        a.expect_completions(2, 2);
        EXPECT_EQ(a.qp.complete(Wr::read({a.buffer.sge(0, 8)}, a.remote).id(3)).wr_id, 3U);
        link.sync();
      },
      [](End& b) {
        b.sync();
        EXPECT_TRUE(is_zero(b.buffer.bytes()));
      });
}

TEST(WrPost, ThreadsTakeTurnsAndMayPollWithinABatch) {
  with_poster(
      [](Poster& a, const Link& /*link*/) {
        constexpr uint64_t batches = 10;
        const auto post_batches = [&](uint64_t first_id) {
          for (uint64_t batch = 0; batch < batches; ++batch) {
            ibv_wr_start(a.ex);
            a.add_write(first_id, 0, 8);
            EXPECT_EQ(ibv_poll_cq(a.cq.get(), 0, nullptr), 0);
            std::this_thread::yield();
            a.add_write(first_id + 1, 0, 8);
            check(ibv_wr_complete(a.ex));
          }
        };
        const Thread other([&] { post_batches(10); });
        post_batches(20);
        for (uint64_t batch = 0; batch < 2 * batches; ++batch) {
          const uint64_t first_id = next_success(a.cq.get()).wr_id;
          EXPECT_EQ(next_success(a.cq.get()).wr_id, first_id + 1);
        }
      },
      passive);
}

TEST(WrPost, AQpRefusesOperationsThatItsTypeLacks) {
  IWARP_LACKS("UD");
  run([] {
    const Node node({.type = IBV_QPT_UD});
    EXPECT_EQ(error_of(make_extended_qp(node, sends_and_writes)), EOPNOTSUPP);
    EXPECT_EQ(error_of(make_extended_qp(node, IBV_QP_EX_WITH_TSO)), EOPNOTSUPP);
    EXPECT_NE(ibv_qp_to_qp_ex(own(make_extended_qp(node, IBV_QP_EX_WITH_SEND)).get()), nullptr);
    EXPECT_EQ(ibv_qp_to_qp_ex(Qp(node).get()), nullptr);
  });
}

// Gives the node's later QPs an extended CQ.
ibv_cq_ex* use_extended_cq(Node& node, uint64_t fields) {
  ibv_cq_init_attr_ex attributes{.cqe = 16, .wc_flags = IBV_WC_STANDARD_FLAGS | fields};
  ibv_cq_ex* cq = check(ibv_create_cq_ex(node.context.get(), &attributes));
  node.cq = own(ibv_cq_ex_to_cq(cq));
  return cq;
}

void start_batch(ibv_cq_ex* cq) {
  ibv_poll_cq_attr attributes{};
  wait_until([&] { return ibv_start_poll(cq, &attributes) == 0; });
}

TEST(ExtendedCq, ReadsWhatPollWouldGive) {
  SKIP_ON_RXE("gives a wrong completion after a batch that has run dry");
  run(
      [](const Link& link) {
        Node node;
        ibv_cq_ex* cq = use_extended_cq(node, 0);
        const Qp qp(node);
        meet(link, qp, node.buffer);
        ibv_poll_cq_attr attributes{};
        EXPECT_EQ(ibv_start_poll(cq, &attributes), ENOENT);
        for (const uint64_t id : {1, 2}) qp.post_receive({node.buffer.sge()}, id);
        link.sync();
        link.sync();

        start_batch(cq);
        EXPECT_EQ(cq->wr_id, 1U);
        EXPECT_EQ(cq->status, IBV_WC_SUCCESS);
        EXPECT_EQ(ibv_wc_read_opcode(cq), IBV_WC_RECV_RDMA_WITH_IMM);
        EXPECT_EQ(ibv_wc_read_byte_len(cq), 24U);
        EXPECT_EQ(ibv_wc_read_qp_num(cq), qp.get()->qp_num);
        EXPECT_NE(ibv_wc_read_wc_flags(cq) & IBV_WC_WITH_IMM, 0U);
        EXPECT_EQ(ntohl(ibv_wc_read_imm_data(cq)), 5U);
        EXPECT_EQ(ibv_next_poll(cq), ENOENT);
        ibv_end_poll(cq);
        EXPECT_EQ(ibv_start_poll(cq, &attributes), ENOENT);

        qp.move_to(IBV_QPS_ERR);
        start_batch(cq);
        EXPECT_EQ(cq->wr_id, 2U);
        EXPECT_EQ(ibv_next_poll(cq), ENOENT);
        ibv_end_poll(cq);
        EXPECT_FALSE(poll_one(node.cq.get()));
        link.sync();
      },
      [](const Link& link) {
        const End end(link);
        end.sync();
        end.qp.complete(Wr::write({end.buffer.sge(0, 24)}, end.remote).immediate(5));
        end.sync();
        end.sync();
      });
}

uint64_t device_ticks(ibv_context* context) {
  ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
  check(ibv_query_rt_values_ex(context, &values));
  return values.raw_clock.tv_nsec;
}

TEST(ExtendedCq, StampsACompletionWhenItHappensAndNotWhenItIsPolled) {
  FARWIRE_ONLY("rxe has no timestamps");
  run([] {
    Node node;
    ibv_cq_ex* cq = use_extended_cq(
        node, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
    ibv_device_attr_ex device{};
    check(ibv_query_device_ex(node.context.get(), nullptr, &device));
    EXPECT_EQ(device.hca_core_clock, 1'000'000U);
    const Qp qp(node);
    qp.connect(qp.address(), IBV_QPS_INIT);
    qp.post_receive({});

    const auto wall_clock = [] {
      return std::chrono::system_clock::now().time_since_epoch() / 1ns;
    };
    const int64_t wall_before = wall_clock();
    const uint64_t before = device_ticks(node.context.get());
    qp.move_to(IBV_QPS_ERR);
    const uint64_t after = device_ticks(node.context.get());
    const int64_t wall_after = wall_clock();
    check(ibv_resize_cq(node.cq.get(), 100));

    start_batch(cq);
    EXPECT_EQ(cq->status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_GE(ibv_wc_read_completion_ts(cq), before);
    EXPECT_LE(ibv_wc_read_completion_ts(cq), after);
    const auto wall = static_cast<int64_t>(ibv_wc_read_completion_wallclock_ns(cq));
    EXPECT_GE(wall, wall_before - 1ms / 1ns);
    EXPECT_LE(wall, wall_after + 1ms / 1ns);
    ibv_end_poll(cq);
  });
}

TEST(ExtendedCq, AWallClockTimeNeitherChangesNorGoesBack) {
  FARWIRE_ONLY("rxe has no timestamps");
  run([] {
    Node node;
    ibv_cq_ex* cq = use_extended_cq(node, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
    const auto failed_qp = [&] {
      Qp qp(node);
      qp.connect(qp.address(), IBV_QPS_INIT);
      qp.move_to(IBV_QPS_ERR);
      return qp;
    };
    const auto wall_clock = [] {
      return static_cast<uint64_t>(std::chrono::system_clock::now().time_since_epoch() / 1ns);
    };
    const Qp kept = failed_qp();
    Qp doomed = failed_qp();
    std::vector<uint64_t> bounds{wall_clock()};
    for (int count = 0; count < 7; ++count) {
      doomed.post_receive({});
      kept.post_receive({});
      bounds.push_back(wall_clock());
    }
    // Both of these move the completions that wait.
    doomed.destroy();
    check(ibv_resize_cq(node.cq.get(), 100));

    for (size_t index = 0; index + 1 < bounds.size(); ++index) {
      start_batch(cq);
      const uint64_t time = ibv_wc_read_completion_wallclock_ns(cq);
      EXPECT_GE(time, bounds[index]);
      EXPECT_LE(time, bounds[index + 1]);
      for (int again = 0; again < 100; ++again) {
        ASSERT_EQ(ibv_wc_read_completion_wallclock_ns(cq), time);
      }
      ibv_end_poll(cq);
    }
  });
}

TEST(ExtendedCq, RefusesFieldsThatItCannotFill) {
  run([] {
    const Node node;
    ibv_cq_init_attr_ex attributes{.cqe = 16, .wc_flags = IBV_WC_EX_WITH_TM_INFO};
    EXPECT_EQ(error_of(ibv_create_cq_ex(node.context.get(), &attributes)), EOPNOTSUPP);
  });
}

TEST(ParentDomain, SharesKeysWithItsPdAndKeepsItAndItsThreadDomain) {
  FARWIRE_ONLY("rxe has no parent domains");
  run(
      [](const Link& link) {
        const Node node;
        ibv_td_init_attr none{};
        ibv_td* thread = check(ibv_alloc_td(node.context.get(), &none));
        {
          ibv_parent_domain_init_attr attributes{.pd = node.pd.get(), .td = thread};
          const auto parent = own(ibv_alloc_parent_domain(node.context.get(), &attributes));
          EXPECT_EQ(ibv_dealloc_td(thread), EBUSY);
          auto init = node.qp_init_attributes();
          const auto made = own(ibv_create_qp(parent.get(), &init));
          const Qp qp(made.get());
          const Remote remote = meet(link, qp, node.buffer).buffer;
          qp.complete(Wr::read({node.buffer.sge(0, page)}, remote));
          link.sync();
          link.sync();
        }
        EXPECT_EQ(ibv_dealloc_td(thread), 0);
      },
      [](const Link& link) {
        const End end(link);
        end.sync();
        end.qp.complete(Wr::read({end.buffer.sge(0, page)}, end.remote));
        end.sync();
      });
}

struct Lender {
  std::map<void*, uint64_t> loans;  // With the resource type of each.
  bool is_empty = false;

  static void* allocate(ibv_pd* /*pd*/, void* self, size_t size, size_t alignment, uint64_t type) {
    auto& lender = *static_cast<Lender*>(self);
    void* memory = nullptr;
    if (lender.is_empty || posix_memalign(&memory, alignment, size) != 0) return nullptr;
    lender.loans[memory] = type;
    return std::memset(memory, 0, size);
  }
  static void release(ibv_pd* /*pd*/, void* self, void* memory, uint64_t type) {
    auto& loans = static_cast<Lender*>(self)->loans;
    EXPECT_EQ(loans.at(memory), type);
    loans.erase(memory);
    std::free(memory);
  }
};

TEST(ParentDomain, TakesItsQueuesFromTheProgramsAllocator) {
  FARWIRE_ONLY("rxe has no parent domains");
  run([] {
    const Node node;
    Lender lender;
    ibv_parent_domain_init_attr attributes{.pd = node.pd.get(),
                                           .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
                                                        IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
                                           .alloc = Lender::allocate,
                                           .free = Lender::release,
                                           .pd_context = &lender};
    const auto parent = own(ibv_alloc_parent_domain(node.context.get(), &attributes));
    auto init = node.qp_init_attributes();
    {
      ibv_cq_init_attr_ex wanted{
          .cqe = 4, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent.get()};
      const auto cq = own(ibv_cq_ex_to_cq(ibv_create_cq_ex(node.context.get(), &wanted)));
      check(ibv_resize_cq(cq.get(), 100));
      const auto qp = own(ibv_create_qp(parent.get(), &init));
      EXPECT_EQ(lender.loans.size(), 3U);
      EXPECT_EQ(ibv_dealloc_pd(parent.get()), EBUSY);
    }
    EXPECT_TRUE(lender.loans.empty());
    lender.is_empty = true;
    EXPECT_EQ(error_of(ibv_create_qp(parent.get(), &init)), ENOMEM);
  });
}

TEST(GidTable, HoldsWhatTheSingleQueriesGive) {
  run([] {
    const auto context = own(open_device());
    std::vector<ibv_gid_entry> table(port_attributes(context.get()).gid_tbl_len);
    const ssize_t count = ibv_query_gid_table(context.get(), table.data(), table.size(), 0);
    ASSERT_GT(count, 1);
    EXPECT_EQ(ibv_query_gid_table(context.get(), table.data(), count - 1, 0), -EINVAL);
    for (const ibv_gid_entry& entry : std::span(table).first(count)) {
      ibv_gid_entry single{};
      ibv_gid gid{};
      check(ibv_query_gid_ex(context.get(), port_number, entry.gid_index, &single, 0));
      check(ibv_query_gid(context.get(), port_number, static_cast<int>(entry.gid_index), &gid));
      EXPECT_EQ(std::memcmp(&single, &entry, sizeof entry), 0);
      EXPECT_EQ(std::memcmp(&gid, &entry.gid, sizeof gid), 0);
    }
    ibv_gid_entry empty{};
    EXPECT_EQ(ibv_query_gid_ex(context.get(), port_number, table.size() - 1, &empty, 0), ENODATA);
  });
}

int pause_sends(const Qp& qp) {
  return qp.try_modify({{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                        IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY});
}

TEST(Sqd, DrainsWhatWasPostedAndHoldsTheRestUntilRts) {
  FARWIRE_ONLY("devices differ in which requests count as begun");
  IWARP_LACKS("SQD");
  connected(
      [](End& a) {
        a.qp.post_receive({}, 3);
        a.qp.post(Wr::send({a.buffer.sge(0, 1)}).id(1));
        check(pause_sends(a.qp));
        a.qp.post(Wr::send({a.buffer.sge(0, 2)}).id(2).with(IBV_SEND_INLINE));
        EXPECT_EQ(a.qp.query().sq_draining, 1);
        EXPECT_FALSE(a.has_event());
        const Transition slower{{.timeout = 20}, IBV_QP_TIMEOUT};
        EXPECT_EQ(a.qp.try_modify(slower), EBUSY);
        a.sync();

        EXPECT_EQ(a.next_event().event_type, IBV_EVENT_SQ_DRAINED);
        EXPECT_EQ(a.success().wr_id, 1U);
        EXPECT_EQ(a.qp.query().sq_draining, 0);
        check(a.qp.try_modify(slower));
        EXPECT_EQ(a.qp.query().timeout, 20);
        a.sync();
        EXPECT_EQ(a.success().wr_id, 3U) << "it still receives";
        EXPECT_TRUE(a.cq_stays_empty());
        a.sync();
        a.qp.move_to(IBV_QPS_RTS);
        EXPECT_EQ(a.success().wr_id, 2U);
        EXPECT_FALSE(a.has_event());
      },
      [](End& b) {
        b.sync();
        for (int count = 0; count < 2; ++count) b.qp.post_receive({b.buffer.sge()});
        EXPECT_EQ(b.success().byte_len, 1U);
        b.sync();
        EXPECT_EQ(b.qp.complete(Wr::send({})).opcode, IBV_WC_SEND);
        b.sync();
        EXPECT_EQ(b.success().byte_len, 2U);
      });
}

TEST(Sqd, AnIdleQueueHasDrainedAtOnceAndErrFlushesWhatItHolds) {
  FARWIRE_ONLY("SQD is optional");
  IWARP_LACKS("SQD");
  connected(
      [](End& a) {
        check(pause_sends(a.qp));
        EXPECT_EQ(a.next_event().event_type, IBV_EVENT_SQ_DRAINED);
        fill(a.buffer.bytes(), 1);
        a.qp.post(Wr::write({a.buffer.sge(0, 8)}, a.remote).unsignalled());
        a.qp.move_to(IBV_QPS_ERR);
        EXPECT_EQ(a.completion().status, IBV_WC_WR_FLUSH_ERR);
        a.sync();
      },
      [](End& b) {
        b.sync();
        EXPECT_TRUE(is_zero(b.buffer.bytes()));
      });
}

TEST(Sqd, IsRefusedOnIwarp) {
  IWARP_ONLY("the others have it");
  connected([](End& a) { EXPECT_EQ(pause_sends(a.qp), EOPNOTSUPP); }, passive);
}

}  // namespace
}  // namespace behaviour
