// The beginnings of RPC messages.
#pragma once

#include "gateway/nfs/xdr.hpp"

namespace farwire::nfs {

using Data = std::vector<std::byte>;

// With AUTH_SYS, as root.
inline XdrWriter rpc_call(uint32_t xid, uint32_t version, uint32_t procedure,
                          uint32_t program = 100003) {
  XdrWriter out;
  for (const uint32_t word : {xid, 0U, 2U, program, version, procedure, 1U, 20U}) out.word(word);
  out.bytes.resize(out.bytes.size() + 20 + 8);
  return out;
}

inline XdrWriter rpc_reply(uint32_t xid) { return XdrWriter().word(xid).word(1).hyper(0).hyper(0); }

}  // namespace farwire::nfs
