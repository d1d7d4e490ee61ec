#include "core/device/attributes.hpp"

#include <endian.h>

#include <bit>
#include <string_view>

#include "core/device/device_clock.hpp"

namespace farwire::core {
namespace {

using host::PortIdentity;

Result<> check_port(uint32_t port) {
  if (port != limits::port) return fail(EINVAL, "there is no port {}; the only port is 1", port);
  return {};
}

}  // namespace

ibv_device_attr device_attributes(const Device& device) {
  ibv_device_attr attributes{
      .node_guid = htobe64(device.port().guid()),
      .sys_image_guid = htobe64(device.port().guid()),
      .max_mr_size = limits::region_bytes,
      .page_size_cap = ~uint64_t{page_size() - 1},
      .vendor_id = device.settings().vendor_id,
      .vendor_part_id = device.settings().part_id,
      .max_qp = limits::queue_pairs,
      .max_qp_wr = limits::queue_depth,
      .device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
                          IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE |
                          IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                          IBV_DEVICE_MEM_MGT_EXTENSIONS,
      .max_sge = limits::segments,
      .max_sge_rd = limits::segments,
      .max_cq = limits::other_objects,
      .max_cqe = limits::completions,
      .max_mr = limits::regions,
      .max_pd = limits::other_objects,
      .max_qp_rd_atom = limits::reads_in_flight,
      .max_res_rd_atom = limits::reads_in_flight * limits::queue_pairs,
      .max_qp_init_rd_atom = limits::reads_in_flight,
      .atomic_cap = IBV_ATOMIC_HCA,
      .max_mw = limits::regions,
      .max_mcast_grp = limits::groups,
      .max_mcast_qp_attach = limits::queue_pairs,
      .max_total_mcast_qp_attach = limits::groups * limits::queue_pairs,
      .max_ah = limits::other_objects,
      .max_srq = limits::other_objects,
      .max_srq_wr = limits::shared_queue_depth,
      .max_srq_sge = limits::segments,
      .max_pkeys = 1,
      .local_ca_ack_delay = 14,
      .phys_port_cnt = 1,
  };
  if (!device.capabilities().has_rnr_naks)
    attributes.device_cap_flags &= ~IBV_DEVICE_RC_RNR_NAK_GEN;
  if (!device.capabilities().has_unreliable_qps) {
    attributes.max_ah = 0;
    attributes.max_mcast_grp = 0;
    attributes.max_mcast_qp_attach = 0;
    attributes.max_total_mcast_qp_attach = 0;
  }
  std::string_view(FARWIRE_VERSION).copy(attributes.fw_ver, sizeof attributes.fw_ver - 1);
  return attributes;
}

ibv_device_attr_ex extended_device_attributes(const Device& device) {
  ibv_device_attr_ex attributes{.orig_attr = device_attributes(device),
                                .completion_timestamp_mask = UINT64_MAX,
                                .hca_core_clock = device_clock::kilohertz,
                                .phys_port_cnt_ex = 1};
  attributes.device_cap_flags_ex = attributes.orig_attr.device_cap_flags;
  constexpr uint32_t ud = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
  constexpr uint32_t uc = ud | IBV_ODP_SUPPORT_WRITE;
  constexpr uint32_t rc = uc | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
  attributes.odp_caps = {IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT, {rc, uc, ud}};
  if (!device.capabilities().has_unreliable_qps)
    attributes.odp_caps.per_transport_caps = {rc, 0, 0};
  return attributes;
}

Result<ibv_port_attr> port_attributes(const Device& device, uint32_t port) {
  if (auto valid = check_port(port); !valid) return pass_on(valid);
  constexpr uint8_t polling = 2;
  constexpr uint8_t link_up = 5;
  if (!device.is_inherited()) device.network().refresh();
  const Port& link = device.port();
  const uint16_t lid = link.identity()->shown_lid();
  ibv_port_attr attributes{
      .state = link.is_up() ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
      .max_mtu = IBV_MTU_4096,
      .active_mtu = link.mtu(),
      .gid_tbl_len = PortIdentity::gid_table_length,
      .port_cap_flags = IBV_PORT_CM_SUP,
      .max_msg_sz = limits::message_bytes,
      .pkey_tbl_len = 1,
      .lid = lid,
      .sm_lid = lid,
      .max_vl_num = 1,
      .active_width = PortIdentity::width_code,
      .active_speed = PortIdentity::speed_code,
      .phys_state = link.is_up() ? link_up : polling,
      .link_layer = IBV_LINK_LAYER_INFINIBAND,
  };
  if (link.is_ethernet()) {
    attributes.port_cap_flags |= IBV_PORT_IP_BASED_GIDS;
    attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
    attributes.flags = IBV_QPF_GRH_REQUIRED;
  }
  return attributes;
}

Result<ibv_gid_entry> gid_entry(const Device& device, uint32_t port, uint32_t index) {
  if (auto valid = check_port(port); !valid) return pass_on(valid);
  if (index >= PortIdentity::gid_table_length) {
    return fail(EINVAL, "GID index {} is past the table's {} entries", index,
                PortIdentity::gid_table_length);
  }
  if (!device.is_inherited()) device.network().refresh();
  const auto identity = device.port().identity();
  const PortIdentity::Gid* gid = identity->gid_at(index);
  if (gid == nullptr) return fail(ENODATA, "GID index {} is empty", index);
  return ibv_gid_entry{.gid = to_gid(gid->ip),
                       .gid_index = index,
                       .port_num = port,
                       .gid_type = identity->gid_type,
                       .ndev_ifindex = gid->interface_index};
}

Result<uint16_t> partition_key(uint32_t port, int index) {
  if (auto valid = check_port(port); !valid) return pass_on(valid);
  if (index != 0) return fail(EINVAL, "there is no P_Key index {}; the only one is 0", index);
  return PortIdentity::pkey;
}

}  // namespace farwire::core
