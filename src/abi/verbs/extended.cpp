// The tables of extended CQs and QPs, and the verbs that make them.

#include "abi/boundary.hpp"
#include "abi/engine_calls.hpp"
#include "abi/verbs/handles.hpp"
#include "core/device/device_clock.hpp"
#include "core/qp/request_builder.hpp"

namespace farwire::abi {
namespace {

core::CompletionQueue& queue_of(ibv_cq_ex* cq) { return *object(ibv_cq_ex_to_cq(cq)); }

template <class Value, auto Field>
Value read_field(ibv_cq_ex* cq) {
  return queue_of(cq).current().*Field;
}

void fill_polling_calls(ibv_cq_ex& table) {
  table.start_poll = [](ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
    if (attributes != nullptr && attributes->comp_mask != 0) return EINVAL;
    return guarded(&queue_of(cq), EIO, ENOMEM,
                   [](core::CompletionQueue& queue) { return queue.start_batch() ? 0 : ENOENT; });
  };
  table.next_poll = [](ibv_cq_ex* cq) {
    return guarded(&queue_of(cq), EIO, ENOMEM,
                   [](core::CompletionQueue& queue) { return queue.advance() ? 0 : ENOENT; });
  };
  table.end_poll = [](ibv_cq_ex* cq) { queue_of(cq).end_batch(); };
  table.read_opcode = read_field<ibv_wc_opcode, &ibv_wc::opcode>;
  table.read_vendor_err = read_field<uint32_t, &ibv_wc::vendor_err>;
  table.read_byte_len = read_field<uint32_t, &ibv_wc::byte_len>;
  table.read_imm_data = [](ibv_cq_ex* cq) { return queue_of(cq).current().imm_data; };
  table.read_qp_num = read_field<uint32_t, &ibv_wc::qp_num>;
  table.read_src_qp = read_field<uint32_t, &ibv_wc::src_qp>;
  table.read_wc_flags = read_field<unsigned, &ibv_wc::wc_flags>;
  table.read_slid = read_field<uint32_t, &ibv_wc::slid>;
  table.read_sl = read_field<uint8_t, &ibv_wc::sl>;
  table.read_dlid_path_bits = read_field<uint8_t, &ibv_wc::dlid_path_bits>;
  table.read_completion_ts = [](ibv_cq_ex* cq) { return queue_of(cq).current_timestamp(); };
  table.read_completion_wallclock_ns = [](ibv_cq_ex* cq) {
    return queue_of(cq).current_wall_time();
  };
}

core::QueuePair& pair_of(ibv_qp_ex* qp) { return *object(&qp->qp_base); }
core::RequestBuilder& builder_of(ibv_qp_ex* qp) { return *pair_of(qp).builder(); }
ibv_send_wr& add_request(ibv_qp_ex* qp, ibv_wr_opcode opcode) {
  return builder_of(qp).add(*qp, opcode);
}

ibv_send_wr& add_access(ibv_qp_ex* qp, ibv_wr_opcode opcode, uint32_t key, uint64_t address) {
  ibv_send_wr& request = add_request(qp, opcode);
  request.wr.rdma = {address, key};
  return request;
}

void fill_operations(ibv_qp_ex& table) {
  table.wr_send = [](ibv_qp_ex* qp) { add_request(qp, IBV_WR_SEND); };
  table.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
    add_request(qp, IBV_WR_SEND_WITH_IMM).imm_data = immediate;
  };
  table.wr_send_inv = [](ibv_qp_ex* qp, uint32_t key) {
    add_request(qp, IBV_WR_SEND_WITH_INV).invalidate_rkey = key;
  };
  table.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
    add_access(qp, IBV_WR_RDMA_WRITE, key, address);
  };
  table.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, __be32 immediate) {
    add_access(qp, IBV_WR_RDMA_WRITE_WITH_IMM, key, address).imm_data = immediate;
  };
  table.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
    add_access(qp, IBV_WR_RDMA_READ, key, address);
  };
  table.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t compare,
                               uint64_t swap) {
    add_request(qp, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, key};
  };
  table.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t addend) {
    add_request(qp, IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, addend, 0, key};
  };
  table.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, uint32_t key, const ibv_mw_bind_info* to) {
    add_request(qp, IBV_WR_BIND_MW).bind_mw = {window, key, *to};
  };
  table.wr_local_inv = [](ibv_qp_ex* qp, uint32_t key) {
    add_request(qp, IBV_WR_LOCAL_INV).invalidate_rkey = key;
  };
  table.wr_send_tso = [](ibv_qp_ex* qp, void*, uint16_t, uint16_t) { add_request(qp, IBV_WR_TSO); };
  table.wr_atomic_write = [](ibv_qp_ex* qp, uint32_t, uint64_t, const void*) {
    add_request(qp, IBV_WR_ATOMIC_WRITE);
  };
}

void fill_setters(ibv_qp_ex& table) {
  table.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* address, uint32_t number, uint32_t queue_key) {
    builder_of(qp).last().wr.ud = {address, number, queue_key};
  };
  table.wr_set_xrc_srqn = [](ibv_qp_ex* qp, uint32_t) {
    builder_of(qp).refuse(EOPNOTSUPP, "XRC is not supported");
  };
  table.wr_set_sge = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint32_t length) {
    builder_of(qp).set_segment({address, length, key});
  };
  table.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* segments) {
    builder_of(qp).set_segments({segments, count});
  };
  table.wr_set_inline_data = [](ibv_qp_ex* qp, void* data, size_t size) {
    const ibv_data_buf piece{data, size};
    builder_of(qp).set_inline_data({&piece, 1});
  };
  table.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* pieces) {
    builder_of(qp).set_inline_data({pieces, count});
  };
}

// In the child of a fork, another thread of the parent may seem to be in the middle of a batch.
void fill_batch_calls(ibv_qp_ex& table) {
  table.wr_start = [](ibv_qp_ex* qp) {
    if (!pair_of(qp).device().is_inherited()) builder_of(qp).start();
  };
  table.wr_complete = [](ibv_qp_ex* qp) {
    return guarded(&pair_of(qp), EIO, ENOMEM,
                   [](core::QueuePair& pair) { return pair.builder()->complete(); });
  };
  table.wr_abort = [](ibv_qp_ex* qp) {
    if (!pair_of(qp).device().is_inherited()) builder_of(qp).abort();
  };
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* initial) {
  return pointer_or_null(run_on("ibv_create_qp_ex", object(context), [&](core::Context& opened) {
    return create_extended_qp(opened.device(), *initial,
                              [&](ibv_pd* domain, ibv_qp_init_attr& plain) {
                                return with(object(domain), [&](core::ProtectionDomain& chosen) {
                                  return core::QueuePair::create(chosen, plain);
                                });
                              });
  }));
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* initial) {
  return pointer_or_null(run_on("ibv_create_cq_ex", object(context), [&](core::Context& opened) {
    return core::CompletionQueue::create_extended(opened, *initial)
        .map([](core::CompletionQueue* created) {
          fill_polling_calls(created->extended());
          return &created->extended();
        });
  }));
}

// As on mlx5, all of the ticks are in tv_nsec.
int query_clock(ibv_context* /*context*/, ibv_values_ex* values) {
  values->comp_mask &= IBV_VALUES_MASK_RAW_CLOCK;
  if (values->comp_mask != 0) values->raw_clock = {0, static_cast<long>(core::device_clock::now())};
  return 0;
}

}  // namespace

Result<core::QueuePair*> create_extended_qp(const core::Device& device,
                                            ibv_qp_init_attr_ex& initial, const CreateQp& create) {
  if (auto valid = core::check_extensions(device, initial); !valid) return pass_on(valid);
  // The extended structure starts with the plain one.
  auto created = create((initial.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 ? initial.pd : nullptr,
                        *reinterpret_cast<ibv_qp_init_attr*>(&initial));
  if (created && (initial.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
    core::QueuePair& qp = **created;
    qp.add_builder();
    fill_operations(qp.extended());
    fill_setters(qp.extended());
    fill_batch_calls(qp.extended());
  }
  return created;
}

void fill_extended_calls(verbs_context& context) {
  context.create_qp_ex = create_qp_ex;
  context.create_cq_ex = create_cq_ex;
  context.query_rt_values = query_clock;
}

}  // namespace farwire::abi

ibv_qp_ex* farwire_ibv_qp_to_qp_ex(ibv_qp* qp) {
  using namespace farwire;       // NOLINT(google-build-using-namespace)
  using namespace farwire::abi;  // NOLINT(google-build-using-namespace)
  return pointer_or_null(run("ibv_qp_to_qp_ex", [&]() -> Result<ibv_qp_ex*> {
    if (qp != nullptr && object(qp)->builder() != nullptr) return &object(qp)->extended();
    return fail(EOPNOTSUPP, "the QP was not made with IBV_QP_INIT_ATTR_SEND_OPS_FLAGS");
  }));
}
