// What farwire does not have is absent from the capabilities, and fails cleanly.

#include <fcntl.h>
#include <rdma/rsocket.h>

#include <array>

#include "harness/end.hpp"

namespace behaviour {
namespace {

TEST(Unsupported, XrcDeviceMemoryAndRawPacketsAreNeitherOfferedNorGiven) {
  FARWIRE_ONLY("adapters have them");
  run([] {
    const Node node;
    ibv_device_attr_ex offered{};
    check(ibv_query_device_ex(node.context.get(), nullptr, &offered));
    EXPECT_EQ(offered.orig_attr.device_cap_flags & IBV_DEVICE_XRC, 0U);
    EXPECT_EQ(offered.max_dm_size, 0U);
    EXPECT_EQ(offered.raw_packet_caps, 0U);
    EXPECT_TRUE(!on_iwarp() || offered.odp_caps.per_transport_caps.ud_odp_caps == 0);

    ibv_xrcd_init_attr domain{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    EXPECT_EQ(error_of(ibv_open_xrcd(node.context.get(), &domain)), EOPNOTSUPP);
    ibv_alloc_dm_attr memory{.length = 64};
    EXPECT_EQ(error_of(ibv_alloc_dm(node.context.get(), &memory)), EOPNOTSUPP);
    for (const ibv_qp_type type : {IBV_QPT_XRC_SEND, IBV_QPT_RAW_PACKET}) {
      ibv_qp_init_attr initial = node.qp_init_attributes();
      initial.qp_type = type;
      EXPECT_EQ(error_of(ibv_create_qp(node.pd.get(), &initial)), EOPNOTSUPP);
    }
  });
}

TEST(Unsupported, DatagramRsocketsFailButRpollTakesOrdinaryDescriptors) {
  FARWIRE_ONLY("rdma-core has them");
  run([] {
    EXPECT_EQ(rsocket(AF_INET, SOCK_DGRAM, 0), -1);
    EXPECT_EQ(errno, EOPNOTSUPP);
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    std::array<pollfd, 2> polled{{{ends[0], POLLIN}, {ends[1], POLLOUT}}};
    EXPECT_EQ(rpoll(polled.data(), polled.size(), 0), 1);
    EXPECT_EQ(polled[1].revents, POLLOUT);
  });
}

}  // namespace
}  // namespace behaviour
