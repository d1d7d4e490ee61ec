#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <string_view>

#include "util/error.hpp"
#include "util/time.hpp"

// The rules of ibv_modify_qp, and what its codes for sizes and times mean.
namespace farwire::core {

std::string_view name_of(ibv_qp_state state);
// Of the bits of an ibv_qp_attr_mask.
std::string names_in(int mask, std::string_view separator = ", ");

// Checks the transition, its mask and the values, apart from the address vector.
Result<> check_modification(ibv_qp_type type, ibv_qp_state current, const ibv_qp_attr& wanted,
                            int mask);
// Copies the attributes that `mask` names, apart from the state.
void apply_attributes(ibv_qp_attr& attributes, const ibv_qp_attr& wanted, int mask);

constexpr uint32_t bytes_of(ibv_mtu mtu) { return 128U << mtu; }

// How long a requester tries to reach a silent peer. Duration::max() is for ever.
Duration retry_patience(const ibv_qp_attr& requester);
// How long it keeps quiet about a peer that has left. An adapter would be retrying, and a program
// that sends more than its peer waits for, as ibv_srq_pingpong does, relies on that time to finish.
Duration parting_patience(const ibv_qp_attr& requester);
// How long it waits for a receive to be posted, given the responder's min_rnr_timer.
Duration rnr_patience(const ibv_qp_attr& requester, uint8_t rnr_timer);

}  // namespace farwire::core
