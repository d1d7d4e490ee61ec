// UD multicast, through verbs and through rdma_cm.

#include <arpa/inet.h>

#include <array>
#include <cstring>

#include "harness/cm.hpp"
#include "harness/end.hpp"

namespace behaviour {
namespace {

constexpr Settings group_member{.type = IBV_QPT_UD};
constexpr uint32_t every_member = 0xff'ffff;
constexpr uint16_t group_lid = 0xc001;
constexpr size_t speech_size = 300;
constexpr const char* first_group = "::ffff:239.1.2.3";
constexpr const char* second_group = "::ffff:239.1.2.4";

ibv_gid group_gid(const char* text) {
  ibv_gid gid{};
  EXPECT_EQ(inet_pton(AF_INET6, text, &gid), 1);
  return gid;
}

int attach_to(const Qp& qp, const char* group) {
  const ibv_gid gid = group_gid(group);
  return ibv_attach_mcast(qp.get(), &gid, group_lid);
}

int detach_from(const Qp& qp, const char* group) {
  const ibv_gid gid = group_gid(group);
  return ibv_detach_mcast(qp.get(), &gid, group_lid);
}

// A UD QP with a CQ of its own.
struct Speaker : Node {
  Speaker() : Node(group_member), qp(*this) { qp.connect(qp.address()); }

  void say(const char* group, uint32_t number) const {
    auto path = path_to({group_lid, group_gid(group), true});
    const auto handle = own(ibv_create_ah(pd.get(), &path));
    fill(buffer.bytes(page, speech_size), number);
    qp.post(
        Wr::send({buffer.sge(page, speech_size)}).immediate(number).to(handle.get(), every_member));
    // A QP that is a member itself may hear the message first.
    for (ibv_wc next; (next = next_success(cq.get())).opcode != IBV_WC_SEND;) heard_early = next;
  }
  void expect() const { qp.post_receive({buffer.sge(0, grh_size + speech_size)}); }
  uint32_t hear() const {
    const ibv_wc completion = heard_early ? *heard_early : next_success(cq.get());
    heard_early.reset();
    EXPECT_EQ(completion.byte_len, grh_size + speech_size);
    EXPECT_NE(completion.wc_flags & IBV_WC_GRH, 0U);
    EXPECT_TRUE(holds(buffer.bytes(grh_size, speech_size), ntohl(completion.imm_data)));
    return ntohl(completion.imm_data);
  }
  bool hears_no_more() const {
    expect();
    return stays_true([&] { return !poll_one(cq.get()); });
  }

  Qp qp;
  mutable std::optional<ibv_wc> heard_early;
};

void reach_every_member_once(const char* group) {
  const auto role = [&](bool speaks) {
    return [=](const Link& link) {
      const std::array<Speaker, 2> members;
      for (const Speaker& member : members) {
        check(attach_to(member.qp, group));
        check(attach_to(member.qp, group));
        member.expect();
      }
      link.sync();
      if (speaks) members[0].say(group, 7);
      for (const Speaker& member : members) {
        EXPECT_EQ(member.hear(), 7U);
        EXPECT_TRUE(member.hears_no_more());
        check(detach_from(member.qp, group));
      }
      link.sync();
    };
  };
  run(role(true), role(false));
}

#define NEEDS_MULTICAST()   \
  IWARP_LACKS("multicast"); \
  FARWIRE_ONLY("elsewhere it takes rdma_cm or a subnet manager to join a group")

TEST(Multicast, ReachesEveryAttachedQpOnceAndTheSenderToo) {
  NEEDS_MULTICAST();
  reach_every_member_once(first_group);
}

TEST(Multicast, TakesAnInfinibandMgidAsAnIpv6Group) {
  NEEDS_MULTICAST();
  SKIP_IF(on_roce() && !has_ipv6(), "this kernel has no IPv6");
  reach_every_member_once("ff12:401b:ffff::1234");
}

TEST(Multicast, AQpHearsOnlyItsGroupsAndOnlyWhileItIsAttached) {
  NEEDS_MULTICAST();
  run(
      [](const Link& link) {
        const Speaker sender;
        sender.say(first_group, 1);  // Before there is any member.
        link.sync();
        for (const uint32_t number : {10, 20}) {
          link.sync();
          sender.say(second_group, number);
          sender.say(first_group, number + 1);
        }
        link.sync();
      },
      [](const Link& link) {
        link.sync();
        const Speaker member;
        check(attach_to(member.qp, first_group));
        member.expect();
        link.sync();
        EXPECT_EQ(member.hear(), 11U);
        check(detach_from(member.qp, first_group));
        check(attach_to(member.qp, second_group));
        member.expect();
        link.sync();
        EXPECT_EQ(member.hear(), 20U);
        link.sync();
        EXPECT_TRUE(member.hears_no_more());
        check(detach_from(member.qp, second_group));
      });
}

TEST(Multicast, AStoppedOrDeadMemberDoesNotSilenceTheGroup) {
  NEEDS_MULTICAST();
  run([] {
    const auto join_and_wait = [](const Link& link) {
      const Speaker member;
      check(attach_to(member.qp, first_group));
      link.sync();
      await_death();
    };
    std::array stopped{Process(join_and_wait), Process(join_and_wait), Process(join_and_wait)};
    Process dead(join_and_wait);
    for (Process& process : stopped) process.link().sync();
    dead.link().sync();
    const Speaker sender;
    const Speaker member;
    check(attach_to(member.qp, first_group));
    for (Process& process : stopped) process.stop();
    dead.kill();
    for (uint32_t number = 0; number < 1000; ++number) {  // More than a ring holds.
      member.expect();
      sender.say(first_group, number);
      ASSERT_EQ(member.hear(), number);
    }
    check(detach_from(member.qp, first_group));
  });
}

TEST(Multicast, AttachingChecksItsArgumentsAndKeepsTheQp) {
  NEEDS_MULTICAST();
  run([] {
    const Speaker member;
    EXPECT_EQ(attach_to(member.qp, "::ffff:192.0.2.1"), EINVAL);
    EXPECT_EQ(attach_to(Qp(Node()), first_group), EINVAL);
    EXPECT_EQ(detach_from(member.qp, first_group), EINVAL);
    check(attach_to(member.qp, first_group));
    EXPECT_EQ(ibv_destroy_qp(member.qp.get()), EBUSY);
    check(detach_from(member.qp, first_group));
  });
}

TEST(Multicast, IsNotOfferedOnIwarp) {
  IWARP_ONLY("the others have it");
  run([] {
    const Node node;
    EXPECT_EQ(device_attributes(node.context.get()).max_mcast_grp, 0);
    EXPECT_EQ(attach_to(Qp(node), first_group), EOPNOTSUPP);
  });
}

// An id with a QP from rdma_create_qp that has joined a group.
struct Joiner {
  Joiner(Address wanted, rdma_cm_mc_join_flags how) : group(wanted), id(cm.make_id(RDMA_PS_UDP)) {
    check(rdma_resolve_addr(id.get(), Address::of_host(group.get()->sa_family).get(), group.get(),
                            2000));
    cm.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    auto init = small_qp(IBV_QPT_UD);
    check(rdma_create_qp(id.get(), nullptr, &init));
    rdma_cm_join_mc_attr_ex attributes{
        RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, how, group.get()};
    check(rdma_join_multicast_ex(id.get(), &attributes, this));
    joined = cm.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
    EXPECT_EQ(joined.private_data, this);
    EXPECT_EQ(joined.qp_num, every_member);
    buffer.emplace(id->pd, page);
    Qp(id->qp).post_receive({buffer->sge()});
  }

  void say(size_t size) {
    const auto handle = own(ibv_create_ah(id->pd, &joined.ah_attr));
    fill(buffer->bytes(), 3);
    Qp(id->qp).complete(
        Wr::send({buffer->sge(0, size)}).to(handle.get(), joined.qp_num, joined.qkey));
  }
  bool hears_nothing() const {
    return stays_true([&] { return !poll_one(id->recv_cq); });
  }

  Address group;
  Cm cm;
  Id id;
  rdma_ud_param joined{};
  std::optional<Region> buffer;
};

void join_through_cm(const char* group) {
  run(
      [&](const Link& link) {
        Joiner sender(Address(group), RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
        for (int round = 0; round < 2; ++round) {
          link.sync();
          sender.say(speech_size);
        }
        EXPECT_TRUE(sender.hears_nothing());
        link.sync();
      },
      [&](const Link& link) {
        Joiner member(Address(group), RDMA_MC_JOIN_FLAG_FULLMEMBER);
        link.sync();
        EXPECT_EQ(next_success(member.id->recv_cq).byte_len, grh_size + speech_size);
        EXPECT_TRUE(holds(member.buffer->bytes(grh_size, speech_size), 3));
        check(rdma_leave_multicast(member.id.get(), member.group.get()));
        Qp(member.id->qp).post_receive({member.buffer->sge()});
        link.sync();
        link.sync();
        EXPECT_TRUE(member.hears_nothing());
        EXPECT_EQ(error_of(rdma_leave_multicast(member.id.get(), member.group.get())),
                  EADDRNOTAVAIL);
      });
}

TEST(CmMulticast, AFullMemberHearsUntilItLeavesAndASendOnlyMemberNever) {
  IWARP_LACKS("multicast");
  FARWIRE_ONLY("whether a send-only member hears depends on the link");
  join_through_cm("239.1.2.3");
}

TEST(CmMulticast, WorksOverIpv6) {
  IWARP_LACKS("multicast");
  FARWIRE_ONLY("whether a send-only member hears depends on the link");
  SKIP_IF(!has_ipv6(), "this kernel has no IPv6");
  join_through_cm("ff05::1:2");
}

TEST(CmMulticast, LeavingDetachesNoQpThatOnlyHasTheNumberOfTheIds) {
  IWARP_LACKS("multicast");
  FARWIRE_ONLY("other devices take long to use a number again");
  run([] {
    Joiner member(Address("239.1.2.3"), RDMA_MC_JOIN_FLAG_FULLMEMBER);
    rdma_cm_id* id = member.id.get();
    const ibv_ah_attr& group = member.joined.ah_attr;
    const uint32_t number = id->qp->qp_num;
    check(ibv_detach_mcast(id->qp, &group.grh.dgid, group.dlid));
    rdma_destroy_qp(id);
    const auto cq = own(ibv_create_cq(id->verbs, 32, nullptr, nullptr, 0));
    const auto heir = create_qp_with_number(id->pd, small_qp(IBV_QPT_UD, cq.get()), number);
    check(ibv_attach_mcast(heir.get(), &group.grh.dgid, group.dlid));
    check(rdma_leave_multicast(id, member.group.get()));
    EXPECT_EQ(ibv_detach_mcast(heir.get(), &group.grh.dgid, group.dlid), 0);
  });
}

TEST(CmMulticast, JoiningNeedsADatagramIdWithADeviceAndAGroup) {
  IWARP_LACKS("multicast");
  FARWIRE_ONLY("Linux reports some of these later, or not at all");
  run([] {
    const Cm cm;
    Address group("239.1.2.3");
    const auto error_of_join = [](const Id& id, Address address) {
      return error_of(rdma_join_multicast(id.get(), address.get(), nullptr));
    };
    EXPECT_EQ(error_of_join(cm.make_id(RDMA_PS_UDP), group), EINVAL);
    EXPECT_EQ(error_of_join(cm.bind(Address::of_host()), group), EINVAL);
    const Id id = cm.bind(Address::of_host(), RDMA_PS_UDP);
    EXPECT_NE(id->pd, nullptr);
    EXPECT_EQ(error_of_join(id, Address::of_host()), EINVAL);
    EXPECT_EQ(error_of_join(id, group), 0);
    EXPECT_EQ(error_of_join(id, group), EADDRINUSE);
    check(rdma_leave_multicast(id.get(), group.get()));
    EXPECT_FALSE(cm.has_event());
  });
}

}  // namespace
}  // namespace behaviour
