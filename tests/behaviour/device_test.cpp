// Finding and querying the device; protection domains and address handles.

#include <arpa/inet.h>
#include <dlfcn.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "harness/cm.hpp"
#include "harness/system.hpp"

namespace behaviour {
namespace {

constexpr ibv_gid no_gid{};

TEST(Device, OffersWhatStockProgramsAskFor) {
  run([] {
    const auto context = own(open_device());
    const auto limits = device_attributes(context.get());
    EXPECT_EQ(context->device->transport_type, on_iwarp() ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB);
    EXPECT_GE(context->num_comp_vectors, 1);
    EXPECT_EQ(limits.phys_port_cnt, 1);
    EXPECT_EQ(limits.atomic_cap, IBV_ATOMIC_HCA);
    EXPECT_GE(limits.max_sge, 6);
    EXPECT_GE(limits.max_qp_wr, 4096);
    EXPECT_GE(limits.max_srq_wr, 4096);
    EXPECT_GE(limits.max_cqe, on_rxe() ? 32767 : 262144);
    EXPECT_NE(limits.node_guid, 0U);
    EXPECT_EQ(limits.node_guid, ibv_get_device_guid(context->device));
  });
}

TEST(Device, ExtendedQueryAgreesWithThePlainOne) {
  run([] {
    const auto context = own(open_device());
    const auto plain = device_attributes(context.get());
    ibv_device_attr_ex extended{};
    check(ibv_query_device_ex(context.get(), nullptr, &extended));
    EXPECT_EQ(extended.orig_attr.node_guid, plain.node_guid);
    EXPECT_EQ(extended.orig_attr.max_qp, plain.max_qp);
    EXPECT_EQ(extended.orig_attr.device_cap_flags, plain.device_cap_flags);
  });
}

TEST(Device, PortIsActiveAndAddressable) {
  run([] {
    const auto context = own(open_device());
    const auto port = port_attributes(context.get());
    EXPECT_EQ(port.state, IBV_PORT_ACTIVE);
    EXPECT_GE(port.active_mtu, IBV_MTU_1024);
    EXPECT_LE(port.active_mtu, port.max_mtu);
    EXPECT_NE(port.active_width, 0);
    EXPECT_NE(port.active_speed, 0);
    EXPECT_EQ(port.lid == 0, port.link_layer == IBV_LINK_LAYER_ETHERNET);
  });
}

TEST(Device, OpcodesHaveNames) {
  FARWIRE_ONLY("Debian 12's library lacks the call");
  const auto name_of =
      reinterpret_cast<const char* (*)(int)>(check(dlsym(RTLD_DEFAULT, "ibv_wr_opcode_str")));
  EXPECT_STREQ(name_of(IBV_WR_RDMA_WRITE), "rdma-write");
  EXPECT_STREQ(name_of(-1), "unknown");
}

TEST(Device, OtherPortsAndIndexesAreRefused) {
  run([] {
    const auto context = own(open_device());
    auto port = port_attributes(context.get());
    ibv_gid gid{};
    __be16 pkey = 0;
    EXPECT_NE(ibv_query_gid(context.get(), port_number, port.gid_tbl_len, &gid), 0);
    EXPECT_NE(ibv_query_gid(context.get(), 2, 0, &gid), 0);
    EXPECT_NE(ibv_query_pkey(context.get(), port_number, port.pkey_tbl_len, &pkey), 0);
    EXPECT_EQ(ibv_query_port(context.get(), 0, &port), EINVAL);
    EXPECT_EQ(ibv_query_port(context.get(), 2, &port), EINVAL);
  });
}

TEST(Device, GidOneIsTheIpv4Address) {
  run([] {
    const auto context = own(open_device());
    const auto gid = address_of(context.get()).gid;
    std::array<char, INET6_ADDRSTRLEN> text{};
    EXPECT_EQ(inet_ntop(AF_INET6, &gid, text.data(), text.size()),
              "::ffff:" + Address::of_host().host());
  });
}

TEST(Device, GidQueriesAgree) {
  run([] {
    const auto context = own(open_device());
    std::array<ibv_gid_entry, 64> table{};
    const auto count = ibv_query_gid_table(context.get(), table.data(), table.size(), 0);
    ASSERT_GE(count, on_farwire() ? 4 : 2);
    for (const auto& listed : std::span(table).first(count)) {
      ibv_gid plain{};
      ibv_gid_entry extended{};
      check(ibv_query_gid(context.get(), port_number, static_cast<int>(listed.gid_index), &plain));
      check(ibv_query_gid_ex(context.get(), port_number, listed.gid_index, &extended, 0));
      EXPECT_NE(std::memcmp(plain.raw, no_gid.raw, sizeof plain), 0);
      EXPECT_EQ(std::memcmp(plain.raw, listed.gid.raw, sizeof plain), 0);
      EXPECT_EQ(std::memcmp(plain.raw, extended.gid.raw, sizeof plain), 0);
      EXPECT_EQ(extended.gid_type, listed.gid_type);
    }
    const int empty = port_attributes(context.get()).gid_tbl_len - 1;
    EXPECT_EQ(ibv_query_gid_ex(context.get(), port_number, empty, table.data(), 0), ENODATA);
  });
}

TEST(Device, FirstPartitionKeyIsTheDefault) {
  run([] {
    const auto context = own(open_device());
    __be16 pkey = 0;
    check(ibv_query_pkey(context.get(), port_number, 0, &pkey));
    EXPECT_EQ(pkey, 0xffff);
    EXPECT_EQ(ibv_get_pkey_index(context.get(), port_number, pkey), 0);
  });
}

TEST(Device, TwoContextsOfOneProcessReachEachOther) {
  run([] {
    const Node first;
    const Node second;
    const Qp sender(first);
    const Qp receiver(second);
    join(sender, receiver);
    fill(first.buffer.bytes(), 1);
    receiver.post_receive({});
    sender.complete(Wr::write({first.buffer.sge()}, second.buffer.remote()).immediate(1));
    next_success(second.cq.get());
    EXPECT_TRUE(holds(second.buffer.bytes(), 1));
  });
}

TEST(Discovery, SysfsAndDevShowTheDevice) {
  run([] {
    const auto context = own(open_device());
    const auto names = entries("/sys/class/infiniband");
    EXPECT_EQ(std::ssize(names), device_count());
    EXPECT_EQ(std::ranges::count(names, device_name()), 1);
    const auto path = std::string("/dev/infiniband/") + context->device->dev_name;
    struct stat node {};
    check(stat(path.c_str(), &node));
    EXPECT_TRUE(S_ISCHR(node.st_mode));
    EXPECT_EQ(access(path.c_str(), R_OK | W_OK), 0);
  });
}

TEST(Discovery, DlopenFindsTheLibrariesInUse) {
  const auto look_up = [](const char* library, const char* name, const char* version) {
    void* handle = dlopen(library, RTLD_NOW);
    return handle != nullptr ? dlvsym(handle, name, version) : nullptr;
  };
  run([&] {
    for (const char* library : {"libibverbs.so.1", "libibverbs.so"}) {
      EXPECT_EQ(look_up(library, "ibv_open_device", "IBVERBS_1.1"),
                reinterpret_cast<void*>(ibv_open_device));
    }
    for (const char* library : {"librdmacm.so.1", "librdmacm.so"}) {
      EXPECT_EQ(look_up(library, "rdma_create_id", "RDMACM_1.0"),
                reinterpret_cast<void*>(rdma_create_id));
    }
  });
}

TEST(ProtectionDomain, IsBusyWhileAnObjectUsesIt) {
  run([] {
    Node node;
    ibv_pd* pd = node.pd.get();
    EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY) << "a region";
    node.buffer.deregister();
    {
      const Qp qp(node);
      EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY) << "a QP";
    }
    {
      ibv_srq_init_attr init{.attr = {.max_wr = 1, .max_sge = 1}};
      const auto srq = own(ibv_create_srq(pd, &init));
      EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY) << "an SRQ";
    }
    if (on_iwarp()) return;
    auto path = path_to(address_of(node.context.get()));
    const auto ah = own(ibv_create_ah(pd, &path));
    EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY) << "an address handle";
  });
}

TEST(AddressHandle, NeedsAPortAndASourceGidThatExist) {
  IWARP_LACKS("address handles");
  run([] {
    const Node node;
    const auto good = path_to(address_of(node.context.get()), true);
    auto path = good;
    path.port_num = 2;
    EXPECT_EQ(error_of(ibv_create_ah(node.pd.get(), &path)), EINVAL);
    path = good;
    path.grh.sgid_index = port_attributes(node.context.get()).gid_tbl_len - 1;
    EXPECT_EQ(ibv_create_ah(node.pd.get(), &path), nullptr);
  });
}

}  // namespace
}  // namespace behaviour
